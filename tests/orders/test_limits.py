"""Limits hold across nodes and dispatchers, and waiting for one costs next to nothing."""

import asyncio
import json
import time
from bisect import bisect_left
from itertools import pairwise

import pytest

from orderloom import Reject
from orderloom.cluster.nodes import Node
from orderloom.db.pacing import Sweep
from orderloom.orders.client.submission import Submission
from orderloom.orders.dispatch.dispatcher import _sql
from orderloom.orders.dispatch.usage import list_limits
from orderloom.roles.node import running_node
from tests.orders import busy
from tests.orders.conftest import Details
from tests.support.waiting import eventually


@pytest.fixture
async def runtime(processes, database_url):
    processes.settings.update(app=busy.APP, node_timeout=3)
    async with busy.app.connect(database_url=database_url) as runtime:
        yield runtime


def counts_in_ten_seconds(times):
    """For each window that begins at a start, or just after one."""
    edges = [at + nudge for at in times for nudge in (0, 1e-6) if at + 10 < times[-1]]
    return [bisect_left(times, edge + 10) - bisect_left(times, edge) for edge in edges]


@pytest.mark.slow
async def test_three_processors_start_five_steps_a_second_evenly(processes, runtime):
    await runtime.orders.submit_many(busy.paced, [Submission({})] * 600)
    launched = time.time()
    await asyncio.gather(
        *(processes.serve("dispatcher,processor", node_timeout=30) for _ in range(3))
    )

    def starts():
        return sorted(entry["at"] for entry in busy.read_record(processes.folder, "began"))

    def kept_the_pace():
        # A busy machine can make any step late, so look for a stretch without such a moment.
        times = starts()[-61:]
        assert len(times) == 61
        assert all(45 <= count <= 51 for count in counts_in_ten_seconds(times))
        return all(0.05 < later - earlier < 0.4 for earlier, later in pairwise(times))

    await eventually(kept_the_pace, timeout=100, every=0.2)
    assert all(at >= launched + number * 0.2 - 0.05 for number, at in enumerate(starts()))


@pytest.mark.slow
async def test_no_two_steps_of_a_customer_overlap_also_across_a_killed_node(processes, runtime):
    doomed = await processes.serve("dispatcher,processor")
    first = [await busy.paying.submit({"who": who, "gate": "open"}) for who in "abc"]
    await eventually(lambda: len(busy.read_record(processes.folder)) == 3)
    later = [await busy.paying.submit({"who": who, "seconds": 0.02}) for who in "abc" * 15]
    await asyncio.gather(*(processes.serve("dispatcher,processor") for _ in range(2)))
    doomed.kill()
    killed_at = time.time()
    (processes.folder / "open").touch()

    for order in first + later:
        assert (await runtime.orders.get(order.id, wait=60)).status == "COMPLETE"
    record = busy.read_record(processes.folder)[3:]
    assert min(entry["at"] for entry in record) > killed_at
    for customer, lost in zip("abc", first, strict=True):
        own = [entry for entry in record if entry["who"] == customer]
        assert [entry["moment"] for entry in own] == ["began", "ended"] * 16
        assert [entry["id"] for entry in own[::2]] == [entry["id"] for entry in own[1::2]]
        assert own[0]["id"] == lost.id


async def test_waiting_adds_at_most_three_audit_entries(orderloom_app, flow, add_step, start):
    free = orderloom_app.flow("free", details=Details)
    for each, limit in ((free, None), (flow, orderloom_app.limit("erp", per_second=20))):
        add_step("a", to=each)
        add_step("b", to=each, limit=limit)
    async with start() as engine:
        unlimited = await free.submit({})
        limited = [await flow.submit({}) for _ in range(10)]
        await engine.run_until_idle()
        baseline = len(await engine.audit(unlimited.id))
        for order in limited:
            assert (await engine.app.get(order.id)).status == "COMPLETE"
            assert len(await engine.audit(order.id)) <= baseline + 3


