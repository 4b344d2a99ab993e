"""Histories, derived entities and totals."""

import asyncio
import json
from collections import defaultdict
from decimal import Context, Decimal
from typing import Annotated

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, create_model

from orderloom import App, Count, Misconfigured, One, Personal, Sum
from orderloom.events import envelope
from orderloom.events.envelope import composite_key
from orderloom.events.sources.epochs import MARKERS
from orderloom.events.tokens import token_for
from orderloom.views.generations import reading
from orderloom.views.projection.arrivals import Arrivals
from tests.support.waiting import eventually
from tests.views import market
from tests.views.books import connected, event, export, serving
from tests.views.market import VIEWS, Buyer, Line, Sale, Sold, happened, make_app, sale

_amounts = st.sampled_from([None, "1.50", "0.125", "-1.50", "7", "1E+3", "1" * 30 + ".01"])
_lines = st.lists(st.tuples(st.sampled_from(["a", "b/%", None]), _amounts), max_size=3)
_sales = st.fixed_dictionaries(
    {
        "lines": st.none() | _lines | _lines,
        "region": st.sampled_from(["north", "so/uth"]),
        "buyer": st.sampled_from([None, "ada", "Ada", "bo"]),
    }
)
_happenings = st.sampled_from(
    [("Emptied", {})] + [(k, {"name": n}) for k in ("LineAdded", "LineRemoved") for n in "xy"]
)


@st.composite
def _events(draw):
    """In the order of their versions, which pass from 9 to 10."""
    events = [event("Pointed.v1", "p", 1, {"line": "s/0"})]
    for key in ("s", "s/0", "s1"):
        for version, state in enumerate(draw(st.lists(_sales, max_size=3)), 9):
            lines = state.pop("lines")
            changed = sale(key, *lines or (), version=version, **state)
            events.append(event(changed.type, key, version, None) if lines is None else changed)
        for version, (kind, data) in enumerate(draw(st.lists(_happenings, max_size=4)), 8):
            events.append(happened(key, version, kind, **data))
    return events


def recomputed(events):
    rows, histories, sales = {view: {} for view in VIEWS}, defaultdict(list), {}
    for each in events:
        if each.type == "SaleChanged.v1":
            sales[each.key] = each.data and json.loads(each.data)
        elif each.type in market.CART_TYPES:
            histories[each.key].append((each.type[:-3], json.loads(each.data or "{}")))
    rows["carts"] = {key: market.fold(history) for key, history in histories.items()}
    for key, state in sorted((key, state) for key, state in sales.items() if state):
        if state["buyer"]:
            buyer = rows["buyers"].setdefault(state["buyer"].upper(), {"sales": 0, "regions": []})
            buyer["sales"] += 1
            buyer["regions"].append(state["region"])
        for n, line in enumerate(state["lines"]):
            sku, amount = line["sku"], line["amount"] and Decimal(line["amount"])
            rows["lines"][f"{key}/{n}"] = {"buyer": state["buyer"], "amount": amount}
            if sku:
                product = rows["products"].setdefault(sku, {"revenue": 0, "lines": 0, "sold": []})
                product["lines"] += 1
                product["sold"] = sorted([*product["sold"], f"{key}/{n}"])
                group = {"region": state["region"], "sku": sku}
                regional = rows["regional"].setdefault(
                    composite_key(group.values()), group | {"revenue": 0}
                )
                for row in (product, regional):
                    row["revenue"] = _EXACT.add(row["revenue"], amount or 0)
    if "s/0" in rows["lines"]:
        rows["pointers"]["p"] = rows["lines"]["s/0"]
    return rows


_EXACT = Context(prec=100)


def written(rows):
    """With each number's decimals, so that 1.5 does not pass for 1.50."""
    return {
        key: {n: f"{v:f}" if isinstance(v, Decimal) else v for n, v in row.items() if n != "key"}
        for key, row in rows.items()
    }


