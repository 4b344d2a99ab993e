import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from django.db import connection, transaction
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from orderloom import App, Misconfigured, RetryPolicy
from orderloom.django import Django
from orderloom.sqlalchemy import SQLAlchemy
from orderloom.testing import harness
from tests.orms import app as orms
from tests.orms.app import FLOWS, ONCE, TABLE, DjangoEntry, Entry, Sale, ledger
from tests.support.waiting import eventually

COLLIDE = "DO $$ BEGIN RAISE serialization_failure; END $$"
HANG_UP = "SELECT pg_terminate_backend(pg_backend_pid())"


@pytest.fixture
def running(postgres):
    @asynccontextmanager
    async def run(app, **settings):
        async with harness(app, server_url=postgres, **settings) as engine:
            await engine.db.execute(TABLE)
            yield engine

    return run


async def outcome(engine, flow, **details):
    order = await engine.app.get((await flow.submit(details)).id, wait=60)
    return order.status, await ledger(engine.db, order.id), order


@pytest.mark.slow
async def test_a_write_commits_with_its_step_and_is_undone_only_if_it_did(running):
    async with running(orms.app) as engine:
        for flow in FLOWS:
            assert (await outcome(engine, flow))[:2] == ("COMPLETE", ["booked"])
            assert (await outcome(engine, flow, fail="book"))[:2] == ("FAILED", [])
            assert (await outcome(engine, flow, sql="SELECT 1 / 0"))[:2] == ("FAILED", [])
            assert (await outcome(engine, flow, sql="ROLLBACK"))[:2] == ("FAILED", [])
            undone = await outcome(engine, flow, fail="ship")
            assert undone[:2] == ("FAILED", ["booked", "unbooked"])


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [COLLIDE, HANG_UP])
async def test_what_the_database_undoes_spends_no_attempt(running, trouble):
    once = f"DO $o$ BEGIN IF nextval('tries') = 1 THEN EXECUTE $q${trouble}$q$; END IF; END $o$"
    async with running(orms.app) as engine:
        await engine.db.execute("CREATE SEQUENCE tries")
        for flow in FLOWS:
            await engine.db.execute("SELECT setval('tries', 1, false)")
            assert (await outcome(engine, flow, sql=once))[:2] == ("COMPLETE", ["booked"]), (
                flow.name
            )
            assert await engine.db.fetchval("SELECT last_value FROM tries") == 2


async def test_a_step_cannot_commit_by_itself(running):
    app = App()
    with_session, with_django = (app.flow(name, details=Sale) for name in ("session", "django"))

    @with_session.step(transactional=SQLAlchemy(orms.Session), retry=ONCE)
    def book(ctx):
        with ctx.db.begin_nested():
            ctx.db.add(Entry(order_id=ctx.order_id, entry="booked"))
        ctx.db.commit()

    @with_django.step(transactional=Django(), retry=ONCE)
    def reserve(ctx):
        DjangoEntry.objects.create(order_id=ctx.order_id, entry="booked")
        transaction.commit()

    async with running(app) as engine:
        for flow, words in [(with_session, "must not commit"), (with_django, "forbidden")]:
            status, entries, order = await outcome(engine, flow)
            assert (status, entries) == ("FAILED", [])
            assert any(words in (each.message or "") for each in await engine.audit(order.id))


async def test_a_step_cannot_commit_its_sessions_connection(running):
    app = App()
    blocking, awaiting = (app.flow(name, details=Sale) for name in ("blocking", "awaiting"))

    @blocking.step(transactional=SQLAlchemy(orms.Session), retry=RetryPolicy(first_delay=0))
    def book(ctx):
        ctx.db.add(Entry(order_id=ctx.order_id, entry=f"attempt {ctx.attempt}"))
        ctx.db.flush()
        if ctx.attempt == 1:
            ctx.db.connection().commit()

    @awaiting.step(transactional=SQLAlchemy(orms.AsyncSession), retry=RetryPolicy(first_delay=0))
    async def reserve(ctx):
        await orms.through_async_session(ctx, f"attempt {ctx.attempt}", "")
        if ctx.attempt == 1:
            await (await ctx.db.connection()).commit()

    async with running(app) as engine:
        for flow in (blocking, awaiting):
            status, entries, order = await outcome(engine, flow)
            assert (status, entries) == ("COMPLETE", ["attempt 2"])
            audit = await engine.audit(order.id)
            assert any("must not commit" in (each.message or "") for each in audit)


