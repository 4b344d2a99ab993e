import html
import re
from urllib.parse import quote

import pytest
from fastapi import FastAPI

from orderloom import RetryPolicy
from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.roles.node import running_node
from orderloom.web.console import order_list
from tests.support.waiting import eventually
from tests.web.console.stall import Cart

AWKWARD_IDS = ["a/b", "a/cancel", "50% off?#x", "%2F", "...", "é 日本+&=", "a\nb", '"<i>']


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def listed(response):
    return [
        html.unescape(each) for each in re.findall(r'class="id" \S+ title="([^"]*)', response.text)
    ]


def addresses(response, attribute="href"):
    return [html.unescape(each) for each in re.findall(rf'{attribute}="([^"#]+)"', response.text)]


async def test_an_empty_system_says_what_to_do_next(idle_stall):
    client = await idle_stall.client()
    overview = text_of(await client.get("/console"))
    assert "orderloom import FILE" in overview
    assert "orderloom serve --only dispatcher,processor,relay,projector" in overview
    assert "No projector has it" in overview
    assert "orderloom serve" in text_of(await client.get("/console/nodes"))
    assert "No rows yet" in text_of(await client.get("/console/views/history/rows"))
    assert "No dead letters" in text_of(await client.get("/console/dead-letters"))


@pytest.mark.slow
async def test_an_order_that_no_node_can_take_says_so(idle_stall):
    await idle_stall.app.flows.newest().submit({}, id="a")
    page = text_of(await (await idle_stall.client()).get("/console/orders/a"))
    assert "orderloom serve --only dispatcher,processor " in page
    assert "Ready for a node" in page and "Next try" not in page


@pytest.mark.slow
async def test_bad_addresses_get_a_page_that_names_the_cause(idle_stall):
    client = await idle_stall.client()
    for path, status, cause in [
        ("/nothing/here", 404, "no such page"),
        ("/orders/unknown", 404, "no order with that id"),
        ("/views/unknown/rows", 404, "The views are: history"),
        ("/views/history/difference?generation=99", 404, "no generation 99"),
        ("/static/..%2Fassets.py", 404, "no such file"),
        ("/orders?status=LOST", 422, "status:"),
        (f"/orders?cursor={10**30}", 422, "cursor:"),
        ("/orders?since=yesterday", 422, "since: must be written as"),
        (f"/bulk-actions/{10**30}", 404, "no bulk action"),
        ("?window=9y", 422, "window:"),
        ("/views/history/rows?count__gte=many", 200, "count__gte:"),
        ("/views/history/rows?self=1", 200, "is not a filter"),
    ]:
        answer = await client.get(f"/console{path}")
        assert (answer.status_code, answer.headers["content-type"][:9]) == (status, "text/html")
        assert cause in text_of(answer)


@pytest.mark.slow
async def test_an_outage_is_a_page_that_retries_by_itself(idle_stall, monkeypatch):
    client = await idle_stall.client()

    async def unavailable(*_):
        raise Unavailable("down")

    monkeypatch.setattr(idle_stall.runtime.views, "statuses", unavailable)
    assert "read database does not answer" in text_of(await client.get("/console"))
    monkeypatch.setattr(idle_stall.runtime.views, "shape", unavailable)
    await idle_stall.app.flows.newest().submit({}, id="web-1")
    found = await client.get("/console/orders?q=web")
    assert listed(found) == ["web-1"] and "may miss orders" in found.text
    monkeypatch.setattr(Database, "fetch", unavailable)
    answer = await client.get("/console")
    assert answer.status_code == 503 and 'data-refresh="3"' in answer.text


@pytest.mark.slow
async def test_the_overview_counts_orders_by_status_and_step(stall):
    for number in range(3):
        await stall.order(f"done-{number}")
    await stall.order("failed", rejection="no")
    await stall.order("waiting-1", waits=True)
    await stall.order("waiting-2", waits=True)
    await stall.stuck_order("stuck")
    await stall.dead_letter("unbuilt")
    client = await stall.client()
    page = text_of(await client.get("/console"))
    assert "Scheduled 0 In progress 2 Rolling back 1 Complete 4 Failed 1" in page
    assert (
        "reserve 0 in progress 1 undoing 1 stuck pay 2 in progress 0 undoing 2 on a signal" in page
    )
    assert (
        page.index("1 order needs attention")
        < page.index("1 dead letter")
        < page.index("Scheduled")
    )
    for window in ("5m", "1h", "24h"):
        page = text_of(await client.get("/console", params={"window": window}))
        assert re.search("Completed, per [^,]* 4 in all .* 1 in all, 20.0% of", page)