@pytest.mark.slow
async def test_any_order_and_repetition_equals_a_plain_recomputation(database_url):
    loop = asyncio.get_running_loop()
    async with connected(make_app(), database_url) as books:
        registry = books.views.registry
        generations = [await registry.live(name) for name in VIEWS]

        async def rows_after(batches):
            rows = {}
            for generation in generations:
                view = registry.require_code(generation)
                async with books.views.writers.open(generation) as writer:
                    for table in ("rows", "parts", "links"):
                        await writer.fetch(f"DELETE FROM {{{table}}}")
                    for batch in batches:
                        arrivals = Arrivals(view, books.runtime.app.sources)
                        arrivals.take_records((0, 0, each) for each in batch)
                        await writer.apply(arrivals)
                rows[view.name] = written(await books.rows(view.name))
            return rows

        @settings(max_examples=30, suppress_health_check=list(HealthCheck))
        @given(_events(), st.randoms(use_true_random=False))
        def check(events, chance):
            mixed = events + chance.sample(events, len(events) // 3)
            chance.shuffle(mixed)
            size = chance.randint(1, 5)
            batches = [mixed[n : n + size] for n in range(0, len(mixed), size)]
            found = asyncio.run_coroutine_threadsafe(rows_after(batches), loop).result()
            assert found == {view: written(rows) for view, rows in recomputed(events).items()}

        await asyncio.to_thread(check)
        assert await books.letters() == []


@pytest.mark.slow
async def test_they_are_rebuilt_from_snapshots_and_from_a_compacted_log(database_url, tmp_path):
    truth = [
        happened("c", 1, "LineAdded", name="x"),
        happened("c", 2, "Emptied"),
        happened("c", 3, "LineAdded", name="y"),
        happened("c", 4, "LineAdded", name="z"),
        sale("s", ("a", "2.50"), ("a", "1"), version=2),
    ]
    async with serving(make_app("carts", "products", truth=truth), database_url) as books:
        await books.send(sale("s", ("b", "9")), *truth)
        await books.runtime.log.compact(0)
        # The sources' first backfills have put markers there too, and each event once more.
        kept = await books.db.fetch(
            "SELECT event_type, entity_key, entity_version FROM orderloom.log"
        )
        assert {tuple(each) for each in kept if each[0] not in MARKERS} == {
            (each.type, each.key, each.version) for each in truth
        }
        for view, source in (("carts", "cart"), ("products", "sale")):
            for files in ([], [await export(books, source, tmp_path)]):
                difference = (await books.views.rebuilds.run(view, files)).difference
                assert difference.identical and difference.rows == 1
        assert (await books.rows("carts"))["c"]["items"] == ["y", "z"]


@pytest.mark.slow
@pytest.mark.parametrize("sample", [None, 100])
async def test_their_drift_is_found_and_repaired(database_url, sample):
    truth = [happened("c", 1, "LineAdded", name="x"), sale("s", ("a", "2.50"), ("b", "1"))]
    async with serving(make_app("carts", "products", truth=truth), database_url) as books:

        async def found(view, **options):
            report = await books.views.reconcile(view, sample=sample, **options)
            return {
                each.source: each.drift for each in report.sources + report.derived if each.drift
            }

        await books.send(*truth)
        assert (await found("carts"), await found("products")) == ({}, {})
        await books.send(happened("c", 3, "Emptied"))
        truth += [happened("c", 2, "LineAdded", name="y"), sale("lost", ("a", "1"))]
        parts = (await books.views.registry.live("products")).table("parts")
        await books.db.execute(f"DELETE FROM {parts} WHERE key = 's/1'")
        await books.db.execute(f"UPDATE {parts} SET data = '{{}}' WHERE key = 'a' AND slot = 1")
        assert await found("carts") == {"cart": 2}
        assert await found("products") == {"sale": 1, "derived parts": 1, "total revenue": 1}
        for view in ("carts", "products"):
            await found(view, repair=True)
            assert await found(view) == {} and (await books.status(view)).drift == 0
        assert (await books.rows("carts"))["c"]["items"] == ["x", "y"]
        assert written(await books.rows("products")) == {
            "a": {"revenue": "3.50", "lines": 2, "sold": ["lost/0", "s/0"]},
            "b": {"revenue": "1", "lines": 1, "sold": ["s/1"]},
        }


@pytest.mark.slow
async def test_an_erasure_reaches_what_was_derived_and_leaves_the_totals(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(
            sale("s", ("a", "2"), customer_id="7", buyer="Zelda"),
            sale("t", ("a", "3"), customer_id="8", buyer="Bo"),
            event("Pointed.v1", "p", 1, {"line": "s/0"}),
            happened("c", 1, "Claimed", customer_id="7", name="Zelda"),
            happened("c", 2, "LineAdded", name="mug"),
        )
        assert set(await books.rows("buyers")) == {"ZELDA", "BO"}
        erasure = await books.runtime.erasures.request(person="7", actor="test")

        async def finished():
            return (await books.runtime.erasures.get(erasure.id)).finished_at

        await eventually(finished)
        await books.send(sale("late", ("a", "4"), customer_id="7", buyer="Zelda"))
        generations = await books.views.registry.all()
        for table in (each.table(name) for each in generations for name in ("rows", "parts")):
            assert "zelda" not in repr(await books.db.fetch(f"TABLE {table}")).lower()
        assert set(await books.rows("buyers")) == {"BO"}
        assert (await books.rows("products"))["a"]["revenue"] == 9
        assert (await books.rows("pointers"))["p"] == {"key": "p", "buyer": None, "amount": 2}
        assert (await books.rows("carts"))["c"] == {"key": "c", "items": ["mug"], "owner": None}
        claimed = "SELECT payload FROM orderloom.log WHERE event_type = 'Claimed.v1'"
        assert json.loads(await books.db.fetchval(claimed))["name"] is None


async def test_an_erasure_needs_no_code_and_the_totals_come_back_with_it(database_url):
    async with serving(make_app("products", "lines"), database_url) as books:
        await books.send(sale("s", ("a", "2"), customer_id="7", buyer="Zelda"), sale("t", ("a", 3)))
    async with connected(make_app("carts"), database_url) as books:
        await books.runtime.erasures.request(person="7", actor="test")
        await books.runtime.erasures.work()
        generations = await books.views.registry.all()
        for table in (each.table(name) for each in generations for name in ("rows", "parts")):
            assert "zelda" not in repr(await books.db.fetch(f"TABLE {table}")).lower()
    async with serving(make_app("products", "lines"), database_url) as books:
        await books.settle()
        assert (await books.rows("products"))["a"]["revenue"] == 5
        assert (await books.rows("lines"))["s/0"] == {"key": "s/0", "buyer": None, "amount": 2}


@pytest.mark.slow
async def test_a_read_token_waits_for_them_and_a_failed_derivation_is_retried(
    database_url, monkeypatch
):
    broken = [True]

    def before_deriving(sale):
        if broken and sale.buyer:
            raise ValueError(f"no region for {sale.buyer}")

    app = make_app("carts", "products", before_deriving=before_deriving)
    async with serving(app, database_url) as books:
        monkeypatch.setattr(reading, "TOKEN_PATIENCE", 60)
        for view, each in (
            ("carts", happened("c", 1, "Emptied")),
            ("products", sale("s", ("a", 1))),
        ):
            await books.publish(each)
            assert len((await books.views.rows(view, read_token=token_for([each]))).items) == 1

        monkeypatch.setattr(reading, "TOKEN_PATIENCE", 0.5)
        await books.send(bad := sale("t", ("a", 2), customer_id="7", buyer="Zelda"))
        [letter] = await books.letters()
        assert letter.entity_key == "t" and letter.cause.endswith("no region for …")
        assert not (await books.views.rows("products", read_token=token_for([bad]))).fresh
        assert not (await books.dead_letters.retry(letter.id)).mended
        broken.clear()
        assert (await books.dead_letters.retry(letter.id)).mended
        assert (await books.rows("products"))["a"]["revenue"] == 3


async def test_a_derivation_takes_several_sources_or_a_derived_one(database_url):
    app = App()
    app.source("sale", types=["SaleChanged.v1"])(Sale)
    paid_model = app.source("paid", types=["Paid.v1"])(create_model("Paid", ok=bool))

    @app.derive(Sale, paid_model)
    def paid_lines(sale, paid) -> dict[str, Line]:
        return {each.sku: each for each in sale.lines if paid.ok}

    @app.derive(Line)
    def halves(line) -> dict[str, Sold]:
        return {n: Sold(sku=line.sku, amount=line.amount / 2, region="", buyer=None) for n in "ab"}

    @app.view
    def shown(half: Annotated[Sold, One()]) -> Line:
        return Line(sku=half.sku, amount=half.amount)

    async with serving(app, database_url) as books:
        await books.send(sale("s", ("x/y", 3)))
        assert await books.rows("shown") == {}
        await books.send(event("Paid.v1", "s", 1, {"ok": True}))
        assert list(await books.rows("shown")) == ["s/x%2Fy/a", "s/x%2Fy/b"]
        await books.send(event("Paid.v1", "s", 2, None))
        assert await books.rows("shown") == {}


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Annotated[int, Sum(Sold, "amount", by="sku")], "annotate part as Decimal"),
        (Annotated[Decimal, Sum(Sold, "region", by="sku")], "holds a number"),
        (Annotated[Decimal, Sum(Sold, "price", by="sku")], "holds a number"),
        (Annotated[int, Count(Sold, by=("sku", "colour"))], "colour, which Sold does not have"),
        (Annotated[str, Count(Sold, by="sku")], "int, Decimal or float"),
        (Annotated[market.LineAdded, One()], "History"),
    ],
)
def test_a_wrong_parameter_is_refused_with_its_remedy(annotation, cause):
    def wrong(part: annotation) -> Buyer: ...

    with pytest.raises(Misconfigured, match=cause):
        make_app().view(wrong)


