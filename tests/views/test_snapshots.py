import json
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Conflict, Entity, Invalid, Many
from orderloom.events.envelope import Event
from orderloom.shop import app as shop_app
from orderloom.shop import checkout
from orderloom.testing import harness
from tests.shop.carts import cart
from tests.support.waiting import eventually
from tests.views.books import (
    Books,
    Invoice,
    Producer,
    connected,
    customer,
    event,
    export,
    invoice,
    make_app,
    payment,
    serving,
)

SOURCES = ("invoice", "payment", "customer")


async def lose_log_before(books, snapshot):
    offsets = json.loads(snapshot.read_text().partition("\n")[0])["offsets"]
    await books.runtime.db.execute("DELETE FROM orderloom.log WHERE position < $1", offsets["0"])


@pytest.mark.slow
async def test_the_shop_is_rebuilt_from_snapshots_with_the_older_log_gone(
    postgres, processes, tmp_path
):
    async with harness(shop_app, server_url=postgres) as shop, shop.client() as api:
        books = Books(shop.runtime)

        async def trade(name):
            await api.put("/api/customers/ada", json={"name": name, "address": "1 Road"})
            for more in ({}, {"payment_method": "test_decline"}, {"ship_to": {"country": "ZZ"}}):
                await checkout.submit(cart(customer_id="ada", **more))
            await shop.run_until_idle()

        await trade("Ada")
        sources = shop_app.views.newest("order_history").sources
        files = [await export(books, source, tmp_path) for source in sources]
        await trade("Countess")
        await lose_log_before(books, files[0])
        live = await books.rows("order_history")

        done = await processes.run(
            "views",
            "rebuild",
            "order_history",
            "--snapshot",
            *files,
            database_url=shop.database_url,
        )
        assert "with 6 rows.\nThey are identical" in done.stdout, done.stderr
        await books.views.promote("order_history")
        assert await books.rows("order_history") == live


@pytest.mark.slow
async def test_a_snapshot_that_overlaps_the_tail_and_lacks_the_deleted_leaves_no_ghost(
    database_url, tmp_path
):
    producer = Producer()
    async with serving(make_app(truth=producer.truth), database_url) as books:
        deleted = invoice("deleted")
        await books.send(*producer.change(invoice("i1"), payment("p1", "i1"), customer("ada", "A")))
        await books.send(deleted, event("InvoiceIssued.v1", "deleted", 2, None), invoice("lost"))
        in_flight = producer.change(payment("p2", "i1"), customer("ada", "Ada", version=2))
        files = [await export(books, source, tmp_path) for source in SOURCES]
        await books.send(*in_flight, deleted, *producer.change(invoice("i2")))

        for chosen in (files, files[::2]):
            result = await books.views.rebuilds.run("balances", chosen)
            assert result.difference.identical
        await books.views.promote("balances")
        rows = await books.rows()
        assert {key: (row["due"], row["customer_name"]) for key, row in rows.items()} == {
            "i1": (80, "Ada"),
            "i2": (100, "Ada"),
        }


