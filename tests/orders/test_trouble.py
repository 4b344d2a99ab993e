"""Services that are away, under default settings."""

import json
from datetime import timedelta

import pytest

from tests.support.waiting import eventually


async def test_a_step_rides_out_ten_minutes_and_says_why_it_is_retrying(flow, add_step, start):
    add_step("charge")
    async with start() as engine:
        engine.fail("charge", ConnectionRefusedError("the gateway is away"))
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        order = await engine.app.get("o")
        assert (order.cause, order.operation) == ("ConnectionRefusedError", "run")
        assert order.waiting_until > await engine.now()
        failed = next(each for each in await engine.audit("o") if each.action == "failed")
        assert failed.traceback.endswith("ConnectionRefusedError: the gateway is away\n")
        await engine.advance(timedelta(minutes=10))
        engine.fail("charge", times=0)
        await engine.advance(31)
        order = await engine.app.get("o")
    assert (order.status, order.cause) == ("COMPLETE", None)
    assert order.steps[0].attempts > 20


async def test_a_step_that_never_works_fails_in_the_end(flow, add_step, calls, start):
    add_step("charge")
    async with start() as engine:
        engine.fail("charge", RuntimeError())
        await flow.submit({}, id="o")
        await engine.advance(timedelta(minutes=16))
        assert ((await engine.app.get("o")).status, calls) == ("FAILED", ["undo charge"])


@pytest.mark.slow
async def test_attempts_without_end_leave_a_bounded_trail(flow, add_step, start):
    add_step("charge")
    async with start() as engine:
        engine.fail("charge")
        engine.fail("charge", RuntimeError("no"), undo=True)
        await flow.submit({}, id="o")
        await engine.advance(60)
        await engine.retry("o")
        lengths = []
        for _ in range(30):
            await engine.advance(31)
            lengths.append(len(await engine.audit("o")))
        trail = await engine.audit("o")
        order = await engine.app.get("o")
    assert max(lengths[-5:]) <= max(lengths[10:15])
    assert "retry_requested" in [each.action for each in trail]
    assert trail[-1].attempt == order.steps[0].undo_attempts


@pytest.mark.parametrize("change", [{"format": 99}, {"from_the_future": 1}])
async def test_a_state_that_is_not_fully_understood_is_never_rewritten(
    flow, add_step, calls, start, change
):
    add_step("confirm", signal="go")
    stored = "SELECT progress FROM orderloom.orders WHERE id = 'o'"
    async with start() as engine:
        await engine.app.get((await flow.submit({}, id="o")).id, wait=30)
        known = await engine.db.fetchval(stored)
        newer = json.dumps(json.loads(known) | change)
        await engine.db.execute("UPDATE orderloom.orders SET progress = $1", newer)
        for order_id in ("o", (await flow.submit({})).id):
            await engine.app.signal(order_id, "go")

        async def attention():
            return (await engine.app.get("o")).attention

        assert "newer Orderloom" in await eventually(attention)
        await eventually(lambda: calls == ["confirm"])
        assert await engine.db.fetchval(stored) == newer

        await engine.db.execute("UPDATE orderloom.orders SET progress = $1 WHERE id = 'o'", known)
        await engine.advance(11)
        order = await engine.app.get("o")
    assert (order.status, order.needs_attention) == ("COMPLETE", False)
