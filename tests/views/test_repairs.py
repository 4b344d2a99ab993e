"""What a repair has mended stays mended in every generation that goes live."""

import pytest

from tests.views.books import (
    Producer,
    customer,
    export,
    invoice,
    make_app,
    payment,
    serving,
)

RIGHT = {"paid": 90, "stale": 1, "ahead": 3}


@pytest.fixture
def producer():
    return Producer()


@pytest.fixture
async def books(database_url, producer, monkeypatch):
    """Its view has drifted in every way that the log would bring back."""
    monkeypatch.setattr("orderloom.events.producers.relay._IDLE_WATERMARKS", 0.05)
    async with serving(make_app(truth=producer.truth), database_url) as books:
        await books.send(*producer.change(*map(invoice, RIGHT), customer("ada", "Ada")))
        await books.send(invoice("ahead", version=9), invoice("extra"))
        producer.change(
            invoice("stale", 2, total=1), payment("lost", "paid"), customer("ada", "Countess")
        )
        yield books


async def repair(books, producer):
    await books.views.reconcile("balances", sample=None, repair=True)
    await books.send(*producer.change(invoice("ahead", 2, total=3)))


async def assert_right(books):
    rows = await books.rows()
    assert {key: row["due"] for key, row in rows.items()} == RIGHT
    assert {row["customer_name"] for row in rows.values()} == {"Countess"}


@pytest.mark.slow
async def test_repairs_outlive_one_rebuild_after_another(books, producer):
    await repair(books, producer)
    for _ in range(2):
        assert (await books.views.rebuilds.run("balances")).difference.identical
        await books.views.promote("balances")
        await assert_right(books)


@pytest.mark.slow
async def test_what_snapshots_brought_outlives_rebuilds_from_the_log(books, producer, tmp_path):
    producer.change(invoice("ahead", 2, total=3))
    files = [await export(books, name, tmp_path) for name in ("invoice", "payment", "customer")]
    for snapshots in (files, (), ()):
        await books.views.rebuilds.run("balances", snapshots)
        await books.views.promote("balances")
        await assert_right(books)


@pytest.mark.slow
async def test_a_rollback_keeps_the_repairs_made_since_the_promotion(books, producer):
    await books.views.rebuilds.run("balances")
    await books.views.promote("balances")
    await repair(books, producer)
    await books.views.rollback("balances")
    await assert_right(books)


@pytest.mark.slow
async def test_a_repair_does_not_delete_most_of_a_source(books, producer):
    await books.send(*(payment(f"p{n}", "paid") for n in range(20)))
    report = await books.views.reconcile("balances", sample=None, repair=True)
    [reason] = [each.unchecked for each in report.sources if each.unchecked]
    assert "backfill payment --confirm" in reason
    assert len((await books.rows())["paid"]["paid"]) == 20
