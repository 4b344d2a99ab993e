"""Every route and page, with each kind of caller."""

import asyncio
import importlib
import pkgutil
import re
from typing import Annotated

import pytest
from fastapi.routing import APIRoute
from pydantic import BaseModel

from orderloom import App, Count, Invalid, Many, Misconfigured, One, testing
from orderloom.grants import VERBS, Grants
from orderloom.web import routes
from orderloom.web.access import need_of
from orderloom.web.keys import Keys, digest_of
from orderloom.web.routers import Routers
from orderloom.web.routes.console import build_console
from tests.sinks.app import Changes, bearer, listening
from tests.support.waiting import eventually
from tests.web import clinic
from tests.web.clinic import SECRET

ALL_BUT_PERSONAL = [f"{verb}:*" for verb in VERBS if verb != "personal"]
PUBLIC = r"/healthz|/readyz|/console/static/.*|/console/sign-in.*"
OF_A_SERVICE = (
    r"(GET|POST|PUT) /api/(flows/[^/]+/)?orders(/\{id})?"
    r"|POST /api/(flows/[^/]+/)?orders/\{id}/(cancel|signals/.*)|POST /api/flows/[^/]+/signals/.*"
    r"|POST /api/(events|reader-tokens)|GET /api/views/[^/]+/(rows.*|count|changes)"
)
"""What release 0.2.0 opened to the role, beside the app's own routes."""


@pytest.fixture
def orderloom_app():
    return clinic.app


def all_routes():
    """From the modules themselves, so that a new route cannot escape these tests."""
    routers, console = Routers(), build_console()
    for module in pkgutil.iter_modules(routes.__path__):
        if module.name != "console":
            importlib.import_module(f"{routes.__name__}.{module.name}").add_routes(
                routers, clinic.app
            )
    everywhere = [*vars(routers).values(), *vars(console).values()]
    return [
        (method, route)
        for router in everywhere
        for route in getattr(router, "routes", ())
        if isinstance(route, APIRoute)
        for method in route.methods
    ]


def guarded():
    return [(method, route) for method, route in all_routes() if need_of(route.endpoint)]


def urls_of(route, order_ids=("waiting",)):
    """With things that exist, where the route has a kind of thing that the app has."""
    path = route.path
    is_order = "/orders/" in path
    choices = {
        "id": order_ids if is_order else ["1", "2"],
        "order_id": order_ids,
        "flow": ["order"],
        "source": ["customer", "order.Details"],
        "key": order_ids,
        "view": ["marked", "unmarked"],
        "name": ["edit"] if "/signals/" in path else ["marked", "unmarked", "greet"],
    }
    urls = [path]
    for name in route.param_convertors:
        place = re.compile(rf"\{{{name}(:\w+)?}}")
        urls = [place.sub(each, url) for url in urls for each in choices.get(name, ["x"])]
    return [url + "?key=waiting" if url.endswith("/row") else url for url in urls]


async def key_with(harness, *allow, role=None):
    keys = Keys(harness.db, roles=clinic.app.roles)
    return bearer((await keys.create(role, allow=allow or None)).key)


async def plant(harness):
    for item in ("waiting", "stuck", "rejected"):
        await clinic.order.submit({"address": f"1 {SECRET}", "item": item}, id=item)
    await clinic.refund.submit({"address": f"1 {SECRET}"}, id="refund")
    customer = clinic.Customer(name=SECRET)
    await clinic.app.publish(customer, type="CustomerChanged.v1", key="ann", version=1)
    await harness.run_until_idle()
    await clinic.app.signal("waiting", "edit", {"address": f"2 {SECRET}"})
    async with harness.client() as operator:
        kept = f"/api/flows/order/signals/approve?key={SECRET}"
        assert (await operator.post(kept, json={"address": SECRET})).json() == {"kept": True}
        bulk = {"action": "rerun", "filter": {"error": f"x{SECRET}"}}
        assert (await operator.post("/api/bulk-actions", json=bulk)).status_code == 202
    await harness.run_until_idle()


def test_every_route_names_a_grant_or_is_known_to_be_public():
    unnamed = {route.path for _, route in all_routes() if not need_of(route.endpoint)}
    assert {path for path in unnamed if not re.fullmatch(PUBLIC, path)} == set()
    assert len(guarded()) > 80


@pytest.mark.slow
async def test_a_route_that_names_no_grant_is_closed_even_to_an_operator(harness, monkeypatch):
    def add_routes(routers, app):
        routers.api.get("/api/forgotten")(lambda: "open")

    monkeypatch.setattr("orderloom.web.routes.limits.add_routes", add_routes)
    async with listening(clinic.app) as client:
        answer = await client.get("/api/forgotten", headers=await key_with(harness, "*:*"))
    assert answer.status_code == 403 and "names no grant" in answer.text