@pytest.mark.slow
async def test_orders_pass_by_priority_then_arrival_as_the_clock_moves(
    orderloom_app, flow, calls, start
):
    @flow.step(limit=orderloom_app.limit("hourly", per_second=1 / 3600))
    async def call(ctx):
        calls.append(ctx.order_id)

    async with start() as engine:
        for order_id, priority in zip("abcde", (0, 0, 0, 1, 0), strict=True):
            await flow.submit({}, id=order_id, priority=priority)
            await engine.run_until_idle()
        assert calls == ["a"]
        assert (await engine.app.get("b")).waiting_for_limit == "hourly"
        await engine.advance(3 * 3600 + 60)
        assert calls == ["a", "d", "b", "c"]

        await engine.app.cancel("e")
        await engine.run_until_idle()
        assert (await engine.app.get("e")).status == "FAILED"


async def test_a_rate_with_a_key_holds_for_each_key_and_for_undos(
    orderloom_app, flow, add_step, calls, start
):
    hourly = orderloom_app.limit("hourly", per_second=1 / 3600, key=lambda ctx: ctx.details.note)
    add_step("call", limit=hourly)

    @flow.step
    async def decline(ctx):
        raise Reject("no")

    async with start() as engine:
        for note in "ab":
            await flow.submit({"note": note})
        await engine.run_until_idle()
        assert calls == ["call"] * 2
        await engine.advance(3601)
        assert calls[2:] == ["undo call"] * 2


async def test_orders_without_a_limit_go_past_those_that_wait(orderloom_app, flow, calls, start):
    erp = orderloom_app.limit("erp", per_second=1e-12)

    @flow.step(limit=erp, when=lambda ctx: ctx.details.amount > 0)
    async def call(ctx):
        calls.append(ctx.order_id)

    async with start(concurrency=2) as engine:
        await engine.runtime.orders.submit_many(flow, [Submission({})] * 20)
        free = await flow.submit({"amount": 0})
        await engine.run_until_idle()
        assert (await engine.app.get(free.id)).status == "COMPLETE"
    assert len(calls) == 1


async def test_a_step_that_overran_keeps_its_permit(orderloom_app, flow, calls, start):
    over = []

    @flow.step(limit=orderloom_app.limit("one", at_once=1), timeout=0.1, retry=busy.ONCE)
    def call(ctx):
        calls.append(ctx.order_id)
        while ctx.order_id == "stuck" and not over:
            time.sleep(0.01)

    async with start() as engine:
        try:
            await engine.app.get((await flow.submit({}, id="stuck")).id, wait=30)
            await flow.submit({}, id="next")
            await engine.run_until_idle()
            assert calls == ["stuck"]
        finally:
            over.append(True)
        await eventually(lambda: "next" in calls)


@pytest.mark.parametrize(("gap", "spare"), [(60.0, None), (None, 1)])
async def test_two_dispatchers_cannot_both_use_the_last_permit(
    orderloom_app, flow, add_step, db, gap, spare
):
    add_step("a")
    node = Node(db, name="node", roles=[], plans=[], capacity=9, timeout=99)
    await node.beat()
    async with orderloom_app.connect(database_url=db.url):
        for order_id in "ab":
            await flow.submit({}, id=order_id)
    await db.execute("UPDATE orderloom.orders SET limit_name = 'erp', limit_key = ''")

    async def assign(order_id, requests):
        return await db.fetchval(_sql.assign, [order_id], [0], [node.id], requests, 0, 0.05, "test")

    assert await assign("a", []) == ["a"]
    refused = await asyncio.gather(*(assign(each, [(each, 0, gap, spare)]) for each in "ab"))
    assert sorted(map(len, refused)) == [0, 1]


@pytest.mark.slow
async def test_operators_see_each_limits_use_and_queue(processes, runtime):
    web = await processes.serve("web,dispatcher", app="tests.support.empty:app")
    await processes.serve("processor")
    for who in "aaab":
        await busy.paying.submit({"who": who, "gate": "never"})

    async def settled():
        payment = (await list_limits(runtime.db, {}))[-1]
        return (payment.in_use, payment.waiting) == (2, 2) and len(
            busy.read_record(processes.folder)
        ) == 2

    await eventually(settled)
    async with web.client() as client:
        _, erp, payment = (await client.get("/api/limits")).json()["items"]
        metrics = (await client.get("/metrics")).text
    assert (erp["per_second"], erp["waiting"], erp["longest_wait_seconds"]) == (5, 0, None)
    assert (payment["at_once"], payment["in_use"], payment["waiting"]) == (1, 2, 2)
    assert payment["longest_wait_seconds"] > 0
    for line in ("limit_in_use", "limit_waiting", "limit_permits_total"):
        assert f'orderloom_{line}{{limit="payment"}} 2.0' in metrics
    assert 'orderloom_backlog_orders{flow="paying"} 0.0' in metrics
    listed = json.loads((await processes.run("limits", "list", "--json")).stdout)
    assert [each["waiting"] for each in listed["items"]] == [0, 0, 2]