async def test_on_commit_runs_after_the_commit_and_never_after_a_rollback(running):
    app, seen = App(), []
    flow = app.flow("sale", details=Sale)

    def tell(ctx):
        seen.append((ctx.attempt, connection.in_atomic_block, DjangoEntry.objects.count()))
        raise RuntimeError("a hook that fails must not repeat the step")

    @flow.step(transactional=Django(), retry=RetryPolicy(first_delay=0))
    def book(ctx):
        DjangoEntry.objects.create(order_id=ctx.order_id, entry="booked")
        transaction.on_commit(lambda: tell(ctx))
        if ctx.attempt == 1:
            raise RuntimeError

    async with running(app) as engine:
        assert (await outcome(engine, flow))[:2] == ("COMPLETE", ["booked"])
        await eventually(lambda: seen)
    assert seen == [(2, False, 1)]


async def test_the_orm_works_in_plain_steps_after_its_connections_were_cut(running):
    app = App()
    flow = app.flow("sale", details=Sale)
    flow.step(name="inside", transactional=Django(), retry=ONCE)(lambda ctx: ctx.db.vendor)
    flow.step(name="outside", retry=ONCE)(lambda ctx: DjangoEntry.objects.count())
    cut = """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name <> 'orderloom'"""
    async with running(app) as engine:
        for _ in range(3):
            assert (await outcome(engine, flow))[0] == "COMPLETE"
            await engine.db.execute(cut)


@pytest.mark.parametrize("caller", ["step", "reaction"])
async def test_djangos_async_calls_work_again_after_their_connection_was_cut(running, caller):
    app, counts = App(), []
    flow = app.flow("sale", details=Sale)
    flow.step(name="inside", transactional=Django())(lambda ctx: None)
    twice = RetryPolicy(attempts=2, first_delay=0)

    async def count(ctx):
        counts.append(await DjangoEntry.objects.acount())

    (flow.step(retry=twice) if caller == "step" else app.on(flow.Details, retry=twice))(count)
    cut = """
        SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'SELECT COUNT%ledger%'"""
    async with running(app) as engine:
        for _ in range(2):
            await flow.submit({})
            await engine.run_until_idle()
            await engine.db.execute(cut)
    assert counts == [0, 0]


async def test_a_thread_that_hangs_never_commits_and_holds_up_no_other(running):
    app, go_on = App(), threading.Event()
    flow = app.flow("sale", details=Sale)

    @flow.step(transactional=SQLAlchemy(orms.Session), retry=ONCE, timeout=1.5)
    def book(ctx):
        ctx.db.add(Entry(order_id=ctx.order_id, entry="booked"))
        ctx.db.flush()
        if ctx.details.fail:
            go_on.wait(60)

    async with running(app, pool_size=2) as engine:
        hung = await asyncio.gather(*(outcome(engine, flow, fail="hang") for _ in range(2)))
        assert all(order.needs_attention for *_, order in hung)
        assert (await outcome(engine, flow))[:2] == ("COMPLETE", ["booked"])
        go_on.set()

        async def all_failed():
            return all([(await app.get(order.id)).status == "FAILED" for *_, order in hung])

        await eventually(all_failed)
        assert await engine.db.fetchval("SELECT count(*) FROM ledger") == 1


@pytest.mark.slow
async def test_another_database_or_autocommit_is_refused_at_start(new_database):
    own, other = [await new_database() for _ in range(2)]
    for url, options in [(other, {}), (own, {"isolation_level": "AUTOCOMMIT"}), ("sqlite://", {})]:
        app = App()
        bind = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), **options)
        step = app.flow("sale", details=Sale).step(transactional=SQLAlchemy(sessionmaker(bind)))
        step(print)
        with pytest.raises(Misconfigured, match=r"Step print .* database"):
            async with harness(app, database_url=own):
                pass
        bind.dispose()


def test_the_kind_of_function_must_fit_the_adapter():
    flow = App().flow("sale", details=Sale)
    for adapter, function, words in [
        (Django(), asyncio.sleep, "plain `def`"),
        (SQLAlchemy(orms.Session), asyncio.sleep, "plain `def`"),
        (SQLAlchemy(orms.AsyncSession), print, "`async def`"),
        (orms.Session, print, "transactional is True"),
    ]:
        with pytest.raises(Misconfigured, match=words):
            flow.step(transactional=adapter)(function)


async def test_an_order_commits_with_the_callers_atomic_block(running):
    flow = FLOWS[-1]

    def sell(order_id, keep):
        with transaction.atomic():
            flow.submit({}, id=order_id, db=connection)
            orms.app.publish(Sale(), type="Sold.v1", key=order_id, version=1, db=connection)
            transaction.set_rollback(not keep)
        connection.close()

    async with running(orms.app) as engine:
        await asyncio.to_thread(sell, "kept", True)
        await asyncio.to_thread(sell, "dropped", False)
        await engine.run_until_idle()
        assert [order.id for order in (await orms.app.list_orders()).items] == ["kept"]
        assert Django().url.startswith("postgresql://?dbname=orderloom_test_")
