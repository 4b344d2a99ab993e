import asyncio
from contextlib import asynccontextmanager, suppress

import asyncpg
import pytest

from orderloom import Reject, RetryPolicy
from orderloom.db.pool import Database
from tests.support.waiting import eventually, persist

ONCE = RetryPolicy(attempts=1)


@pytest.fixture
def with_ledger(start):
    @asynccontextmanager
    async def run(**options):
        async with start(**options) as engine:
            await engine.db.execute(
                "CREATE TABLE ledger (entry text UNIQUE DEFERRABLE INITIALLY DEFERRED)"
            )
            yield engine

    return run


async def ledger(engine):
    return [row[0] for row in await engine.db.fetch("SELECT entry FROM ledger ORDER BY 1")]


async def test_its_undo_runs_only_if_it_committed(flow, add_step, with_ledger):
    @flow.step(transactional=True)
    async def book(ctx):
        await ctx.db.execute("INSERT INTO ledger VALUES ($1)", f"{ctx.order_id} booked")
        if ctx.details.note:
            raise Reject("no")

    @book.undo
    async def unbook(ctx):
        async with ctx.db.transaction():
            await ctx.db.execute("INSERT INTO ledger VALUES ($1)", f"{ctx.order_id} unbooked")

    add_step("after")
    async with with_ledger() as engine:
        engine.fail("after")
        await flow.submit({"note": "reject"}, id="rejected")
        await flow.submit({}, id="later")
        await engine.run_until_idle()
        assert await ledger(engine) == ["later booked", "later unbooked"]
        assert (await engine.app.get("rejected")).steps[0].status == "ROLLBACKED"


async def swallow_an_error(ctx):
    with suppress(asyncpg.PostgresError):
        await ctx.db.execute("SELECT 1 / 0")


async def fail_at_commit(ctx):
    await ctx.db.execute("INSERT INTO ledger VALUES ('entry')")


async def run_a_slow_query(ctx):
    await ctx.db.execute("SELECT pg_sleep(100)")


async def run_two_queries_at_once(ctx):
    await asyncio.gather(ctx.db.execute("SELECT pg_sleep(0.2)"), ctx.db.execute("SELECT"))


async def roll_back_by_hand(ctx):
    await ctx.db.execute("ROLLBACK")


async def return_nan(ctx):
    return float("nan")


@pytest.mark.parametrize(
    "mistake",
    [
        swallow_an_error,
        fail_at_commit,
        run_a_slow_query,
        run_two_queries_at_once,
        roll_back_by_hand,
        return_nan,
    ],
)
async def test_a_step_that_goes_wrong_leaves_nothing(flow, with_ledger, mistake):
    @flow.step(transactional=True, retry=ONCE, timeout=1)
    async def book(ctx):
        await ctx.db.execute("INSERT INTO ledger VALUES ('entry')")
        return await mistake(ctx)

    async with with_ledger() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert (order.status, order.steps[0].attempts) == ("FAILED", 1)
        assert await ledger(engine) == []


@pytest.mark.slow
async def test_an_idle_transaction_is_ended_before_the_node_would_time_out(flow, with_ledger):
    @flow.step(transactional=True, retry=ONCE)
    async def book(ctx):
        await ctx.db.execute("INSERT INTO ledger VALUES ('entry')")
        await asyncio.sleep(2.5)

    async with with_ledger(node_timeout=2.5) as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=60)
        assert order.status == "FAILED"
        assert await ledger(engine) == []


async def test_a_deadlock_spends_no_attempt(flow, with_ledger):
    both_hold_one = asyncio.Barrier(2)
    first_tries = set()

    @flow.step(transactional=True, retry=ONCE)
    async def lock_both(ctx):
        await ctx.db.execute("SET LOCAL deadlock_timeout = '20ms'")
        await ctx.db.execute("SELECT pg_advisory_xact_lock($1)", ctx.details.amount)
        if ctx.order_id not in first_tries:
            first_tries.add(ctx.order_id)
            await both_hold_one.wait()
        await ctx.db.execute("SELECT pg_advisory_xact_lock($1)", -ctx.details.amount)

    async with with_ledger() as engine:
        orders = [await flow.submit({"amount": amount}) for amount in (1, -1)]
        await engine.run_until_idle()
        assert [(await engine.app.get(order.id)).status for order in orders] == ["COMPLETE"] * 2
        actions = [entry.action for order in orders for entry in await engine.audit(order.id)]
        assert "postponed" in actions