@pytest.mark.slow
async def test_each_kind_of_caller_gets_into_exactly_its_own_routes(harness, client):
    await plant(harness)
    reader = bearer(await clinic.app.reader_token("ann"))
    service, viewer, operator = [
        await key_with(harness, role=each) for each in ("service", "viewer", "operator")
    ]
    elsewhere = await key_with(harness, "*:elsewhere")
    lacking = {
        verb: await key_with(harness, *(f"{each}:*" for each in VERBS if each not in (verb, wider)))
        for verb in VERBS
        for wider in [{"get": "read"}.get(verb)]
    }
    asked = []
    forms = {"/api/events": {"specversion": "1.0", "id": "1", "source": "s", "type": "T.v1"}}
    for method, route in guarded():
        need, line, url = need_of(route.endpoint), f"{method} {route.path}", urls_of(route)[0]
        # The stream would never end, and a bulk action asks about the action in its request.
        url += "?freshness=no-flag" if url.endswith("/changes") else ""
        by_body = method == "POST" and "bulk-actions" in url

        async def status(headers, method=method, url=url):
            answer = await client.request(method, url, headers=headers, json=forms.get(url))
            return answer.status_code

        assert await status(bearer("wrong")) == 401, line
        is_query = need.verb == "query" and url.startswith("/api")
        expected = 401 if not is_query else 403 if "unmarked" in url else None
        assert (got := await status(reader)) == expected or (not expected and got not in (401, 403))
        assert (await status(service) != 403) == bool(re.fullmatch(OF_A_SERVICE, line)), line
        if need.verb:
            assert await status(lacking[need.verb]) == 403, line
        if need.verb and not by_body:
            assert (await status(viewer) != 403) == (method == "GET"), line
        if need.thing and "bulk-actions" not in url:
            assert await status(elsewhere) == 403, line
        asked.append((line, status))
    # Last, because an operator's commands take away what the others are refused.
    for line, status in asked:
        assert await status(operator) not in (401, 403, 500), line


@pytest.mark.slow
async def test_a_grant_reaches_one_verb_on_one_thing(harness, client):
    await plant(harness)
    support = await key_with(harness, role="support")
    labels = await key_with(harness, "get:refund", "signal:order.approve", "call:put_stock")
    cancel_all = {"action": "cancel", "filter": {"flow": "order"}, "dry_run": True}
    for headers, method, url, body, status in [
        (support, "POST", "/api/orders/stuck/resolve", {"reason": "r"}, 403),
        (support, "POST", "/api/orders/refund/cancel", None, 403),
        (support, "POST", "/api/orders/waiting/signals/approve", {"address": None}, 403),
        (support, "POST", "/api/orders/waiting/signals/edit", {"address": None}, 202),
        (support, "POST", "/api/orders?flow=order", {"address": None}, 403),
        (support, "POST", "/api/bulk-actions", cancel_all, 200),
        (support, "POST", "/api/bulk-actions", cancel_all | {"action": "retry"}, 403),
        (support, "POST", "/api/bulk-actions", cancel_all | {"filter": {"ids": ["refund"]}}, 403),
        (support, "POST", "/api/bulk-actions/1/stop", None, 403),
        (support, "POST", "/console/bulk-actions?action=cancel&flow=refund", None, 403),
        (support, "POST", "/console/bulk-actions/1/start", None, 403),
        (support, "GET", "/api/orders?flow=order&error=courier", None, 200),
        (support, "GET", "/api/orders?error=courier", None, 403),
        (support, "GET", "/api/stock", None, 403),
        (labels, "GET", "/api/orders/waiting", None, 403),
        (labels, "GET", "/api/orders?flow=order", None, 403),
        (labels, "GET", "/api/orders/refund/audit", None, 403),
        (labels, "GET", "/api/stock", None, 403),
        (labels, "PUT", "/api/stock", None, 200),
        (labels, "GET", "/console", None, 403),
    ]:
        answer = await client.request(method, url, json=body, headers=headers)
        assert answer.status_code == status, (method, url, answer.text)

    listed = (await client.get("/api/orders?limit=1", headers=labels)).json()
    assert [each["id"] for each in listed["items"]] == ["refund"] and not listed["next_cursor"]
    url = "/api/orders/waiting/signals/approve"
    assert (await client.post(url, json={"address": None}, headers=labels)).json()["details"] == {}
    addresses = {
        each["id"]: each["details"]["address"]
        for each in (await client.get("/api/orders", headers=support)).json()["items"]
    }
    assert addresses["refund"] is None and SECRET in addresses["stuck"]
    assert SECRET in (await client.get("/api/orders/stuck/audit", headers=support)).text


