"""Steps that compete for connections, and the options of users' own engines and pools."""

import asyncio
import threading
import time

import asyncpg
import pytest
from django.db import connection, connections
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from orderloom import App, Misconfigured, RetryPolicy
from orderloom.db.address import parameters_of
from orderloom.db.pool import RESET_SESSION, Database
from orderloom.django import Django
from orderloom.sqlalchemy import SQLAlchemy
from orderloom.testing import harness
from tests.orms import app as orms
from tests.orms.app import ONCE, TABLE, Sale
from tests.support.waiting import eventually

NOWHERE = "postgresql+psycopg:///none"
WRITERS = orms.ADAPTERS | {"django_pool": orms.ADAPTERS["django"]}


@pytest.fixture
def set_options(monkeypatch):
    return lambda **given: monkeypatch.setitem(connections.settings["default"], "OPTIONS", given)


def flow_of(app, name, adapter, **options):
    """Its one step writes to the ledger, and then runs the order's SQL."""
    transactional, write = WRITERS[adapter]

    async def awaited(ctx):
        await write(ctx, name, ctx.details.sql)

    def plain(ctx):
        write(ctx, name, ctx.details.sql)

    flow = app.flow(name, details=Sale)
    step = awaited if asyncio.iscoroutinefunction(write) else plain
    flow.step(name="book", transactional=transactional, retry=ONCE, **options)(step)
    return flow


async def statuses(app, orders):
    return {(await app.get(order.id, wait=60)).status for order in orders}


@pytest.mark.slow
@pytest.mark.parametrize("adapter", WRITERS)
async def test_a_locked_table_holds_up_no_other_flow(postgres, adapter, set_options, monkeypatch):
    monkeypatch.setattr("orderloom.calls.lender._LONGEST_WAIT", 0.5)
    if adapter == "django_pool":
        set_options(pool=True)
    app = App()
    stuck, other = (flow_of(app, name, adapter, timeout=600) for name in ("stuck", "other"))
    waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'locked'::regclass AND NOT granted"
    async with harness(app, server_url=postgres, concurrency=30) as engine:
        await engine.db.execute(TABLE)
        await engine.db.execute("CREATE TABLE locked ()")
        async with engine.db.transaction() as holder:
            await holder.execute("LOCK locked")
            held_up = [await stuck.submit(Sale(sql="TABLE locked")) for _ in range(50)]
            await eventually(lambda: engine.db.fetchval(waiting))
            assert await statuses(app, [await other.submit(Sale()) for _ in range(5)]) == {
                "COMPLETE"
            }
        assert await statuses(app, held_up) == {"COMPLETE"}


@pytest.mark.slow
@pytest.mark.parametrize("library", ["sqlalchemy", "django"])
async def test_threads_that_are_given_up_keep_no_place_in_a_pool(postgres, library, set_options):
    set_options(pool={"min_size": 1, "max_size": 2})
    small = sessionmaker(create_engine(NOWHERE, pool_size=2, max_overflow=0))
    app, released, hanging = App(), threading.Event(), []
    flow = app.flow("sale", details=Sale)
    adapter = SQLAlchemy(small) if library == "sqlalchemy" else Django()

    @flow.step(transactional=adapter, retry=ONCE, timeout=1)
    def book(ctx):
        if ctx.details.fail:
            hanging.append(ctx.order_id)
            released.wait()

    async with harness(app, server_url=postgres, node_timeout=60) as engine:
        try:
            for _ in range(3):
                await flow.submit(Sale(fail="hang"))
            await eventually(lambda: len(hanging) == 3, 25)
            assert await statuses(app, [await flow.submit(Sale())]) == {"COMPLETE"}
        finally:
            released.set()
        await engine.run_until_idle()


@pytest.mark.slow
@pytest.mark.parametrize("transactional", [Django(), False], ids=["transactional", "plain"])
@pytest.mark.parametrize("patience", [30, 0.2])
async def test_waiting_for_djangos_pool_spends_no_attempt(
    postgres, set_options, transactional, patience
):
    set_options(pool={"timeout": patience})
    app = App()
    flow_of(app, "redirects_django", "django")
    flow = app.flow("sale", details=Sale)

    @flow.step(transactional=transactional, retry=ONCE, timeout=1.5)
    def slow(ctx):
        connection.ensure_connection()
        time.sleep(0.3)

    async with harness(app, server_url=postgres):
        assert await statuses(app, [await flow.submit(Sale()) for _ in range(28)]) == {"COMPLETE"}


async def test_each_harness_gives_djangos_pool_its_own_database(postgres, set_options):
    set_options(pool=True, sslmode="verify-full")
    app = App()
    flow = flow_of(app, "sale", "django")
    for _ in range(2):
        async with harness(app, server_url=postgres) as engine:
            await engine.db.execute(TABLE)
            assert await statuses(app, [await flow.submit(Sale())]) == {"COMPLETE"}
            assert await engine.db.fetchval("SELECT count(*) FROM ledger") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"isolation_level": "SERIALIZABLE"},
        {"execution_options": {"isolation_level": "SERIALIZABLE"}},
        {"connect_args": {"options": "-c default_transaction_isolation=serializable"}},
        {"isolation_level": "SERIALIZABLE", "creator": lambda: pytest.fail("the real database")},
    ],
    ids=lambda options: list(options)[-1],
)
async def test_the_harness_keeps_an_engines_options(postgres, options):
    app, own = App(), create_engine(NOWHERE, **options)
    flow, pool = app.flow("sale", details=Sale), own.pool

    @flow.step(transactional=SQLAlchemy(sessionmaker(own)), retry=RetryPolicy(first_delay=0))
    def add_one(ctx):
        assert ctx.db.scalar(text("SHOW transaction_isolation")) == "serializable"
        count = ctx.db.scalar(text("SELECT n FROM counter"))
        ctx.db.execute(text("UPDATE counter SET n = :n"), {"n": count + 1})

    async with harness(app, server_url=postgres) as engine:
        await engine.db.execute("CREATE TABLE counter AS SELECT 0 AS n")
        orders = await asyncio.gather(*(flow.submit(Sale()) for _ in range(8)))
        assert await statuses(app, orders) == {"COMPLETE"}
        assert await engine.db.fetchval("SELECT n FROM counter") == 8
    assert own.pool is pool


@pytest.fixture
def django_on(database_url, monkeypatch):
    for name, value in parameters_of(database_url).items():
        monkeypatch.setitem(connections.settings["default"], name.upper().removeprefix("DB"), value)


async def test_djangos_url_keeps_its_options_and_its_role(django_on, database_url, set_options):
    role = f"shop keeper {parameters_of(database_url)['dbname']}"[:60]
    admin = await asyncpg.connect(database_url)
    await admin.execute(f'CREATE ROLE "{role}"')
    await admin.close()
    set_options(options="-c work_mem=77kB", assume_role=role, pool=True, isolation_level=2)
    async with Database.open(Django().url) as db, db.transaction() as own:
        await own.execute(RESET_SESSION)
        found = await own.fetchrow("SELECT current_user, current_setting('work_mem')")
    assert tuple(found) == (role, "77kB")


@pytest.mark.parametrize("demand", [{"channel_binding": "require"}, {"require_auth": "md5"}])
async def test_a_demand_that_the_driver_cannot_meet_is_refused(django_on, set_options, demand):
    set_options(**demand)
    with pytest.raises(Misconfigured, match=next(iter(demand))):
        async with Database.open(Django().url) as db:
            await db.check()