async def test_a_limit_that_is_taken_out_of_the_app_holds_nobody(orderloom_app, flow, calls, db):
    flow.step(name="a")(lambda ctx: calls.append(ctx.order_id))
    async with orderloom_app.connect(database_url=db.url) as runtime:
        await flow.submit({}, id="o")
        await db.execute("UPDATE orderloom.orders SET limit_name = 'gone', limit_key = ''")
        async with running_node(runtime, ["dispatcher", "processor"]):
            assert (await orderloom_app.get("o", wait=30)).status == "COMPLETE"


@pytest.mark.slow
async def test_a_rate_that_is_raised_holds_nobody_for_the_old_pause(
    orderloom_app, flow, add_step, db
):
    add_step("a", limit=orderloom_app.limit("erp", per_second=5))
    orderloom_app.limit("fax", per_second=1 / 86400)
    async with orderloom_app.connect(database_url=db.url, node_timeout=4) as runtime:
        await db.execute(
            """INSERT INTO orderloom.limit_clocks
            SELECT name, '', now() + interval '23 hours' FROM unnest('{erp,fax}'::text[]) AS name"""
        )
        closed = "SELECT opens_at FROM orderloom.limit_clocks WHERE name = 'fax'"
        before = await db.fetchval(closed)
        await flow.submit({}, id="o")
        async with running_node(runtime, ["dispatcher", "processor"]):
            assert (await orderloom_app.get("o", wait=30)).status == "COMPLETE"
        assert await db.fetchval(closed) == before


async def test_an_attempt_lost_with_its_node_is_first_in_its_queue_again(
    orderloom_app, flow, add_step, db, monkeypatch
):
    # Only a sweep reads the head of a queue, and none may come by chance.
    monkeypatch.setattr(Sweep, "due_in", property(lambda sweep: 0.05 if sweep._due_at else 0))
    add_step("a")
    doomed, heir = (
        Node(
            db,
            name=name,
            roles=[],
            plans=[flow.plan_id],
            capacity=9,
            timeout=999,
            limits={"one": {"at_once": 1}},
        )
        for name in ("doomed", "heir")
    )
    await doomed.beat()

    def held_by(node):
        return db.fetchval("SELECT id FROM orderloom.orders WHERE processing_node = $1", node.id)

    async with orderloom_app.connect(database_url=db.url) as runtime:
        for order_id in "abc":
            await flow.submit({}, id=order_id)
        await db.execute(
            "UPDATE orderloom.orders SET limit_name = 'one', limit_key = '', fence = 1"
        )
        async with running_node(runtime, ["dispatcher"]):
            assert await eventually(lambda: held_by(doomed)) == "a"
            await db.execute("UPDATE orderloom.orders SET updated_at = now() WHERE id = 'a'")
            await heir.beat()
            await db.execute("UPDATE orderloom.nodes SET timeout = '0' WHERE name = 'doomed'")
            assert await eventually(lambda: held_by(heir)) == "a"


@pytest.mark.slow
async def test_a_rate_is_kept_beside_a_backlog_of_slow_steps(processes, runtime):
    await runtime.orders.submit_many(busy.brisk, [Submission({"who": "brisk"})] * 700)
    await runtime.orders.submit_many(busy.plain, [Submission({"seconds": 1})] * 2500)
    await asyncio.gather(
        *(
            processes.serve("dispatcher,processor", "--concurrency=16", node_timeout=30)
            for _ in "ab"
        )
    )

    def kept_the_rate():
        # A busy machine can make any step late, so look for a stretch without such a moment.
        record = busy.read_record(processes.folder, "began")
        now = max((entry["at"] for entry in record), default=0)
        recent = [entry["who"] for entry in record if entry["at"] > now - 4]
        assert 8.5 * 4 <= recent.count("brisk") <= 42
        assert recent.count("") >= 24 * 4
        return True

    await eventually(kept_the_rate, timeout=60, every=0.5)