def test_what_is_personal_has_to_be_marked_where_it_comes_from():
    class Named(BaseModel):
        name: Annotated[str | None, Personal()]

    def named(pointer) -> dict[str, Named]: ...

    with pytest.raises(Misconfigured, match="Pointer has none"):
        make_app().derive(market.Pointer)(named)


@pytest.mark.parametrize("confirmed", [False, True])
def test_an_event_that_empties_a_field_is_reported_once(confirmed, caplog):
    class Order(BaseModel):
        status: str
        total: int | None = None

    app = App()
    app.source("order", types=["Placed.v1", "Shipped.v1"], whole_state=confirmed)(Order)
    placed, shipped = '{"status": "a", "total": null}', '{"status": "b"}'
    for type, data in [("Placed.v1", placed), ("Shipped.v1", shipped), ("Shipped.v1", shipped)]:
        app.sources.of(Order).decode(envelope.Event(type, "k", 1, data, None, "shop", "1"))
    reported = [(each.type, each.fields) for each in caplog.records]
    assert reported == ([] if confirmed else [("Shipped.v1", ["total"])])


def test_partial_events_are_not_taken_for_whole_state_by_mistake():
    class Order(BaseModel):
        order_id: str
        total: Decimal | None = None
        tracking: str | None = None

    types = ["OrderPlaced.v1", "OrderShipped.v1"]
    with pytest.raises(Misconfigured, match=r"total or tracking would empty it.*app\.history"):
        App().source("order", types=types)(Order)
    App().source("order", types=types, whole_state=True)(Order)
    App().source("order", types=["OrderCreated.v1", "OrderUpdated.v1", "OrderUpdated.v2"])(Order)
