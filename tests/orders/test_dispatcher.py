import asyncio

import pytest

from orderloom.cluster.nodes import Node
from orderloom.orders.client.submission import Submission
from orderloom.orders.dispatch.upkeep import _sql
from orderloom.roles.node import running_node
from tests.support.waiting import eventually


async def test_an_order_that_a_live_node_leaves_lying_is_dispatched_again(
    orderloom_app, flow, add_step, db
):
    add_step("a")
    idler = Node(db, name="idler", roles=[], plans=[flow.plan_id], capacity=1, timeout=1000)
    await idler.beat()
    async with (
        orderloom_app.connect(database_url=db.url, stall_after=0.2) as runtime,
        running_node(runtime, ["dispatcher"]),
    ):
        order = await flow.submit({})
        await eventually(lambda: db.fetchval("SELECT processing_node FROM orderloom.orders"))
        async with running_node(runtime, ["processor"]):
            assert (await orderloom_app.get(order.id, wait=30)).status == "COMPLETE"
        assert "stalled" in [entry.action for entry in (await runtime.orders.audit(order.id)).items]


async def test_a_long_step_is_not_taken_for_a_stall(flow, start):
    @flow.step
    async def slow(ctx):
        await asyncio.sleep(1.5)

    async with start(stall_after=0.3, node_timeout=4) as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.status, order.steps[0].attempts) == ("COMPLETE", 1)


@pytest.mark.slow
async def test_no_hot_statement_scans_the_orders(orderloom_app, flow, add_step, db):
    add_step("a")
    add_step("b")
    scanned = "SELECT seq_tup_read, n_tup_upd FROM pg_stat_user_tables WHERE relname = 'orders'"
    async with orderloom_app.connect(database_url=db.url) as runtime:
        accepted = await runtime.orders.submit_many(flow, [Submission({})] * 1000)
    async with orderloom_app.connect(database_url=db.url) as runtime:
        before = (await db.fetchrow(scanned))[0]
        async with running_node(runtime, ["dispatcher", "processor"]):
            await orderloom_app.get(accepted[-1].order.id, wait=60)

    async def reported():
        return (await db.fetchrow(scanned))[1] >= 3900

    await eventually(reported)
    assert (await db.fetchrow(scanned))[0] - before < 3000


async def test_folding_the_endings_keeps_their_sum(db):
    await db.execute(
        "INSERT INTO orderloom.endings (at, flow, status, orders) "
        "SELECT now() - n * interval '1 second', 'f', 'COMPLETE', 2 FROM generate_series(1, 1000) n"
    )
    await db.execute(_sql.fold_endings, 5, 10)
    rows, total = await db.fetchrow("SELECT count(*), sum(orders) FROM orderloom.endings")
    assert total == 2000
    assert rows < 120


async def test_locks_are_freed_from_a_process_that_froze_in_mid_statement(flow, add_step, start):
    add_step("a")
    async with start(node_timeout=2) as engine:
        frozen = await engine.db.connect()
        await frozen.execute("BEGIN; SELECT pg_advisory_xact_lock(7)")
        await frozen.prepare("SELECT $1::integer")
        await eventually(lambda: engine.db.fetchval("SELECT pg_try_advisory_xact_lock(7)"))
        await eventually(frozen.is_closed)