@pytest.mark.slow
async def test_orders_are_filtered_searched_and_paged(stall, monkeypatch):
    await stall.customer("c1", "Zoë Ångström")
    await stall.order("web-1", product="red lantern", customer_id="c1")
    await stall.order("web-2", waits=True)
    await stall.stuck_order("phone-1", product="blue lantern")
    await stall.app.flows.newest().submit({"waits": True}, id="phone-2", idempotency_key="k-7")
    await stall.app.get("phone-2", wait=60)
    await stall.projected()
    client = await stall.client()
    for query, expected in {
        "": ["phone-2", "phone-1", "web-2", "web-1"],
        "status=COMPLETE": ["web-1"],
        "needs_attention=true": ["phone-1"],
        "flow=checkout&step=pay": ["phone-2", "web-2"],
        "flow=other": [],
        "q=web-": ["web-2", "web-1"],
        "q=k-7": ["phone-2"],
        "q=LANTERN": ["phone-1", "web-1"],
        "q=lantern&status=COMPLETE": ["web-1"],
        "q=zoe+angstrom": ["web-1"],
        "q=%25": [],
    }.items():
        assert listed(await client.get(f"/console/orders?{query}")) == expected, query

    monkeypatch.setattr(order_list, "DEFAULT_LIMIT", 3)
    first = await client.get("/console/orders")
    (older,) = addresses(first, 'rel="next" href')
    assert (listed(first)[-1], listed(await client.get(older))) == ("web-2", ["web-1"])


@pytest.mark.slow
async def test_rows_are_filtered_searched_and_sorted_by_the_fitting_index(stall):
    for id, customer, lines in [("a", "c1", 2), ("b", "c1", 3), ("c", "c1", 1), ("d", "c2", 9)]:
        await stall.order(
            id, customer_id=customer, product=f"{id}pple", lines=[{"name": "x"}] * lines
        )
    await stall.projected()
    client = await stall.client()
    for query, expected in {
        "customer_id=c1&q=&key=": "bac",
        "customer_id=c1&sort=count": "cab",
        "count__gte=3": "bd",
        "q=dpple": "d",
    }.items():
        assert listed(await client.get(f"/console/views/history/rows?{query}")) == list(expected)
    first = await client.get("/console/views/history/rows?limit=3")
    assert listed(await client.get(*addresses(first, 'rel="next" href'))) == ["d"]
    assert "/console/orders/a" in addresses(await client.get("/console/views/history/row?key=a"))


@pytest.mark.slow
async def test_any_id_works_and_every_link_stays_under_the_prefix(stall):
    outer = FastAPI()
    outer.mount("/back office", stall.app.asgi())
    root = "/back%20office/console"
    # No mount in Starlette takes a line break.
    ids = [each for each in AWKWARD_IDS if "\n" not in each]
    for id in ids:
        await stall.order(id, waits=True)
    stranger = await stall.client(None, api=outer)
    form = (await stranger.get(f"{root}/orders")).headers["location"]
    assert form == f"{root}/sign-in?next=%2Forders"

    client = await stall.client(api=outer, root=root)
    orders = await client.get(f"{root}/orders")
    assert all(each.startswith(root) for each in addresses(orders, "(?:href|src|action)"))
    for id, link in zip(ids[::-1], addresses(orders, 'class="id" href'), strict=True):
        page = await client.get(link)
        assert f"Order {id} · Orderloom" in html.unescape(page.text)
        (cancel,) = (each for each in addresses(page, "action") if each.endswith("/cancel"))
        done = await client.post(cancel, data=client.form, follow_redirects=True)
        assert "Cancel requested" in done.text and f"Order {id} ·" in html.unescape(done.text)
        assert "cancel_requested" in [
            e.action for e in (await stall.runtime.orders.audit(id)).items
        ]

    await stall.order("a\nb")
    unmounted = await stall.client(api=stall.app.asgi())
    assert (await unmounted.get("/console/orders/" + quote("a\nb"))).status_code == 200


