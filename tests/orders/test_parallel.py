import asyncio

import pytest

from orderloom import Misconfigured, Reject, RetryAfter, RetryPolicy
from tests.support.waiting import eventually

QUICK = RetryPolicy(attempts=3, first_delay=0.01)
ONCE = RetryPolicy(attempts=1)


async def test_steps_run_at_once_each_with_its_own_retries_and_result(flow, start):
    together, retried = asyncio.Barrier(3), asyncio.Event()
    with flow.parallel():

        @flow.step
        async def slow(ctx) -> str:
            await together.wait()
            await retried.wait()
            return "slow"

        @flow.step(retry=QUICK)
        async def flaky(ctx) -> int:
            if ctx.attempt == 1:
                await together.wait()
            if ctx.attempt < 3:
                raise RuntimeError
            retried.set()
            return ctx.attempt

        @flow.step(transactional=True)
        async def book(ctx) -> int:
            await together.wait()
            return await ctx.db.fetchval("SELECT 7")

        flow.step(name="skipped", when=lambda ctx: False)(lambda ctx: 1 / 0)

    @flow.step(expose=True)
    async def after(ctx) -> list:
        return [ctx.result(slow), ctx.result(flaky), ctx.result(book)]

    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert order.steps[-1].result == ["slow", 3, 7]
    assert [step.attempts for step in order.steps] == [1, 3, 1, 0, 1]
    assert [step.group for step in order.steps] == [0, 0, 0, 0, None]


@pytest.mark.slow
async def test_no_undo_starts_until_every_sibling_has_stopped(flow, add_step, calls, start):
    go_on = asyncio.Event()
    add_step("before")
    with flow.parallel():
        add_step("quick")

        @flow.step
        async def slow(ctx):
            await go_on.wait()
            calls.append("slow")

        slow.undo(lambda ctx: calls.append("undo slow"))
        add_step("failing")
    add_step("never")

    async def has_failed():
        order = await engine.app.get("o")
        return order.failure and order.steps[1].status == "COMPLETE" and order

    async with start() as engine:
        engine.fail("failing")
        await flow.submit({}, id="o")
        order = await eventually(has_failed)
        assert (order.status, order.current_step) == ("IN_PROGRESS", "slow")
        go_on.set()
        order = await engine.app.get("o", wait=30)
    assert (order.status, order.failure.step) == ("FAILED", "failing")
    undos = ["undo failing", "undo slow", "undo quick", "undo before"]
    assert calls == ["before", "quick", "slow", *undos]


async def test_an_operator_settles_each_held_step_of_a_group(flow, add_step, calls, start):
    with flow.parallel():
        for name in ("fine", "one", "two"):
            add_step(name, retry=ONCE, on_exhausted="hold")
    async with start() as engine:
        for name in ("one", "two"):
            engine.fail(name, RuntimeError())
        await flow.submit({}, id="o")
        settled = set()
        for _ in range(2):
            await engine.run_until_idle()
            settled.add((await engine.app.get("o")).failure.step)
            await engine.resolve("o", "by hand")
        await engine.run_until_idle()
        order = await engine.app.get("o")
    assert (order.status, settled, calls) == ("COMPLETE", {"one", "two"}, ["fine"])


async def test_transactional_siblings_each_take_effect_once(flow, start):
    async def book(ctx):
        await ctx.db.execute("INSERT INTO ledger VALUES ($1)", ctx.idempotency_key)

    with flow.parallel():
        for name in "abc":
            flow.step(name=name, transactional=True)(book)
        flow.step(name="plain")(lambda ctx: None)
    async with start(pool_size=4) as engine:
        await engine.db.execute("CREATE TABLE ledger (entry text)")
        orders = await asyncio.gather(*(flow.submit({}) for _ in range(30)))
        await engine.run_until_idle()
        assert {(await engine.app.get(each.id)).status for each in orders} == {"COMPLETE"}
        counts = await engine.db.fetchrow("SELECT count(*), count(DISTINCT entry) FROM ledger")
    assert tuple(counts) == (90, 90)


async def test_a_step_in_a_group_cannot_amend(flow, start):
    with flow.parallel():
        flow.step(name="edit", retry=ONCE)(lambda ctx: ctx.amend(ctx.details))
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert any("parallel" in (each.message or "") for each in await engine.audit(order.id))


async def test_a_rejection_outweighs_a_siblings_hold(flow, start):
    async def reject(ctx):
        await asyncio.sleep(0.05)
        raise Reject("no")

    with flow.parallel():
        flow.step(name="holds", retry=ONCE, on_exhausted="hold")(lambda ctx: 1 / 0)
        flow.step(reject)
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.status, order.failure.reason) == ("FAILED", "rejected")


@pytest.mark.parametrize("options", [{"signal": "go"}, {"after": 5}, {"at": lambda ctx: None}])
def test_a_step_in_a_group_waits_for_nothing(flow, add_step, options):
    with flow.parallel(), pytest.raises(Misconfigured, match="parallel group"):
        add_step("waits", **options)


async def test_a_resolved_step_does_not_forbid_a_cancel_while_its_sibling_waits(
    flow, add_step, start
):
    with flow.parallel():
        add_step("holds", retry=ONCE, on_exhausted="hold")
        add_step("polls")
    async with start() as engine:
        engine.fail("holds", RuntimeError())
        engine.fail("polls", RetryAfter(3600))
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        await engine.resolve("o", "by hand")
        await engine.run_until_idle()
        await engine.app.cancel("o")
        assert (await engine.app.get("o", wait=30)).status == "FAILED"


@pytest.mark.parametrize(("error", "holds"), [(TimeoutError(), True), (Reject("no"), False)])
async def test_a_siblings_failure_does_not_roll_back_over_a_pivot_that_may_have_happened(
    flow, add_step, calls, start, error, holds
):
    add_step("charge")
    with flow.parallel():
        add_step("screen")
        flow.step(name="ship", pivot=True, retry=RetryPolicy(first_delay=30))(lambda ctx: None)
    async with start() as engine:
        engine.fail("screen")
        engine.fail("ship", error)
        await flow.submit({}, id="o")
        order = await engine.app.get("o", wait=30)
        assert (order.needs_attention, "undo charge" in calls) == (holds, not holds)
        await engine.app.cancel("o")
        assert (await engine.app.get("o", wait=30)).status == "FAILED"
