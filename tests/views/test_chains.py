"""Views that read views."""

import asyncio
import random
import re
from decimal import Decimal
from typing import Annotated

import pytest

from orderloom import App, Conflict, Key, Lookup, Misconfigured, One, Sum
from orderloom.events.tokens import token_for
from orderloom.views.generations import reading
from orderloom.views.projection import lower_views
from orderloom.web.keys import Keys
from tests.support.waiting import eventually
from tests.views import chain, northwind_chain
from tests.views.books import connected, serving
from tests.views.chain import Net, Payment, Total, customer, make_app, order, payment, refund


def _history(chance):
    """Each entity has several versions, among them moves and deletions."""
    events = []
    for version in (1, 2, 3):
        for n in chance.sample(range(12), 8):
            amount = Decimal(chance.randrange(1000)) / 100
            events += [
                order(f"o{n}", chance.choice(["ada", "bo", "cy", None]), version),
                payment(f"p{n}", chance.choice(["o1", "o2", f"o{n}", None]), amount + 10, version),
                refund(f"r{n}", chance.choice(["p1", f"p{n}", None]), amount, version),
            ]
    return events


def _paid_by_customer(events):
    latest = {each.key: each.data for each in sorted(events, key=lambda each: each.version)}
    orders, payments, refunds = (
        {k: model.model_validate_json(data) for k, data in latest.items() if data and k[0] == kind}
        for kind, model in zip("opr", (chain.Order, Payment, chain.Refund), strict=True)
    )
    paid = dict.fromkeys((each.customer_id for each in orders.values()), 0)
    for key, each in payments.items():
        if each.order_id in orders:
            back = sum(its.amount for its in refunds.values() if its.payment_id == key)
            paid[orders[each.order_id].customer_id] += each.amount - back
    return paid


async def _paid(books, view="values"):
    return {key: row["paid"] for key, row in (await books.rows(view)).items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
async def test_any_order_and_repetition_equals_a_plain_recomputation(database_url, seed):
    chance = random.Random(seed)
    events = _history(chance)
    mixed = events + chance.sample(events, 20)
    chance.shuffle(mixed)
    async with serving(make_app(), database_url) as books:
        for end in (30, 60, len(mixed)):
            await books.send(*mixed[max(end - 35, 0) : end])
            expected = _paid_by_customer(mixed[:end])
            assert await _paid(books) == await _paid(books, "cards") == expected
            assert await _paid(books, "totals") == {"all": sum(expected.values())}
        assert await books.letters() == []


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_northwind_equals_plain_sql_though_projectors_are_killed(database_url, processes):
    events, settings = northwind_chain.shuffled_events(), {"node_timeout": 2}
    async with connected(northwind_chain.app, database_url) as books:
        expected = await northwind_chain.expected(books.db)
        for third in range(3):
            node = await processes.serve(
                "projector", app=f"{northwind_chain.__name__}:app", **settings
            )
            applied = (await books.status("lines")).generations[0].applied
            await books.runtime.log.append(events[third::3])

            async def has_begun(applied=applied):
                return (await books.status("lines")).generations[0].applied > applied

            await eventually(has_begun, 90)
            node.kill()
        async with books.running():
            await books.settle()
        found = {
            (view, key): (row["name"], row["amount"])
            for view in ("customers", "months")
            for key, row in (await books.rows(view)).items()
        }
        assert len(found) > 250
        assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 4])