@pytest.mark.slow
async def test_a_viewer_is_offered_nothing_but_signing_out(stall):
    await stall.order("waiting", waits=True)
    await stall.stuck_order("stuck")
    await stall.dead_letter("unbuilt")
    await stall.runtime.views.rebuilds.start("history")
    operator = await stall.client()
    viewer = await stall.client((await stall.keys.create("viewer")).key)
    for path in (
        "orders/waiting",
        "orders/stuck",
        "dead-letters",
        "views/history",
        "personal-data",
    ):
        offered = addresses(await operator.get(f"/console/{path}"), 'method="post" action')
        assert len(offered) > 2, path
        page = await viewer.get(f"/console/{path}")
        assert addresses(page, 'method="post" action') == ["/console/sign-out"]
        assert "data-opens" not in page.text


@pytest.mark.slow
async def test_retry_is_audited_and_a_resolve_for_another_step_is_refused(stall):
    await stall.stuck_order("stuck")
    client = await stall.client((await stall.keys.create("operator", "night shift")).key)
    stale = client.form | {"task": "run:2", "reason": "shipped by hand"}
    assert (await client.post("/console/orders/stuck/resolve", data=stale)).status_code == 409
    stall.faults.undo = False
    assert (await client.post("/console/orders/stuck/retry", data=client.form)).status_code == 303

    async def undone():
        page = text_of(await client.get("/console/orders/stuck"))
        return re.search("FAILED .*Rejected at ship .*rollback has finished", page)

    await eventually(undone)
    assert "Retry requested reserve night shift" in text_of(
        await client.get("/console/orders/stuck")
    )


@pytest.mark.slow
async def test_an_error_is_on_top_while_it_is_retried_and_only_once_when_it_holds(idle_stall):
    async def print_label(ctx):
        raise ConnectionError("the printer is offline")

    for name, attempts in (("retried", 2), ("held", 1)):
        flow = idle_stall.app.flow(name, details=Cart)
        retry = RetryPolicy(attempts=attempts, first_delay=3600, max_delay=3600)
        flow.step(retry=retry, on_exhausted="hold")(print_label)
        await flow.submit({}, id=name)
    client = await idle_stall.client()

    async def alerts(id):
        page = (await client.get(f"/console/orders/{id}")).text.partition('id="facts"')[0]
        return re.findall(r'id="alert-(\w+)', page) if "printer is offline" in page else []

    async with running_node(idle_stall.runtime, drain=False):
        assert await eventually(lambda: alerts("retried")) == ["retrying"]
        assert await eventually(lambda: alerts("held")) == ["attention"]


@pytest.mark.slow
async def test_a_long_trail_shows_its_two_ends_and_links_to_the_rest(stall):
    await stall.stuck_order("stuck")
    client = await stall.client()

    async def with_more_failures(first, last):
        await stall.db.execute(
            """INSERT INTO orderloom.audit (order_number, actor, entries, message)
            SELECT 1, 'processor', json_build_array(json_build_array('failed', 'reserve', null, n)),
                   'error #' || n
            FROM generate_series($1::integer, $2) AS n""",
            first,
            last,
        )
        return text_of(await client.get("/console/orders/stuck")).partition("Audit trail")[2]

    trail = await with_more_failures(1, 160)
    assert re.findall(r"#(\d+)", trail) == [str(n) for n in range(1, 161)]
    assert "left-out" not in (await client.get("/console/orders/stuck")).text
    trail = await with_more_failures(161, 2000)
    assert '<rect class="left-out"' in (await client.get("/console/orders/stuck")).text
    assert "Created" in trail and "#2000" in trail and "#300 " not in trail
    assert "#300 " in text_of(await client.get("/console/orders/stuck/audit"))


@pytest.mark.slow
async def test_drift_is_found_and_repaired_and_a_dead_letter_discarded(stall):
    await stall.order("a")
    await stall.projected()
    client = await stall.client()

    async def post(path):
        answer = await client.post(f"/console{path}", data=client.form, follow_redirects=True)
        return text_of(answer)

    await stall.db.execute("UPDATE orderloom.view_1_rows SET product = 'edited'")
    assert "1 difference" in await post("/views/history/reconcile")
    assert "has drifted" in text_of(await client.get("/console"))
    assert "1 source unchecked after 1 repair" in await post("/views/history/reconcile?repair=true")

    letter = await stall.dead_letter("b")
    stall.faults.view = True
    assert "It failed again" in await post(f"/dead-letters/{letter.id}/retry")
    assert "No dead letters" in await post(f"/dead-letters/{letter.id}/discard")


