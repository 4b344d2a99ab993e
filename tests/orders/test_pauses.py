import asyncio
from datetime import timedelta
from time import monotonic

import pytest

from orderloom import Conflict, NotFound, RetryPolicy
from tests.orders.conftest import Details
from tests.support.waiting import eventually


@pytest.mark.slow
@pytest.mark.parametrize("transactional", [False, True])
async def test_a_pause_outlasts_the_retries_and_other_steps_go_on(
    flow, add_step, calls, start, transactional
):
    add_step("reserve", transactional=transactional)
    add_step("charge", retry=RetryPolicy(attempts=2), when=lambda ctx: ctx.details.amount > 0)
    add_step("ship")
    async with start() as engine:
        app = engine.app
        (pause,) = await app.pause_flow("sale", step="charge", actor="ada", reason="gateway down")
        assert (pause.step, pause.paused_by, pause.reason) == ("charge", "ada", "gateway down")
        engine.fail("charge", ConnectionError())
        await flow.submit({}, id="paid")
        await flow.submit({"amount": 0}, id="free")
        await engine.run_until_idle()
        before = await app.get("paid")
        await engine.advance(timedelta(days=3))
        order = await app.get("paid")
        assert order == before, "a paused order was written"
        assert (order.paused, order.operation, order.waiting_for_limit) == (True, "wait", None)
        assert [step.attempts for step in order.steps] == [1, 0, 0]
        assert (await app.get("free")).status == "COMPLETE"
        assert [each.id for each in (await app.list_orders(paused=True)).items] == ["paid"]
        assert await app.list_limits() == []

        engine.fail("charge", times=0)
        assert await app.resume_flow("sale", step="charge") == []
        await engine.run_until_idle()
        order = await app.get("paid")
    assert (order.status, order.paused, order.steps[1].attempts) == ("COMPLETE", False, 1)


@pytest.mark.parametrize("transactional", [False, True])
async def test_an_order_on_a_node_starts_no_step_that_was_paused_meanwhile(
    flow, add_step, calls, start, transactional
):
    @flow.step(transactional=transactional)
    async def first(ctx):
        calls.append("first")
        await engine.app.pause_flow("sale")

    add_step("second")
    async with start() as engine:
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        assert (await engine.app.get("o")).paused
    assert calls == ["first"]


@pytest.mark.slow
async def test_a_cancel_is_accepted_and_the_undo_waits(flow, add_step, calls, start):
    add_step("charge")
    add_step("ship", signal="packed")
    async with start() as engine:
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        await engine.app.pause_flow("sale", step="charge")
        await engine.app.cancel("o")
        await engine.run_until_idle()
        order = await engine.app.get("o")
        assert (order.status, order.paused, calls) == ("ROLLING_BACK", True, ["charge"])
        await engine.app.resume_flow("sale")
        await engine.run_until_idle()
    assert calls == ["charge", "undo charge"]


async def test_siblings_of_a_paused_step_run(orderloom_app, flow, add_step, calls, start):
    with flow.parallel():
        add_step("limited", limit=orderloom_app.limit("erp", at_once=1))
        add_step("paused")
        add_step("plain")
    async with start() as engine:
        await engine.app.pause_flow("sale", step="paused")
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        assert (sorted(calls), (await engine.app.get("o")).paused) == (["limited", "plain"], True)


@pytest.mark.slow
async def test_pausing_everything_stops_schedules_and_reactions_too(
    orderloom_app, flow, add_step, calls, start
):
    add_step("charge")
    orderloom_app.schedule(flow, cron="0 0 * * *", name="daily")(lambda tick: {"k": Details()})

    @orderloom_app.on(flow.Details)
    async def note(event):
        calls.append("reaction")

    async with start() as engine:
        await engine.app.pause_flow("*")
        await flow.submit({})
        await engine.advance(timedelta(days=1))
        assert (calls, len((await engine.app.list_orders()).items)) == ([], 1)
        assert [each.flow for each in await engine.app.resume_flow("sale")] == ["*"]
        await engine.app.resume_flow("*")
        await engine.run_until_idle()
    assert sorted(calls) == ["charge", "charge", "reaction", "reaction"]


async def test_a_mistyped_name_pauses_nothing(flow, add_step, start):
    add_step("charge")
    async with start() as engine, engine.client() as client:
        with pytest.raises(NotFound, match="charge"):
            await engine.app.pause_flow("sale", step="chrage")
        assert (await client.post("/api/flows/sail/pause")).status_code == 404
        assert (await client.post("/api/flows/sale/pause")).json()["items"][0]["step"] is None
        with pytest.raises(Conflict, match="whole flow"):
            await engine.app.resume_flow("sale", step="charge")
        assert (await client.post("/api/flows/sale/resume")).json()["items"] == []


@pytest.mark.slow
async def test_under_traffic_nothing_starts_a_second_after_the_pause(flow, add_step, calls, start):
    starts = []
    add_step("reserve")

    @flow.step
    async def charge(ctx):
        starts.append(monotonic())

    async def traffic():
        while True:
            await asyncio.gather(*(flow.submit({}) for _ in range(5)), asyncio.sleep(0.03))

    async with start() as engine:
        sending = asyncio.create_task(traffic())
        await eventually(lambda: len(starts) > 50)
        await engine.app.pause_flow("sale", step="charge")
        paused_at, reserved = monotonic(), len(calls)
        await asyncio.sleep(2)
        sending.cancel()
        await engine.run_until_idle()
        assert max(starts) < paused_at + 1 and len(calls) > reserved
        await engine.app.resume_flow("sale")
        await engine.run_until_idle()
    assert len(starts) == len(calls)


@pytest.mark.slow
async def test_a_pause_holds_within_a_shared_transaction(flow, add_step, calls, start):
    with flow.one_transaction():
        add_step("reserve", transactional=True)
        add_step("book", transactional=True)
    async with start() as engine:
        await engine.app.pause_flow("sale", step="book")
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        assert calls == ["reserve"]
        await engine.app.resume_flow("sale")
        await engine.run_until_idle()
        assert [step.passed for step in (await engine.app.list_steps("sale")).items] == [1, 1]
    assert calls == ["reserve", "book"]