@pytest.mark.slow
async def test_the_console_offers_only_what_the_visitor_may_do(harness, client):
    await plant(harness)
    support, narrow = (
        await key_with(harness, role="support"),
        await key_with(harness, "read:refund"),
    )

    async def offered(url, headers):
        page = (await client.get(url, headers=headers)).text
        return {
            each.rpartition("/")[2] for each in re.findall('method="post" action="(.*?)"', page)
        }

    assert await offered("/console/orders/stuck", {}) == {"retry", "resolve", "signal", "cancel"}
    assert await offered("/console/orders/stuck", support) == {"signal", "cancel"}
    assert await offered("/console/orders/refund", support) == set()
    assert (
        "approve"
        not in re.search(
            "<dialog.*</dialog>",
            (await client.get("/console/orders/stuck", headers=support)).text,
            re.S,
        )[0]
    )
    for headers in (support, narrow):
        first = await client.get("/console", headers=headers, follow_redirects=True)
        menu = re.search('<nav aria-label="Sections">.*?</nav>', first.text, re.S)[0]
        assert "Orders" in menu and "Nodes" not in menu
        for url in re.findall('href="(.*?)"', menu):
            page = await client.get(url, headers=headers)
            assert page.status_code == 200 and (
                headers is support
                or ("/orders/stuck" not in page.text and "OSError" not in page.text)
            )


@pytest.mark.slow
async def test_without_personal_no_route_and_no_page_gives_a_personal_value(harness, client):
    await plant(harness)
    blind, orders = await key_with(harness, *ALL_BUT_PERSONAL), ("waiting", "stuck", "rejected")
    shown_to_operators = set()
    for method, route in sorted(guarded(), key=lambda each: each[0] != "GET"):
        for url in urls_of(route, orders) if not route.path.endswith("/changes") else ():
            body = {"reason": "r"} if url.endswith("/resolve") else None
            answer = await client.request(method, url, headers=blind, json=body)
            assert answer.status_code != 500 and SECRET not in answer.text, f"{method} {url}"
            if method == "GET" and SECRET in (await client.get(url)).text:
                shown_to_operators.add(route.path)
    assert len(shown_to_operators) > 20


@pytest.mark.slow
async def test_without_personal_a_view_is_read_as_if_it_lacked_those_fields(harness, client):
    await plant(harness)
    blind = await key_with(harness, *ALL_BUT_PERSONAL)

    async def get(url):
        return await client.get(url, headers=blind)

    rows = [(await get(f"/api/views/{each}/rows/stuck")).json() for each in ("marked", "unmarked")]
    assert [each["row"] for each in rows] == [
        {"key": "stuck", "item": "stuck", "customer_id": "ann", "address": None, "name": None},
        {"key": "stuck", "label": None, "letters": 5},
    ]
    for url in [
        "marked/rows?address__gte=1",
        "marked/rows?name__isnull=true",
        "marked/rows?sort=-address",
        "marked/rows?q__prefix=q",
        "marked/rows.csv?name=x",
        "marked/count?group__by=name",
        "unmarked/count?q=stuck",
    ]:
        assert (await get(f"/api/views/{url}")).status_code == 403, url
    for words, found in [("stuck", 1), (SECRET, 0), (f"stuck {SECRET}", 0)]:
        assert (await get(f"/api/views/marked/count?q={words}")).json()["count"] == found
        page = (await get(f"/api/views/marked/rows?q={words}&limit=1")).json()
        assert (len(page["items"]), page["next_cursor"]) == (found, None)
        assert (await get(f"/console/orders?q={words}")).text.count('<tr id="order-') == found
    assert (await get("/console/views/marked/rows")).text.count('<tr id="row-') == 3
    for url in ("/api/orders?error=Q", "/console/orders?error=Q", "/console/orders?wording=w"):
        assert (await get(url)).status_code == 403
    for url, body in [
        ("/api/reader-tokens", {"owner": "ann"}),
        ("/api/erasures", {"person": "ann@example.com"}),
        ("/api/bulk-actions", {"action": "retry", "filter": {"error": "Q"}, "dry_run": True}),
    ]:
        assert (await client.post(url, json=body, headers=blind)).status_code == 403
    of_the_flow = await key_with(harness, "query:marked", "personal:order")
    assert SECRET in (await client.get("/api/views/marked/rows", headers=of_the_flow)).text


