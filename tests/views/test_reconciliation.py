import asyncio
import itertools
import json
import random

import pytest

from orderloom.shop import app as shop_app
from orderloom.shop import checkout
from orderloom.views.reconcile import source_check
from tests.shop.carts import cart
from tests.support.waiting import eventually
from tests.views.books import (
    Books,
    Customer,
    Invoice,
    Payment,
    Producer,
    connected,
    customer,
    event,
    invoice,
    make_app,
    payment,
    serving,
)


@pytest.fixture
def producer():
    return Producer()


@pytest.fixture(autouse=True)
def _watermarks_come_quickly(monkeypatch):
    monkeypatch.setattr("orderloom.events.producers.relay._IDLE_WATERMARKS", 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("sample", [None, 100])
async def test_every_kind_of_drift_is_found_and_repaired(database_url, producer, sample):
    async with serving(make_app(truth=producer.truth), database_url) as books:
        keys = ["fine", "edited", "deleted", "stale", "altered", "ahead", "extra", "tampered"]
        await books.send(*producer.change(*map(invoice, keys), customer("ada", "Ada")))
        await books.send(*producer.change(event("PaymentCaptured.v1", "gone", 2, None)))
        clean = await books.views.reconcile("balances", sample=sample)
        assert (clean.drift, clean.unchecked, clean.rows_checked) == (0, [], 8)

        await books.send(invoice("ahead", version=9))
        producer.change(
            invoice("stale", version=2, total=1),
            invoice("altered", total=2),
            payment("missing", "fine"),
            customer("ada", "Countess"),
        )
        del producer.truth[Invoice]["extra"]
        for statement in (
            "UPDATE orderloom_views.balances SET due = 0 WHERE key = 'edited'",
            "DELETE FROM orderloom_views.balances WHERE key = 'deleted'",
            "INSERT INTO orderloom_views.balances (key) VALUES ('invented')",
            "UPDATE orderloom.view_1_parts SET data = 'junk' WHERE key = 'tampered'",
        ):
            await books.db.execute(statement)
        before = await books.rows()

        found = await books.views.reconcile("balances", sample=sample)
        assert {(each.kind, each.key) for each in found.examples} == {
            *(("altered", key) for key in ("altered", "ahead", "tampered", "ada")),
            *((kind, kind) for kind in ("stale", "missing", "extra")),
            *(("row", key) for key in ("edited", "deleted", "invented", "tampered")),
        }
        assert await books.rows() == before and (await books.status()).drift == 11

        await books.views.reconcile("balances", sample=sample, repair=True)
        assert (await books.status()).drift == 0
        assert (await books.views.reconcile("balances", sample=sample)).drift == 0
        await books.send(invoice("extra"), invoice("altered"), invoice("ahead", 2, total=3))
        rows = await books.rows()
        assert {row["customer_name"] for row in rows.values()} == {"Countess"}
        assert {key: row["due"] for key, row in rows.items()} == {
            **dict.fromkeys(["edited", "deleted", "tampered"], 100),
            "fine": 90,
            "stale": 1,
            "altered": 2,
            "ahead": 3,
        }


@pytest.mark.slow
async def test_under_write_load_there_is_no_false_alarm(database_url, producer):
    chance, versions = random.Random(1), itertools.count(1)

    async def write():
        while True:
            key, version = f"i{chance.randrange(200)}", next(versions)
            changes = [
                invoice(key, version, total=version),
                payment(f"p{chance.randrange(50)}", key, version),
                customer("ada", f"Ada {version}", version),
                event("InvoiceIssued.v1", key, version, None),
            ]
            change = chance.choice(changes)
            # A change and its event commit together, so no export runs between the two.
            async with producer.committing:
                await books.publish(*producer.change(change))
                if change.data is None and version % 2:
                    del producer.truth[Invoice][key]
            await asyncio.sleep(0.002)

    app = make_app(truth=producer.truth, committing=producer.committing)
    async with serving(app, database_url) as books:
        writing = asyncio.create_task(write())
        try:
            await eventually(lambda: len(producer.truth[Invoice]) > 20)
            for sample in (None, 20, None, 20):
                report = await books.views.reconcile("balances", sample=sample, repair=True)
                assert (report.examples, report.unchecked) == ([], [])
                assert report.rows_checked and all(each.checked for each in report.sources)
        finally:
            writing.cancel()


async def test_a_full_check_ends_though_new_keys_keep_coming(database_url, producer, monkeypatch):
    numbers = itertools.count()
    async with serving(make_app(truth=producer.truth), database_url) as books:
        fetchval = books.db.fetchval

        async def after_another_invoice(statement, *arguments):
            if statement.startswith("SELECT ARRAY("):
                number = next(numbers)
                assert number < 20
                await books.send(*producer.change(invoice(f"i{number:02}")))
            return await fetchval(statement, *arguments)

        monkeypatch.setattr(books.db, "fetchval", after_another_invoice)
        report = await books.views.reconcile("balances", sample=None)
        assert report.rows_checked > 0 and report.drift == 0


async def test_what_cannot_be_checked_is_never_called_clean(database_url, producer, monkeypatch):
    monkeypatch.setattr(source_check, "SETTLE_PATIENCE", 0.1)
    app = make_app(truth={Invoice: producer.truth[Invoice]})
    app.export(Payment)(lambda: 1 / 0)
    async with connected(app, database_url) as books, books.running("projector"):
        await books.send(customer("ada", "Ada"), payment("p", "i1"))
        await books.publish(*producer.change(invoice("i1")))
        report = await books.views.reconcile("balances", repair=True)
        reasons = {each.source: each.unchecked for each in report.sources}
        assert "no export" in reasons["customer"] and "ZeroDivisionError" in reasons["payment"]
        assert "may be on the way" in reasons["invoice"]
        assert (report.drift, len(report.unchecked)) == (0, 3)


async def test_views_are_reconciled_periodically(database_url, producer):
    app = make_app(truth={Customer: producer.truth[Customer]})
    async with serving(app, database_url, reconcile_interval=0.1) as books:
        producer.change(customer("ada", "Ada"))

        async def drift():
            return (await books.status()).drift

        assert await eventually(drift) == 1


@pytest.mark.slow
async def test_the_shops_drift_is_found_and_repaired_from_the_command_line(database_url, processes):
    async with shop_app.connect(database_url=database_url) as runtime:
        books = Books(runtime)
        async with books.running("dispatcher", "processor", "relay", "projector"):
            orders = [await checkout.submit(cart(customer_id=each)) for each in "abc"]
            for order in orders:
                await shop_app.get(order.id, wait=60)
            await books.settle()
        expected = await books.rows("order_history")
        for statement in (
            "UPDATE orderloom_views.order_history SET total = 1 WHERE customer_id = 'a'",
            "DELETE FROM orderloom_views.order_history WHERE customer_id = 'b'",
            "UPDATE shop.shipments SET status = 'delivered' WHERE customer_id = 'c'",
        ):
            await books.db.execute(statement)
        expected[orders[2].id]["shipment_status"] = "delivered"

        found = await processes.run("views", "reconcile", "order_history", "--all", "--json")
        report = json.loads(found.stdout)
        assert (found.returncode, report["drift"], report["unchecked"]) == (1, 3, [])
        repaired = await processes.run("views", "reconcile", "order_history", "--repair")
        assert repaired.returncode == 0 and "Repaired 3." in repaired.stdout
        assert await books.rows("order_history") == expected


failing = make_app()


@failing.export(Customer)
async def fail_to_export():
    raise ConnectionError
    yield


@pytest.mark.slow
async def test_the_command_does_not_pass_when_an_export_fails(processes):
    done = await processes.run("views", "reconcile", "balances", app=f"{__name__}:failing")
    assert done.returncode == 1 and "its export failed" in done.stdout