async def test_a_cancel_during_the_transaction_is_seen_by_its_transition(flow, with_ledger):
    @flow.step(transactional=True)
    async def book(ctx):
        await ctx.db.execute("INSERT INTO ledger VALUES ('booked')")
        await engine.app.cancel(ctx.order_id)

    @book.undo
    async def unbook(ctx):
        await ctx.db.execute("INSERT INTO ledger VALUES ('unbooked')")

    async with with_ledger() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert (order.status, await ledger(engine)) == ("FAILED", ["booked", "unbooked"])


async def test_a_table_altered_while_it_runs_spends_no_attempt(flow, with_ledger):
    @flow.step(transactional=True, retry=ONCE)
    async def read(ctx):
        await ctx.db.fetch("SELECT * FROM ledger")

    async with with_ledger() as engine:
        for column in ("one", "two"):
            assert (await engine.app.get((await flow.submit({})).id, wait=30)).status == "COMPLETE"
            await engine.db.execute(f"ALTER TABLE ledger ADD {column} text")


async def test_what_one_order_sets_is_gone_for_the_next(flow, start):
    seen = []

    @flow.step(transactional=True)
    async def switch(ctx):
        seen.append(await ctx.db.fetchval("SHOW search_path"))
        await ctx.db.execute("SET search_path TO tenant")

    async with start() as engine:
        for _ in range(2):
            await engine.app.get((await flow.submit({})).id, wait=30)
            async with engine.app.transaction() as db:
                seen.append(await db.fetchval("SHOW search_path"))
                await db.execute("SET search_path TO tenant")
    assert seen == ["public"] * 4


async def test_a_shortage_of_connections_delays_a_step_and_fails_nothing(flow, start, postgres):
    @flow.step(transactional=True, retry=ONCE, when=lambda ctx: ctx.details.note)
    async def book(ctx):
        pass

    async with start() as engine, Database.open(postgres) as server:
        # This opens the connections of every pool but the steps' own.
        await asyncio.gather(*(flow.submit({}) for _ in range(50)))
        await engine.run_until_idle()
        name = await engine.db.fetchval("SELECT current_database()")
        await server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        order = await persist(lambda: flow.submit({"note": "book"}, id="o"))

        async def postponed():
            return "postponed" in [
                entry.action for entry in await persist(lambda: engine.audit("o"))
            ]

        await eventually(postponed)
        await server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        order = await engine.app.get(order.id, wait=30)
    assert (order.status, order.steps[0].attempts) == ("COMPLETE", 1)


@pytest.mark.parametrize(
    ("command", "status", "expected"),
    [("signal", "COMPLETE", ["confirm"]), ("cancel", "FAILED", ["undo waive"])],
)
async def test_a_step_can_signal_or_cancel_its_own_order(
    orderloom_app, flow, add_step, calls, start, command, status, expected
):
    paid = flow.signal("paid", int)

    @flow.step(transactional=True)
    async def waive(ctx):
        if command == "signal":
            await paid.send(0, order_id=ctx.order_id, db=ctx.db)
        else:
            await orderloom_app.cancel(ctx.order_id, db=ctx.db)

    @waive.undo
    async def charge_after_all(ctx):
        calls.append("undo waive")

    add_step("confirm", signal=paid)
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.status, order.steps[0].attempts, calls) == (status, 1, expected)


async def test_a_step_whose_snapshot_misses_its_siblings_transition_runs_again(flow, with_ledger):
    has_snapshot = asyncio.Event()

    async def sibling_is_complete():
        return (await engine.app.get("o")).steps[0].status == "COMPLETE"

    with flow.parallel():

        @flow.step
        async def sibling(ctx):
            await has_snapshot.wait()

        @flow.step(transactional=True, retry=ONCE)
        async def book(ctx):
            await ctx.db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            await ctx.db.execute("INSERT INTO ledger VALUES ('booked')")
            has_snapshot.set()
            await eventually(sibling_is_complete)

    async with with_ledger() as engine:
        await flow.submit({}, id="o")
        assert (await engine.app.get("o", wait=30)).status == "COMPLETE"
        assert await engine.db.fetchval("SELECT count(*) FROM ledger") == 1