@pytest.mark.slow
async def test_without_personal_a_stream_has_those_fields_as_null(harness):
    await plant(harness)
    changes, headers = Changes(), await key_with(harness, "query:*") | {"Last-Event-ID": "0-0"}
    async with (
        listening(clinic.app) as client,
        client.stream("GET", "/api/views/marked/changes", headers=headers) as answer,
    ):
        reading = asyncio.create_task(changes.read(answer))
        await eventually(lambda: len(changes.rows) == 3)
        await clinic.order.submit({"address": SECRET}, id="new")
        await harness.run_until_idle()
        await eventually(lambda: "new" in changes.rows)
        reading.cancel()
    assert SECRET not in str(changes.events)


@pytest.mark.slow
async def test_without_personal_a_view_with_personal_keys_is_closed(postgres):
    app = App()
    order = app.flow("order", details=clinic.Cart)
    order.step(name="ship")(lambda ctx: None)

    class Orders(BaseModel):
        orders: int

    @app.view()
    def by_item(orders: Annotated[int, Count(order.Details, by="item")]) -> Orders:
        return Orders(orders=orders)

    @app.view()
    def counted(orders: Annotated[int, Count(order.Details, by="address")]) -> Orders:
        return Orders(orders=orders)

    @app.view()
    def paired(
        carts: Annotated[list[clinic.Cart], Many(source=order.Details, by=("item", "address"))],
    ) -> Orders:
        return Orders(orders=len(carts))

    @app.view()
    def copied(row: Annotated[Orders, One(counted)]) -> Orders:
        return row

    @app.view()
    def plain(cart: Annotated[clinic.Cart, One(order.Details)]) -> clinic.Edit:
        return clinic.Edit(address=cart.address)

    @app.view()
    def above(orders: Annotated[int, Count(plain, by="address")]) -> Orders:
        return Orders(orders=orders)

    async with testing.harness(app, server_url=postgres) as engine, engine.client() as client:
        await order.submit({"address": SECRET})
        await engine.run_until_idle()
        blind = bearer((await Keys(engine.db).create(allow=["query:*"])).key)
        for view in ("counted", "paired", "copied", "above"):
            assert SECRET in (await client.get(f"/api/views/{view}/rows")).text
            answer = await client.get(f"/api/views/{view}/rows", headers=blind)
            assert answer.status_code == 403, view
        answer = await client.get("/api/views/by_item/rows", headers=blind)
        assert answer.json()["items"] == [{"key": "mug", "orders": 1}]


@pytest.mark.slow
async def test_without_personal_dead_letters_and_findings_show_no_personal_keys(postgres):
    app, broken = App(), False
    order = app.flow("order", details=clinic.Cart)
    order.step(name="ship")(lambda ctx: None)

    class Orders(BaseModel):
        orders: int

    def row_of(orders):
        if orders > 1:
            raise ValueError("too many")
        return Orders(orders=orders + broken)

    @app.view()
    def by_item(orders: Annotated[int, Count(order.Details, by="item")]) -> Orders:
        return row_of(orders)

    @app.view()
    def counted(orders: Annotated[int, Count(order.Details, by="address")]) -> Orders:
        return row_of(orders)

    async with testing.harness(app, server_url=postgres) as engine, engine.client() as client:
        for address in (f"1 {SECRET}", f"2 {SECRET}", f"2 {SECRET}"):
            await order.submit({"address": address})
        await engine.run_until_idle()
        broken = True
        blind = await key_with(engine, *ALL_BUT_PERSONAL)
        trusted = await key_with(engine, *ALL_BUT_PERSONAL, "personal:counted")
        [letter] = (await client.get("/api/dead-letters?view=counted")).json()["items"]
        for method, url in [
            ("GET", "/api/dead-letters"),
            ("GET", f"/api/dead-letters/{letter['id']}"),
            ("GET", "/console/dead-letters"),
            ("POST", "/api/views/counted/reconcile?all=true"),
            ("GET", "/api/views"),
            ("GET", "/console/views/counted"),
        ]:
            assert SECRET in (await client.request(method, url, headers=trusted)).text, url
            answer = await client.request(method, url, headers=blind)
            assert answer.status_code == 200 and SECRET not in answer.text, url
        answer = await client.get("/api/dead-letters?view=by_item", headers=blind)
        assert [each["row_key"] for each in answer.json()["items"]] == ["mug"]


