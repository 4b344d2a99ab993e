import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from orderloom import App, Invalid, Misconfigured, TooLarge


@asynccontextmanager
async def caller(kind, url):
    """A driver's connection in a transaction, with its own commit and rollback."""
    if kind == "asyncpg":
        connection = await asyncpg.connect(url)
        await connection.execute("BEGIN")
        yield connection, connection.execute
        await connection.close()
    elif kind == "psycopg":
        with psycopg.connect(url, row_factory=dict_row) as connection:
            yield connection, lambda end: getattr(connection, end.lower())()
    elif kind == "psycopg async":
        async with await psycopg.AsyncConnection.connect(url) as connection:
            yield connection, lambda end: getattr(connection, end.lower())()
    elif kind == "sqlalchemy":
        engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        with Session(engine) as session:
            yield session, lambda end: getattr(session, end.lower())()
        engine.dispose()
    else:
        engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"))
        async with AsyncSession(engine) as session:
            yield session, lambda end: getattr(session, end.lower())()
        await engine.dispose()


async def result(value):
    return await value if asyncio.iscoroutine(value) else value


@pytest.mark.parametrize(
    "kind", ["asyncpg", "psycopg", "psycopg async", "sqlalchemy", "sqlalchemy async"]
)
async def test_submit_joins_the_callers_transaction(kind, flow, add_step, db):
    add_step("a")
    details = {"note": "100% :of $1 'it'"}
    async with caller(kind, db.url) as (connection, end):
        await result(flow.submit(details, id="dropped", db=connection))
        await result(end("ROLLBACK"))
    assert await db.fetchval("SELECT count(*) FROM orderloom.outbox") == 0

    async with caller(kind, db.url) as (connection, end):
        first = await result(flow.submit(details, idempotency_key="k", db=connection))
        again = await result(flow.submit(details, idempotency_key="k", db=connection))
        with pytest.raises(Invalid, match="other details"):
            await result(flow.submit({}, idempotency_key="k", db=connection))
        await result(flow.submit({}, id="second", db=connection))
        assert await db.fetchval("SELECT count(*) FROM orderloom.orders") == 0
        await result(end("COMMIT"))
    assert (again, first.details["note"]) == (first, details["note"])
    stored = await db.fetch("SELECT id FROM orderloom.orders ORDER BY number")
    assert [row["id"] for row in stored] == [first.id, "second"]


async def test_an_order_that_commits_late_is_still_dispatched(flow, add_step, start):
    add_step("a")
    async with start() as engine:
        async with engine.db.transaction() as slow:
            await flow.submit({}, id="slow", db=slow)
            quick = await flow.submit({})
            assert (await engine.app.get(quick.id, wait=30)).status == "COMPLETE"
        assert (await engine.app.get("slow", wait=30)).status == "COMPLETE"


async def test_a_default_that_changes_does_not_make_a_repeat_differ(database_url):
    class Stamped(BaseModel):
        item_name: str = Field(alias="itemName")
        at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    app = App()
    flow = app.flow("stamped", details=Stamped)
    flow.step(name="a")(lambda ctx: None)
    async with app.connect(database_url=database_url):
        first = await flow.submit({"itemName": "tea"}, id="o")
        assert await flow.submit(Stamped(itemName="tea"), id="o") == first
        assert first.details["itemName"] == "tea"


@pytest.mark.parametrize(
    ("details", "error", "cause"),
    [
        ({"amount": "many"}, Invalid, "amount: Input should be a valid integer"),
        ({"note": "a\0b"}, Invalid, "note: contains a NUL"),
        ({"note": "\ud800"}, Invalid, "note: contains a lone surrogate"),
        ({"note": "x" * 600_000}, TooLarge, "over the limit of 512 KiB"),
    ],
)
async def test_wrong_details_are_refused_by_name(flow, add_step, db, details, error, cause):
    add_step("a")
    async with db.connection() as connection:
        with pytest.raises(error, match=cause):
            await flow.submit(details, db=connection)


def test_details_that_json_would_mask_are_refused_at_definition():
    class Card(BaseModel):
        number: SecretStr

    class Payment(BaseModel):
        cards: list[Card]

    with pytest.raises(Misconfigured, match="Secret"):
        App().flow("pay", details=Payment)


def test_a_script_can_use_the_app_from_one_event_loop_after_another(
    flow, orderloom_app, add_step, database_url
):
    add_step("a")
    orderloom_app.settings["database_url"] = database_url
    order = asyncio.run(flow.submit({}))
    assert asyncio.run(orderloom_app.get(order.id)) == order