async def test_whenever_as_of_has_passed_a_write_the_rows_show_it(database_url, monkeypatch, seed):
    monkeypatch.setattr(lower_views, "_BATCH", 7)
    chance, committed, checked = random.Random(seed), [], {0}
    amounts, refunded = {}, set()

    def add_one(key):
        """An insert, an update or a deletion, each of which raises the total by one."""
        if key not in amounts:
            amounts[key] = 2
            refunded.add(key)
            return [refund(key, key, 1), order(key, key), payment(key, key, 2)]
        if key in refunded and chance.random() < 0.5:
            refunded.remove(key)
            return [refund(key, None, 0, version=2)]
        amounts[key] += 1
        return [payment(key, key, amounts[key], version=amounts[key])]

    async with serving(make_app(), database_url) as books:

        async def write():
            for n in range(25):
                keys = [f"k{each}" for each in chance.sample(range(50), chance.randint(1, 8))]
                await books.publish(*(event for key in keys for event in add_one(key)))
                committed.append((await books.runtime.db.now(), len(keys)))
                await asyncio.sleep(chance.random() / 8)
                while n % 8 == 7 and max(checked) < n - 3:
                    await asyncio.sleep(0.05)

        writing = asyncio.create_task(write())
        while not writing.done() or max(checked) < len(committed):
            times = []
            for view in ("totals", "values", "orders", "payments"):
                page = await books.views.rows(view, limit=500)
                due = [count for at, count in committed if page.as_of and at < page.as_of]
                assert sum(row.get("paid", row.get("net")) for row in page.items) >= sum(due)
                times += [page.as_of] if page.as_of else []
                if view == "totals":
                    checked.add(len(due))
            assert times == sorted(times)
        await writing
    assert len(checked) > 2


@pytest.mark.slow
async def test_a_switch_below_never_shows_a_half_changed_total_as_fresh(database_url, monkeypatch):
    monkeypatch.setattr(lower_views, "_BATCH", 4)
    events = [
        each
        for n in range(40)
        for each in (
            order(f"o{n}", f"c{n}"),
            payment(f"p{n}", f"o{n}", 3),
            refund(f"r{n}", f"p{n}", 1),
        )
    ]
    seen = set()
    async with serving(make_app(), database_url) as books:
        await books.send(*events)
    async with serving(make_app(second="gross"), database_url) as books:
        await books.settle()

        async def watch(switch, total):
            switching = asyncio.create_task(switch("payments"))
            while True:
                answer = await books.views.row("totals", "all")
                seen.add((answer.row["paid"], answer.fresh))
                if (answer.row["paid"], answer.fresh) == (total, True):
                    return await switching

        await watch(books.views.promote, 120)
        await watch(books.views.rollback, 80)
    assert {paid for paid, fresh in seen if fresh} == {80, 120}
    assert any(80 < paid < 120 for paid, _ in seen)