@pytest.mark.slow
async def test_without_personal_the_error_of_an_export_is_hidden(harness, client, monkeypatch):
    def refuse(*_):
        raise Invalid(f"{SECRET} has no account")

    await plant(harness)
    monkeypatch.setattr(clinic, "Entity", refuse)
    blind = await key_with(harness, *ALL_BUT_PERSONAL)
    for method, url in [
        ("POST", "/api/sources/customer/backfill"),
        ("POST", "/api/views/marked/reconcile?all=true"),
        ("GET", "/api/sources"),
        ("GET", "/api/views"),
        ("GET", "/console/sources"),
        ("GET", "/console/views/marked"),
    ]:
        assert SECRET in (await client.request(method, url)).text, url
        answer = await client.request(method, url, headers=blind)
        assert answer.status_code in (200, 409) and SECRET not in answer.text, url


@pytest.mark.slow
async def test_a_repeat_of_anothers_order_does_not_confirm_a_guess(harness, client):
    await clinic.order.submit({"address": SECRET}, id="theirs", idempotency_key="k")
    blind = await key_with(harness, "submit:order", "signal:*")
    for method, url, more in [
        ("PUT", "orders/theirs", {}),
        ("POST", "orders", {"Idempotency-Key": "k"}),
    ]:
        right, wrong, other = [
            await client.request(method, f"/api/flows/order/{url}", json=body, headers=blind | more)
            for body in ({"address": SECRET}, {"address": "x"}, {"address": SECRET, "item": "pot"})
        ]
        assert [each.status_code for each in (right, wrong, other)] == [200, 200, 422]
        assert right.json()["details"] == wrong.json()["details"] and SECRET not in right.text
    for url in ("/api/orders/theirs/signals/edit", "/api/flows/order/signals/approve?key=later"):
        for who, address in [({}, SECRET), (blind, SECRET), (blind, "x"), ({}, "x")]:
            headers = who | {"Idempotency-Key": "k"}
            answer = await client.post(url, json={"address": address}, headers=headers)
            assert answer.status_code == (422 if (who, address) == ({}, "x") else 202)
    own = [
        await client.put("/api/flows/order/orders/own", json={"address": each}, headers=blind)
        for each in ("a", "a", "b")
    ]
    assert [each.status_code for each in own] == [201, 200, 422]


async def test_a_stored_key_that_may_publish_some_types_keeps_exactly_that(harness):
    await harness.db.execute(
        "INSERT INTO orderloom.api_keys (id, name, role, digest, publish)"
        "VALUES ('old', 'pay', 'service', $1, '{Payment*}')",
        digest_of("olk_old"),
    )
    caller = await Keys(harness.db).identify(digest_of("olk_old"))
    assert caller.may("publish", "PaymentTaken.v1") and caller.may("submit", "*")
    assert not caller.may("publish", "Refunded.v1") and not caller.may("read")


def test_a_pattern_does_not_stand_for_everything():
    grants = Grants(["re*:shop?", "cancel:?"])
    assert grants.allows("read", "shop1") and grants.allows("retry", "shop1")
    assert grants.allows("get", "shop1")
    assert not grants.allows("read", "shop12") and not grants.allows("cancel", "*")


@pytest.mark.parametrize(
    "allow", [["read"], ["raed:*"], ["read:a,cancel:a"], ["read: a"], ["signal:a"], "read:*"]
)
async def test_a_mistyped_grant_is_refused(allow):
    with pytest.raises(Misconfigured, match="allow"):
        App().role("support", allow=allow)
    with pytest.raises(Invalid, match="allow"):
        await Keys(None).create(allow=allow)


async def test_a_step_learns_who_sent_its_signal(postgres):
    app = App()
    flow = app.flow("review", details=clinic.Cart)
    approve = flow.signal("approve", clinic.Edit, key=lambda ctx: ctx.order_id)

    @flow.step(signal=approve, expose=True)
    async def review(ctx) -> str:
        return ctx.sender(approve)

    body = clinic.Edit(address=None)
    async with testing.harness(app, server_url=postgres) as engine, engine.client() as client:
        key = bearer((await Keys(engine.db).create("service", "fraud desk")).key)
        await client.post(
            "/api/flows/review/signals/approve?key=kept", json=dict(body), headers=key
        )
        for id in ("kept", "by-key", "in-python"):
            await flow.submit(dict(body), id=id, actor="bo")
        await client.post("/api/orders/by-key/signals/approve", json=dict(body), headers=key)
        await approve.send(body, order_id="in-python", actor="ann")
        await engine.run_until_idle()
        senders = {each.id: each.steps[0].result for each in (await app.list_orders()).items}
        assert senders == {"kept": "fraud desk", "by-key": "fraud desk", "in-python": "ann"}
        assert [each.actor for each in await engine.audit("in-python")].count("bo") == 1