async def test_a_bad_snapshot_is_refused_and_leaves_nothing(database_url, new_database, tmp_path):
    producer = Producer()
    app = make_app(truth=producer.truth)

    @app.source("other", types=["Other"])
    class Other(BaseModel):
        pass

    app.export(Other)(lambda: ())
    (tmp_path / "elsewhere").mkdir()
    async with connected(app, await new_database()) as elsewhere:
        foreign = await export(elsewhere, "invoice", tmp_path / "elsewhere")
    async with serving(app, database_url) as books:
        await books.send(*producer.change(invoice("i1"), invoice("i2")))
        whole = await export(books, "invoice", tmp_path)
        cut, mislabelled = tmp_path / "cut", tmp_path / "mislabelled"
        cut.write_text("".join(whole.read_text().splitlines(keepends=True)[:-1]))
        mislabelled.write_text(whole.read_text().replace('"invoice"', '"payment"'))
        refusals = {
            "cut short": [cut],
            "beside another log": [foreign],
            "it is of other": [await export(books, "other", tmp_path)],
            "which payment is not": [mislabelled],
            "is of invoice too": [whole, cut],
            "Cannot read": [tmp_path / "nothing"],
        }
        for cause, files in refusals.items():
            with pytest.raises(Invalid, match=cause):
                await books.views.rebuilds.run("balances", files)
        await books.send(invoice("i3"), invoice("i4"))
        await books.db.execute("DELETE FROM orderloom.log WHERE position < 3")
        with pytest.raises(Invalid, match="no longer holds all that followed"):
            await books.views.rebuilds.run("balances", [whole])
        assert len((await books.status()).generations) == 1 and len(await books.rows()) == 4


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["lost", "replaced"])
async def test_a_broken_log_stops_the_view_until_a_snapshot_mends_it(
    database_url, tmp_path, damage
):
    producer = Producer()
    async with connected(make_app(truth=producer.truth), database_url) as books:
        async with books.running():
            await books.send(*producer.change(invoice("i1"), invoice("i2")))
        await books.runtime.log.append(producer.change(invoice("i3"), invoice("i4")))
        if damage == "lost":
            await books.db.execute("DELETE FROM orderloom.log WHERE position < 3")
        else:
            await books.db.execute("UPDATE orderloom.log_state SET identity = 'another'")
        async with books.running():

            async def stopped():
                return (await books.status()).stopped

            cause = await eventually(stopped)
            assert ("positions 2 to 2" if damage == "lost" else "made anew") in cause
            assert "orderloom views rebuild balances --snapshot" in cause
            page = await books.views.rows("balances")
            assert len(page.items) == 2 and not page.fresh

            files = [await export(books, source, tmp_path) for source in SOURCES]
            await books.views.rebuilds.run("balances", files)
            assert (await books.views.promote("balances")).stopped is None
            assert len(await books.rows()) == 4
            with pytest.raises(Conflict, match="has stopped"):
                await books.views.rollback("balances")


@pytest.mark.slow
async def test_a_view_stays_stopped_when_a_shortened_log_grows_again(database_url, tmp_path):
    producer = Producer()
    app = make_app(truth=producer.truth)
    async with connected(app, database_url, node_timeout=0.3) as books:
        async with books.running("projector"):
            await books.send(*producer.change(*(invoice(f"old{n}") for n in range(3))))
        await books.db.execute("DELETE FROM orderloom.log WHERE position > 0")
        async with books.running("projector"):

            async def stopped():
                return (await books.status()).stopped

            await eventually(stopped)
            files = [await export(books, source, tmp_path) for source in SOURCES]
            await books.views.rebuilds.run("balances", files)
            await books.views.promote("balances")

            await books.send(*(invoice(f"new{n}") for n in range(5)))
            fence = "SELECT fence FROM orderloom.subscriptions WHERE generation = 1"
            turns = await books.db.fetchval(fence)
            await eventually(lambda: books.db.fetchval(f"{fence} AND fence > $1", turns + 2))
            previous = (await books.status()).generations[0]
            assert previous.stopped and previous.rows == 3 and len(await books.rows()) == 8


@pytest.mark.slow
async def test_unversioned_events_in_both_snapshot_and_tail_count_once(database_url, tmp_path):
    app, named = App(), {}
    app.source("sale", types=["Sold"], versioned=False)(Invoice)

    class Sales(BaseModel):
        sales: int

    @app.view
    def sales(sales: Annotated[list[Invoice], Many(by="customer_id")]) -> Sales:
        return Sales(sales=len(sales))

    data = '{"customer_id": "ada", "total": 1}'
    app.export(Invoice)(lambda: [Entity(event_id, None, data, **named) for event_id in "12"])
    async with serving(app, database_url) as books:
        with pytest.raises(Invalid, match="would count twice"):
            await books.views.rebuilds.run("sales", [await export(books, "sale", tmp_path)])
        named["source"] = "till"
        snapshot = await export(books, "sale", tmp_path)
        await books.send(*(Event("Sold", None, None, data, None, "till", each) for each in "23"))
        await books.views.rebuilds.run("sales", [snapshot])
        await books.views.promote("sales")
        assert (await books.rows("sales"))["ada"]["sales"] == 3
        for sample in (None, 10):
            report = await books.views.reconcile("sales", sample=sample)
            assert (report.drift, report.examples[0].key) == (1, '["3","till"]')
