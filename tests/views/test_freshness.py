import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import NotFound, One
from orderloom.events.tokens import Write, read_token
from orderloom.views.generations import reading
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.writer import QUEUE_STEP
from tests.support.waiting import eventually
from tests.views.books import Customer, Invoice, connected, customer, invoice, make_app, serving


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(reading, "TOKEN_PATIENCE", 60)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(reading, "TOKEN_PATIENCE", 0.1)


@pytest.mark.slow
async def test_a_query_with_a_token_sees_the_write(database_url, patient):
    app = make_app()
    async with serving(app, database_url) as books, books.client() as client:
        await books.send(*(invoice(f"i{n}") for n in range(QUEUE_STEP * 2 + 1)))
        for version in range(1, 4):
            name = f"Ada {version}"
            token = await app.publish(
                Customer(name=name), type="CustomerChanged.v1", key="ada", version=version
            )
            answer = await client.get("/api/views/balances/rows/i999", params={"read_token": token})
            assert answer.json()["row"]["customer_name"] == name
            names = "SELECT array_agg(DISTINCT customer_name) FROM orderloom_views.balances"
            assert await books.db.fetchval(names) == [name]


async def test_a_write_that_has_not_arrived_gives_a_stale_answer(database_url, impatient):
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("i1"))

        async def fresh():
            return (await books.views.rows("balances")).fresh

        await eventually(fresh)
        token = read_token(Write("InvoiceIssued.v1", "i2", 1))
        page = await books.views.rows("balances", read_token=token)
        assert (len(page.items), page.fresh) == (1, False)
        with pytest.raises(NotFound, match="it is behind"):
            await books.views.row("balances", "i2", read_token=token)


async def test_a_write_that_does_not_feed_the_view_is_not_waited_for(database_url, patient):
    async with serving(make_app(), database_url) as books, asyncio.timeout(30):
        await books.views.rows("balances", read_token=read_token(Write("Other.v1", "x", 1)))


async def test_a_write_whose_row_cannot_be_built_is_not_called_fresh(database_url, impatient):
    async with serving(make_app(before_row=lambda *_: 1 / 0), database_url) as books:
        await books.send(invoice("i1"))

        async def fresh():
            return (await books.views.rows("balances")).fresh

        await eventually(fresh)
        token = read_token(Write("InvoiceIssued.v1", "i1", 1))
        assert not (await books.views.rows("balances", read_token=token)).fresh


async def test_the_lag_grows_while_the_relay_is_stopped(database_url):
    app = make_app(versions=())

    class Total(BaseModel):
        total: int

    @app.view(max_lag=0.5)
    def totals(bill: Annotated[Invoice, One()]) -> Total:
        return Total(total=bill.total)

    async with connected(app, database_url) as books, books.running("projector"):
        assert (await books.views.rows("totals")).as_of is None
        async with books.running("relay"):
            await books.publish(invoice("i1"))
            await books.settle()

            async def fresh():
                return (await books.status("totals")).fresh

            await eventually(fresh)
        stopped_at = await books.db.fetchval("SELECT now()")
        await books.publish(invoice("i2"))

        async def lagging():
            return (await books.status("totals")).lag_seconds > 0.7

        await eventually(lagging)
        page, status = await books.views.rows("totals"), await books.status("totals")
        assert len(page.items) == 1 and not page.fresh and page.as_of < stopped_at
        assert status.generations[0].behind == 0 and not status.fresh


@pytest.mark.slow
async def test_queued_rows_hold_as_of_back(database_url):
    async with connected(make_app(), database_url) as books:
        runtime = books.runtime
        async with books.running("projector"):
            await books.send(*(invoice(f"i{n}") for n in range(QUEUE_STEP * 2 + 1)))
            await runtime.new_relay().drain()

            async def as_of():
                return (await books.views.rows("balances")).as_of

            before = await eventually(as_of)
        generation = await books.views.registry.live("balances")
        arrivals = Arrivals(books.views.registry.require_code(generation), runtime.app.sources)
        arrivals.take("customer", customer("ada", "Ada"))
        async with books.views.writers.open(generation) as writer:
            await writer.apply(arrivals)
            await writer.connection.execute("UPDATE orderloom.subscriptions SET as_of = now()")
        assert await as_of() == before and not await books.views.caught_up()
        assert (await books.status()).generations[0].queued_rows > 0
        async with books.running("projector"):
            await books.settle()
        assert await as_of() > before