@pytest.mark.slow
async def test_an_upper_view_is_rebuilt_promoted_and_rolled_back(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(order("o"), payment("p", "o", 5))
        for view in ("values", "orders"):
            rebuilt = await books.views.rebuilds.run(view)
            assert (rebuilt.difference.rows, rebuilt.difference.identical) == (1, True)
            assert rebuilt.generation.progress == 1
            await books.views.promote(view)
        await books.send(refund("r", "p", 1))
        assert await _paid(books, "totals") == {"all": 4}
        await books.views.rollback("values")
        await books.send(refund("r", "p", 2, version=2))
        assert await _paid(books, "totals") == {"all": 3}


@pytest.mark.slow
async def test_a_view_stops_while_the_one_below_lacks_a_column_that_it_reads(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(order("o"), payment("p", "o", 5))
    async with serving(make_app(second="renamed"), database_url) as books:
        await books.settle()
        await books.views.promote("payments")
        await books.send(payment("q", "o", 1))
        assert "payments lacks net" in (await books.status("orders")).stopped
        assert "payments lacks net" in (await books.status("totals")).stopped
        answer = await books.views.row("totals", "all")
        assert (answer.row["paid"], answer.fresh) == (5, False)
        await books.views.rollback("payments")
        await eventually(lambda: _is(books, "totals", {"all": 6}))
        await books.settle()
        assert (await books.status("totals")).stopped is None


async def _is(books, view, paid):
    return await _paid(books, view) == paid


@pytest.mark.slow
async def test_a_read_token_passes_through_the_chain(database_url, monkeypatch):
    def refuse_seven(row):
        assert row.paid != 7

    async with connected(make_app(before_value=refuse_seven), database_url) as books:
        monkeypatch.setattr(reading, "TOKEN_PATIENCE", 0.1)
        async with books.running():
            await books.send(order("o"))
        await books.publish(paid := payment("p", "o", 5))
        assert not (await books.views.rows("totals", read_token=token_for([paid]))).fresh
        monkeypatch.setattr(reading, "TOKEN_PATIENCE", 60)
        async with books.running():
            answer = await books.views.row("totals", "all", read_token=token_for([paid]))
            assert answer.row["paid"] == 5
            await books.publish(more := payment("q", "o", 2))
            await books.settle()
            monkeypatch.setattr(reading, "TOKEN_PATIENCE", 0.1)
            assert (await books.views.rows("orders", read_token=token_for([more]))).items
            assert not (await books.views.rows("totals", read_token=token_for([more]))).fresh


async def _places_with(books, text):
    tables = await books.db.fetch(
        "SELECT oid::regclass::text FROM pg_class "
        "WHERE relkind = 'r' AND relnamespace = 'orderloom'::regnamespace"
    )
    holding = "SELECT EXISTS (SELECT FROM {} AS t WHERE t::text LIKE $1)"
    return [
        name for (name,) in tables if await books.db.fetchval(holding.format(name), f"%{text}%")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("code", ["deployed", "gone", "failing"])
async def test_an_erasure_reaches_the_top_with_no_projector(database_url, code):
    def needs_a_name(row):
        assert row.name or code != "failing"

    events = [customer("ada", "Lovelace"), customer("bo", "Diddley"), order("o"), order("b", "bo")]
    async with serving(make_app(before_value=needs_a_name), database_url) as books:
        await books.send(*events)
        assert len(await _places_with(books, "Lovelace")) == 8
        register = [each for each in await books.views.personal_data() if each.view == "cards"]
        assert [(e.source, e.field, e.through) for e in register] == [
            ("customers", "name", "orders")
        ]
    app = make_app(before_value=needs_a_name)
    if code == "gone":
        del app.views._views["values", 1], app.views._views["cards", 1]
    async with connected(app, database_url) as books:
        erasure = await books.runtime.erasures.request(person="ada", actor="tests")
        await books.runtime.erasures.work()
        assert (await books.runtime.erasures.get(erasure.id)).state == "done"
        assert await _places_with(books, "Lovelace") == []
        assert (await books.rows("cards"))["bo"]["name"] == "Diddley"
    async with serving(make_app(), database_url) as books:
        for letter in await books.letters():
            assert (await books.dead_letters.retry(letter.id)).mended
        await books.settle()
        assert (await books.rows("cards"))["ada"] == {
            "key": "ada",
            "name": None,
            "orders": 1,
            "paid": 0,
        }


@pytest.mark.slow
async def test_a_failed_row_above_is_a_dead_letter_without_personal_values(database_url):
    failing = True

    def complain(row):
        if failing:
            raise ValueError(f"not for {row.name}")

    app, copied = make_app(before_value=complain), {}
    app.sink("totals", name="copy")(lambda changes: copied.update({c.key: c.row for c in changes}))
    async with serving(app, database_url) as books:
        await books.send(customer("ada", "Lovelace"), order("o"), payment("p", "o", 5))
        [letter] = await books.letters()
        assert (letter.row_key, letter.entity_key) == ("ada", "o")
        assert letter.cause.endswith("not for …")
        failing = False
        assert (await books.dead_letters.retry(letter.id)).mended
        await books.settle()
        assert copied["all"]["paid"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("sample", [None, 10])
async def test_reconciliation_compares_the_copies_with_the_rows_below(database_url, sample):
    async with serving(make_app(), database_url) as books:
        await books.send(*(e for n in "abc" for e in (order(n, n), payment(n, n, 1))))
        async with books.views.writers.open(await books.views.registry.live("totals")) as writer:
            await writer.fetch("UPDATE {parts} SET digest = 1 WHERE key = 'a' AND slot = 1")
            await writer.fetch("UPDATE {parts} SET key = 'z' WHERE key = 'b'")
        report = await books.views.reconcile("totals", sample=sample)
        [found] = [each for each in report.sources if each.source == "view values"]
        assert (found.altered, found.missing, found.extra, report.passed) == (1, 1, 1, False)
        assert (await books.views.reconcile("totals", sample=sample, repair=True)).drift_left == 0
        assert (await books.views.reconcile("totals", sample=sample)).drift == 0
        assert await _paid(books, "totals") == {"all": 3}


@pytest.mark.slow
async def test_a_gap_in_the_feed_is_made_good(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(order("o"), payment("p", "o", 5), payment("q", "o", 1))
        await books.db.execute("UPDATE orderloom.view_feeds SET wanted_until = now()")
        await books.send(payment("q", None, 0, version=2))
        assert await _paid(books, "totals") == {"all": 5}


async def test_sql_readers_get_each_views_freshness(database_url):
    statement = "SELECT view, fresh, as_of IS NOT NULL FROM orderloom_views._status"
    async with connected(make_app(), database_url) as books:
        names = [each.name for each in await books.views.statuses()]

        async def all_are(fresh):
            found = sorted(map(tuple, await books.db.fetch(statement)))
            return found == [(name, fresh, fresh) for name in names]

        assert await all_are(False)
        async with books.running():
            await eventually(lambda: all_are(True))


async def test_a_view_that_is_read_cannot_be_dropped(database_url):
    async with connected(make_app(), database_url) as books:
        await books.views.prepare()
        live = await books.views.registry.live("values")
    async with connected(App(), database_url) as books:
        with pytest.raises(Conflict, match="of cards reads it"):
            await books.views.drop("values", live.id)


@pytest.mark.slow
async def test_an_app_of_views_alone_shows_what_feeds_what_and_nothing_of_orders(database_url):
    app = make_app()
    app.sink("totals", name="copy")(print)
    async with connected(app, database_url) as books, books.client() as http:
        paths = (await http.get("/openapi.json")).json()["paths"]
        topics = {path.split("/")[2] for path in paths if path.startswith("/api/")}
        assert "views" in topics
        assert not topics & {"orders", "flows", "signals", "limits", "schedules", "bulk-actions"}
        assert (await http.get("/console/orders")).status_code == 404
        roles = re.findall(r'orderloom_nodes{role="(\w+)"', (await http.get("/metrics")).text)
        assert set(roles) == {"web", "relay", "projector"}
        for path in ("/console/", "/console/views"):
            page = (await http.get(path)).text
            assert not re.findall(
                r'"/console/(?:orders|flows|trouble|limits|schedules|signals)', page
            )
            arrows = set(re.findall(r"<title>(\S+) feeds (\S+)</title>", page))
            assert arrows >= {
                ("refunds", "payments"),
                ("orders", "cards"),
                ("totals", "totals.copy"),
            }
        made = await Keys(books.runtime.db).create(allow=["monitor:limits", "monitor:nodes"])
        narrow = {"Authorization": f"Bearer {made.key}"}
        first = await http.get("/console/", headers=narrow, follow_redirects=True)
        assert (first.status_code, first.url.path) == (200, "/console/nodes")


def test_mistakes_in_a_chain_are_refused():
    app = App()
    app.source("payment", types=["Payment.v1"])(Payment)

    @app.view()
    def first(payment: Annotated[Payment, One()]) -> Net: ...

    @app.view()
    def second(net: Annotated[Net, One(first)]) -> Total: ...

    def circle(total: Annotated[Total, One(second)]) -> Net: ...
    def itself(total: "Annotated[Total, One(later)]") -> Net: ...  # noqa: F821
    def unnamed(net: Annotated[Net, One()]) -> Total: ...
    def no_view(paid: Annotated[Decimal, Sum(circle, "net", by="order_id")]) -> Total: ...
    def no_piece(
        key: Annotated[tuple[str, str], Key()],
        net: Annotated[Net, One(first)],
        payment: Annotated[Payment, Lookup(via="key.2")],
    ) -> Total: ...

    for function, cause in {
        circle: "circle: (first reads second reads first|second reads first reads second)",
        itself: "circle",
        unnamed: "Net is the row of the view first",
        no_view: "circle must be a source's model, or the function of exactly one view",
        no_piece: "a piece that the key does not have",
    }.items():
        with pytest.raises(Misconfigured, match=cause):
            app.view(name="first" if function is circle else None, version=2)(function)
