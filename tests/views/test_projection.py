import asyncio
import random
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from orderloom import App, Key, Lookup, Many, One
from orderloom.calls.guard import Guard
from orderloom.events.envelope import Event
from orderloom.views.projection import builder, writer
from orderloom.views.projection.arrivals import Arrivals
from tests.support import northwind
from tests.support.waiting import eventually
from tests.views.books import connected, customer, event, invoice, make_app, payment, serving


async def test_a_row_joins_its_parts_and_follows_them(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(payment("p2", "i1", amount="2.50"), payment("p1", "i1", amount=1))
        assert (await books.rows())["i1"] == {
            "key": "i1",
            "customer_id": None,
            "customer_name": None,
            "note": None,
            "due": None,
            "paid": ["1", "2.50"],
            "complete": False,
        }
        await books.send(invoice("i1"), customer("ada", "Ada"))
        row = (await books.rows())["i1"]
        assert (row["customer_name"], str(row["due"]), row["complete"]) == ("Ada", "96.50", True)
        shown = await books.db.fetchrow("SELECT * FROM orderloom_views.balances")
        assert list(shown.keys()) == list(row) and shown["due"] == Decimal("96.50")


async def test_a_moved_part_rebuilds_both_rows_and_a_deletion_outlasts_late_events(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("i1"), invoice("i2"), payment("p", "i1"), payment("q", "lone"))
        await books.send(payment("p", "i2", version=2), payment("q", "i2", version=2))
        assert {key: row["due"] for key, row in (await books.rows()).items()} == {
            "i1": 100,
            "i2": 80,
        }
        await books.send(event("InvoiceIssued.v1", "i1", 3, None))
        await books.send(invoice("i1", version=2))
        assert list(await books.rows()) == ["i2"]


@pytest.mark.slow
async def test_northwind_shuffled_and_repeated_equals_a_join_of_the_files(database_url):
    async with serving(northwind.make_app(), database_url) as books:
        await books.send(*northwind.shuffled_events())
        rows = await northwind.view_rows(books.runtime)
        assert rows == await northwind.joined_rows(books.db)
        assert len(rows) == 830 and sum(row["total"] for row in rows) == Decimal("1354458.59")
        assert sum(row["shipped_at"] is None for row in rows) == 21
        assert await books.letters() == []


_versions = st.integers(1, 3)
_invoices, _people = st.sampled_from(["i1", "i2", "i3"]), st.sampled_from(["ada", "bob"])
_events = st.one_of(
    st.builds(invoice, _invoices, _versions, st.integers(0, 3), _people),
    st.builds(
        payment, st.sampled_from(["p1", "p2", "i1"]), _invoices, _versions, st.integers(0, 3)
    ),
    st.builds(customer, _people, st.sampled_from(["Ada", "Bob", "Åsa"]), _versions),
    st.builds(
        event,
        st.sampled_from(["InvoiceIssued.v1", "PaymentRefunded.v1", "CustomerChanged.v1"]),
        st.sampled_from(["i1", "p1", "ada"]),
        _versions,
        st.sampled_from([None, {"malformed": True}]),
    ),
)


@pytest.mark.slow
async def test_any_order_and_repetition_gives_the_same_rows(database_url):
    loop = asyncio.get_running_loop()
    async with connected(make_app(), database_url) as books:
        generation = await books.views.registry.live("balances")
        view, sources = books.views.registry.require_code(generation), books.runtime.app.sources

        async def rows_after(batches):
            for table in ("rows", "parts", "links"):
                await books.db.execute(f"DELETE FROM {generation.table(table)}")
            for batch in batches:
                arrivals = Arrivals(view, sources)
                arrivals.take_records((0, 0, each) for each in batch)
                async with books.views.writers.open(generation) as writing:
                    await writing.apply(arrivals)
            terms = await books.db.fetch(
                f"SELECT word, key FROM {generation.table('terms')} ORDER BY 1, 2"
            )
            return repr(await books.rows()), terms

        @settings(max_examples=60, suppress_health_check=list(HealthCheck))
        @given(st.lists(_events, min_size=3, max_size=14), st.randoms(use_true_random=False))
        def check(events, chance):
            mixed = events + chance.sample(events, len(events) // 3)
            chance.shuffle(mixed)
            size = chance.randint(1, 4)
            batches = [mixed[n : n + size] for n in range(0, len(mixed), size)]
            in_order = [sorted(events, key=lambda each: each.version)]
            first, second = (
                asyncio.run_coroutine_threadsafe(rows_after(each), loop).result()
                for each in (in_order, batches)
            )
            assert first == second

        await asyncio.to_thread(check)


async def test_gaps_conflicts_and_unknown_types_are_counted(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("i1"), event("Unheard.v1", "x", 1, {}))
        await books.send(invoice("i1", version=4), invoice("i1", version=4))
        await books.send(invoice("i1", version=4, total=7))
        status = await books.status()
        assert (status.gaps, status.conflicts, status.skipped, status.dead_letters) == (1, 1, 1, 0)
        assert 0 < status.apply_delay_seconds < 90


@pytest.mark.parametrize("reverse", [False, True])
async def test_the_higher_type_version_settles_equal_versions(database_url, reverse):
    app = make_app()
    app.upcast(app.sources.named("customer").model, "CustomerChanged.v2")(
        lambda data: {"name": data["full_name"]}
    )
    rivals = [customer("ada", "Old"), event("CustomerChanged.v2", "ada", 1, {"full_name": "New"})]
    async with serving(app, database_url) as books:
        for each in [invoice("i1"), *(rivals[::-1] if reverse else rivals)]:
            await books.send(each)
        assert (await books.rows())["i1"]["customer_name"] == "New"


async def test_unversioned_events_count_once_each(database_url):
    app = App()

    @app.source("click", types=["Clicked.v1"], versioned=False)
    class Click(BaseModel):
        page: Annotated[str, Key()]

    class Clicks(BaseModel):
        clicks: int

    @app.view
    def pages(clicks: Annotated[list[Click], Many(by="page")]) -> Clicks:
        return Clicks(clicks=len(clicks))

    def click(source, event_id):
        return Event("Clicked.v1", "home", None, "{}", None, source, event_id)

    async with serving(app, database_url) as books:
        await books.send(click("a", "1"), click("a", "1"), click("b", "1"))
        await books.send(click("a", "1"), click("a", "2"))
        assert await books.rows("pages") == {"home": {"key": "home", "clicks": 3}}


async def test_lookups_go_through_lookups_and_through_many(database_url):
    app = App()

    @app.source("line", types=["Line"])
    class Line(BaseModel):
        cart: int
        product: int

    @app.source("product", types=["Product"])
    class Product(BaseModel):
        maker: str

    @app.source("maker", types=["Maker"])
    class Maker(BaseModel):
        name: str

    class Cart(BaseModel):
        makers: list[str]

    @app.view
    def carts(
        makers: Annotated[list[Maker], Lookup(via="products.maker")],
        products: Annotated[dict[str, Product], Lookup(via="lines.product")],
        lines: Annotated[list[Line], Many(by="cart")],
    ) -> Cart:
        assert products.keys() <= {str(line.product) for line in lines}
        return Cart(makers=[maker.name for maker in makers])

    async with serving(app, database_url) as books:
        for each in [
            event("Line", "a", 1, {"cart": 1, "product": 7}),
            event("Line", "b", 1, {"cart": 1, "product": 8}),
            event("Product", "7", 1, {"maker": "x"}),
            event("Product", "8", 1, {"maker": "y"}),
            event("Maker", "x", 1, {"name": "X"}),
            event("Maker", "y", 1, {"name": "Y"}),
            event("Maker", "x", 2, {"name": "X2"}),
        ]:
            await books.send(each)
        assert (await books.rows("carts"))["1"]["makers"] == ["X2", "Y"]


async def test_a_part_that_is_not_optional_holds_its_row_back(database_url):
    app = make_app(versions=())
    bill, person = (app.sources.named(name).model for name in ("invoice", "customer"))

    class Named(BaseModel):
        name: str

    @app.view
    def named(
        bill: Annotated[bill, One()], person: Annotated[person, Lookup(via="bill.customer_id")]
    ) -> Named:
        return Named(name=person.name)

    async with serving(app, database_url) as books:
        await books.send(invoice("i1"), invoice("i2", customer_id="bob"), customer("bob", "Bob"))
        assert list(await books.rows("named")) == ["i2"] and await books.letters() == []


async def test_a_rename_racing_new_invoices_reaches_every_row(database_url):
    async with serving(make_app(), database_url) as books:
        chance = random.Random(1)
        for n in range(1, 40):
            pair = [invoice(f"i{n}"), customer("ada", f"Ada {n}", version=n)]
            chance.shuffle(pair)
            for events in [pair] if n % 2 else [pair[:1], pair[1:]]:
                await books.runtime.log.append(events)
                await asyncio.sleep(chance.random() / 100)
        await books.settle()
        assert [row["customer_name"] for row in (await books.rows()).values()] == ["Ada 39"] * 39


@pytest.mark.slow
async def test_renaming_a_customer_of_20000_invoices_holds_up_no_other_row(database_url):
    built = []
    app = make_app(before_row=lambda invoice, _: built.append(invoice.customer_id))
    async with serving(app, database_url) as books:
        await books.send(customer("ada", "Ada"), *(invoice(f"i{n}") for n in range(20_000)))
        built.clear()
        await books.runtime.log.append([customer("ada", "Countess", version=2)])
        await eventually(lambda: built, every=0.001)
        await books.send(invoice("other", customer_id="bob"))
        assert built.index("bob") < 10_000
        names = await books.db.fetch(
            "SELECT customer_name, count(*) FROM orderloom_views.balances GROUP BY 1 ORDER BY 1"
        )
        assert list(map(tuple, names)) == [("Countess", 20_000), (None, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_each_row_finds_its_lookups_wherever_a_chunk_ends(database_url, monkeypatch, seed):
    monkeypatch.setattr(builder, "_CHUNK_BYTES", 1000)
    chance = random.Random(seed)
    names = {f"c{n}": f"{n}" * chance.choice([1, 900, 1500]) for n in range(10)}
    buyers = {f"i{n}": chance.choice([*names, "unknown", None]) for n in range(60)}
    async with serving(make_app(), database_url) as books:

        async def shown():
            return {key: row["customer_name"] for key, row in (await books.rows()).items()}

        await books.send(*(customer(key, name) for key, name in names.items()))
        await books.send(*(invoice(key, customer_id=buyer) for key, buyer in buyers.items()))
        assert await shown() == {key: names.get(buyer) for key, buyer in buyers.items()}

        generation = await books.views.registry.live("balances")
        view = books.views.registry.require_code(generation)
        monkeypatch.setattr(builder, "_CHUNK_BYTES", 3000)
        async with books.db.connection() as db:
            building = builder.Builder(db, generation, view, {}, Guard(60))
            built = (await building.build(list(buyers))).keys
        looked_up = {buyers[key] for key in built}
        assert sum(len(names.get(buyer, "")) for buyer in looked_up) < 3000 + 1500

        await books.send(*(customer(key, key, version=2) for key in [*names, "unknown"]))
        assert await shown() == buyers


async def test_small_chunks_do_not_load_all_the_rows_again(database_url, monkeypatch):
    monkeypatch.setattr(builder, "_CHUNK_BYTES", 10_000)
    load, offered = builder.Builder._load_own_parts, []

    def counted(self, keys):
        offered.append(len(keys))
        return load(self, keys)

    monkeypatch.setattr(builder.Builder, "_load_own_parts", counted)
    async with serving(make_app(), database_url) as books:
        await books.send(*(customer(f"c{n}", "x" * 4000) for n in range(100)))
        await books.send(*(invoice(f"i{n}", customer_id=f"c{n}") for n in range(100)))
        assert len(await books.rows()) == 100
    assert len(offered) > 30 and sum(offered) <= 3 * 100


@pytest.mark.slow
async def test_rows_are_built_in_chunks_of_bounded_size(database_url, monkeypatch):
    monkeypatch.setattr(builder, "_CHUNK_BYTES", 3000)
    monkeypatch.setattr(writer, "QUEUE_STEP", 7)
    async with serving(make_app(), database_url) as books:
        await books.send(
            *(invoice(f"i{n}", note="x" * (n % 5 * 1000)) for n in range(30)),
            *(payment(f"p{n}", f"i{n % 30}") for n in range(60)),
        )
        await books.send(customer("ada", "Ada"))
        rows = await books.rows()
        assert [(row["due"], row["customer_name"]) for row in rows.values()] == [(80, "Ada")] * 30
