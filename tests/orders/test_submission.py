import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, date, datetime
from typing import Annotated, Any

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from pydantic import AfterValidator, BaseModel, Field, RootModel, SecretStr
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from orderloom import App, Invalid, TooLarge
from orderloom.testing import harness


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


@pytest.mark.slow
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


class Awkward(BaseModel):
    gift_note: str | None = Field(None, serialization_alias="giftNote")
    anything: Any = None
    card: SecretStr | None = None
    hidden: int = Field(0, exclude=True)
    pence: list[Annotated[int, AfterValidator(lambda pounds: pounds * 100)]] = []


@pytest.mark.slow
async def test_details_read_back_as_given_or_are_refused(postgres):
    app, seen = App(), []
    flow = app.flow("awkward", details=Awkward)

    @flow.step
    def echo(ctx) -> Awkward:
        return ctx.details

    flow.step(name="look")(lambda ctx: seen.append(ctx.results["echo"]))
    async with harness(app, server_url=postgres) as engine:
        for field, value in {"card": "4242", "hidden": 1, "pence": [1]}.items():
            with pytest.raises(Invalid, match=f"{field}.*would not read back"):
                await flow.submit({field: value})
        await flow.submit(Awkward(gift_note="for you", anything={1: (date(2020, 1, 2),)}))
        await engine.run_until_idle()
    assert seen == [Awkward(gift_note="for you", anything={"1": ["2020-01-02"]})]


async def test_details_that_are_no_object_are_refused(db):
    flow = App().flow("tags", details=RootModel[list[str]])
    async with db.connection() as connection:
        with pytest.raises(Invalid, match="must be a JSON object"):
            await flow.submit(["a"], db=connection)


async def test_another_threads_loop_stays_inside_the_harness(flow, start, tmp_path, monkeypatch):
    monkeypatch.setenv("ORDERLOOM_DATA_DIR", str(tmp_path / "real"))
    flow.step(name="a")(lambda ctx: None)
    async with start() as engine:
        await asyncio.to_thread(lambda: asyncio.run(flow.submit({}, id="o")))
        assert (await engine.app.get("o", wait=30)).status == "COMPLETE"
    assert not (tmp_path / "real").exists()


def test_a_script_can_use_the_app_from_one_event_loop_after_another(
    flow, orderloom_app, add_step, database_url
):
    add_step("a")
    orderloom_app.settings["database_url"] = database_url
    order = asyncio.run(flow.submit({}))
    assert asyncio.run(orderloom_app.get(order.id)) == order