@pytest.mark.slow
async def test_a_page_of_dead_letters_is_retried_at_once(stall):
    for id in "ab":
        await stall.dead_letter(id)
    client = await stall.client()
    page = await client.get("/console/dead-letters?view=history")
    (retry,) = (each for each in addresses(page, "action") if "letters/retry" in each)
    for still_broken, expected in ((True, "Some failed again"), (False, "No dead letters")):
        stall.faults.view = still_broken
        answer = await client.post(retry, data=client.form, follow_redirects=True)
        assert expected in text_of(answer)
    assert listed(await client.get("/console/views/history/rows")) == ["a", "b"]


@pytest.mark.slow
async def test_an_erasure_wants_the_id_twice_and_shows_its_progress(stall):
    await stall.customer("c1", "Zebediah")
    await stall.order("a", customer_id="c1")
    await stall.projected()
    client = await stall.client()
    mistyped = client.form | {"person": "c1", "again": "c2"}
    assert (await client.post("/console/erasures", data=mistyped)).status_code == 422
    assert "Zebediah" in (await client.get("/console/views/history/rows")).text
    pasted = client.form | {"person": "c1 ", "again": "c1 "}
    await client.post("/console/erasures", data=pasted)

    async def done():
        page = text_of(await client.get("/console/personal-data"))
        return re.search("Person c1 .* Done .*history 1: done", page)

    await eventually(done)
    assert "Zebediah" not in (await client.get("/console/views/history/rows")).text


@pytest.mark.slow
async def test_a_failed_order_is_rerun_from_its_page(stall):
    await stall.order("a", rejection="no")
    client = await stall.client()
    new = await client.post("/console/orders/a/rerun", data=client.form, follow_redirects=True)
    assert "Rerun of a " in text_of(new)
    old = await client.get("/console/orders/a")
    assert new.url.path in addresses(old) and "/console/orders/a/rerun" not in old.text


@pytest.mark.slow
async def test_a_bulk_action_is_counted_confirmed_and_listed(stall):
    for id in "ab":
        await stall.stuck_order(id)
    await stall.order("waiting", waits=True)
    client = await stall.client()
    trouble = await client.get("/console/trouble")
    assert "Undoing reserve : ConnectionError in checkout" in text_of(trouble)
    assert listed(await client.get(*(e for e in addresses(trouble) if "cause=" in e))) == [*"ba"]

    (propose,) = (each for each in addresses(trouble, "action") if "action=resolve" in each)
    counted = await client.post(propose, data=client.form, follow_redirects=True)
    assert "Resolve 2 orders?" in text_of(counted) and listed(counted) == [*"ba"]
    start = f"{counted.url.path}/start"
    assert (await client.post(start, data=client.form)).status_code == 422
    await client.post(start, data=client.form | {"reason": "put back by hand"})

    async def listed_as_finished():
        page = text_of(await client.get("/console/trouble"))
        return "No order is stuck" in page and "Resolve 2 orders Finished 2 done" in page

    await eventually(listed_as_finished)


@pytest.mark.slow
async def test_a_late_view_blames_the_relay_only_if_that_is_late(idle_stall):
    async with running_node(idle_stall.runtime, drain=False):
        await idle_stall.order("a")
        await idle_stall.projected()
    # As a projector leaves it that was killed with nothing to read, until its lease runs out.
    await idle_stall.db.execute(
        """UPDATE orderloom.subscriptions
        SET as_of = now() - interval '1 hour', holder = 'p-1/x', lease_until = now() + '1 hour'"""
    )
    client = await idle_stall.client()
    pages = ("/console", "/console/views/history")
    for path in pages:
        assert "its projector, p-1, has died" in text_of(await client.get(path))
    await idle_stall.db.execute("UPDATE orderloom.log_watermarks SET time = now() - interval '1h'")
    for path in pages:
        assert "a relay is late" in text_of(await client.get(path))
