import asyncio
import json
import threading
from contextlib import asynccontextmanager
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from orderloom import App, Misconfigured, Reject, RetryAfter, RetryPolicy
from orderloom.roles.node import running_node
from orderloom.testing import harness
from tests.orders.conftest import Details
from tests.support.waiting import eventually

QUICK = RetryPolicy(attempts=3, first_delay=0)
ONCE = RetryPolicy(attempts=1)


class Charge(BaseModel):
    amount: Decimal
    day: date


async def finish(engine, flow, **details):
    order = await flow.submit(details)
    await engine.run_until_idle()
    return await engine.app.get(order.id)


async def test_steps_run_in_order_and_the_node_is_cleared(flow, add_step, calls, start):
    for name in "abc":
        add_step(name)
    async with start() as engine:
        order = await finish(engine, flow)
        node = await engine.db.fetchval("SELECT processing_node FROM orderloom.orders")
        audit = await engine.audit(order.id)
    assert calls == ["a", "b", "c"]
    assert (order.status, order.current_step, order.operation) == ("COMPLETE", None, None)
    assert [(step.status, step.attempts) for step in order.steps] == [("COMPLETE", 1)] * 3
    assert node is None
    assert [entry.action for entry in audit[:2]] == ["created", "dispatched"]
    assert {entry.node for entry in audit[1:]} == {audit[1].node} != {None}


async def test_a_rejection_undoes_the_failing_step_and_the_rest_in_reverse(
    flow, add_step, calls, start
):
    for name in "abcd":
        add_step(name)
    async with start() as engine:
        engine.fail("c", Reject("card declined"))
        order = await finish(engine, flow)
    assert calls == ["a", "b", "undo c", "undo b", "undo a"]
    assert [step.status for step in order.steps] == [*["ROLLBACKED"] * 3, "SCHEDULED"]
    assert order.model_dump()["failure"] == {
        "step": "c",
        "reason": "rejected",
        "message": "card declined",
    }


async def test_every_version_of_an_order_has_its_event(orderloom_app, flow, add_step, database_url):
    add_step("a")

    @flow.step
    async def b(ctx):
        raise Reject("no")

    app = orderloom_app
    async with (
        app.connect(database_url=database_url) as runtime,
        running_node(runtime, ["dispatcher", "processor"]),
    ):
        order = await app.get((await flow.submit({"note": "once"})).id, wait=30)
        events = await runtime.db.fetch("SELECT * FROM orderloom.outbox ORDER BY id")
    assert [event["event_type"] for event in events].count("sale.Details.v1") == 1
    assert sum("once" in event["payload"] for event in events) == 1
    assert [event["entity_version"] for event in events[1:]] == list(range(1, order.version + 1))
    statuses = [json.loads(event["payload"])["status"] for event in events[1:]]
    assert statuses == ["SCHEDULED", "IN_PROGRESS", "IN_PROGRESS", "ROLLING_BACK", "FAILED"]


async def test_retries_keep_their_key_and_an_error_stays_in_the_audit_trail(flow, start):
    seen = []

    @flow.step(retry=QUICK)
    def charge(ctx):
        seen.append((ctx.attempt, ctx.idempotency_key, threading.current_thread().name))
        raise RuntimeError("secret cause")

    @charge.undo
    def refund(ctx):
        seen.append((ctx.attempt, ctx.idempotency_key, ctx.run_key, ctx.failure.reason))

    async with start() as engine:
        order = await finish(engine, flow)
        audit = await engine.audit(order.id)
        await finish(engine, flow)
    key = seen[0][1]
    assert [each[:2] for each in seen[:3]] == [(1, key), (2, key), (3, key)]
    assert seen[0][2] != "MainThread"
    assert seen[3][1] != key
    assert (seen[3][0], *seen[3][2:]) == (1, key, "error")
    assert seen[4][1] != key
    assert "secret" not in order.model_dump_json()
    assert [entry.message for entry in audit if entry.message] == ["RuntimeError: secret cause"] * 3


async def test_backoff_and_retry_after_wait_without_a_node(flow, start):
    attempts = []

    @flow.step(retry=RetryPolicy(attempts=2, first_delay=100, max_delay=100))
    async def call(ctx):
        attempts.append(ctx.attempt)
        if len(attempts) <= 2:
            raise RetryAfter(1000)
        if len(attempts) == 3:
            raise RuntimeError

    async with start() as engine:
        order = await finish(engine, flow)
        assert await engine.db.fetchval("SELECT processing_node FROM orderloom.orders") is None
        for seconds, expected in [(900, [1]), (100, [1, 1]), (1000, [1, 1, 1]), (40, [1, 1, 1])]:
            await engine.advance(seconds)
            assert attempts == expected
        await engine.advance(60)
        assert attempts == [1, 1, 1, 2]
        assert (await engine.app.get(order.id)).status == "COMPLETE"


async def test_results_pass_through_json_and_their_annotation(flow, start):
    seen = {}

    @flow.step(expose=True)
    async def charge(ctx) -> Charge:
        ctx.details.amount = 99
        return {"amount": "1.10", "day": "2020-01-02"}

    @flow.step
    async def untyped(ctx):
        return (1, date(2020, 1, 2))

    @flow.step
    async def nothing(ctx) -> None:
        pass

    @flow.step
    async def last(ctx):
        seen.update(ctx.results, amount=ctx.details.amount)

    async with start() as engine:
        order = await finish(engine, flow)
    assert seen == {
        "charge": Charge(amount=Decimal("1.10"), day=date(2020, 1, 2)),
        "untyped": [1, "2020-01-02"],
        "nothing": None,
        "amount": 1,
    }
    exposed = [step.result for step in order.steps]
    assert exposed == [{"amount": "1.10", "day": "2020-01-02"}, None, None, None]


async def test_a_timeout_cancels_the_step_and_undoes_it(flow, calls, start):
    @flow.step(timeout=0.1, retry=ONCE)
    async def slow(ctx):
        try:
            await asyncio.sleep(1000)
        finally:
            calls.append("stopped")

    slow.undo(lambda ctx: calls.append("undo"))
    async with start() as engine:
        order = await finish(engine, flow)
    assert (order.status, order.failure.reason, calls) == ("FAILED", "timeout", ["stopped", "undo"])


@pytest.mark.slow
@pytest.mark.parametrize("plain", [True, False], ids=["plain def", "to_thread"])
async def test_a_thread_past_its_timeout_keeps_its_order_but_not_its_slot(
    flow, calls, start, plain
):
    let_go = threading.Event()

    def block(ctx):
        if ctx.details.note:
            let_go.wait(60)
            calls.append("landed")

    async def through_asyncio(ctx):
        await asyncio.to_thread(block, ctx)

    slow = flow.step(timeout=0.5, retry=ONCE)(block if plain else through_asyncio)
    slow.undo(lambda ctx: calls.append("undo"))
    async with start(concurrency=2) as engine:
        order = await finish(engine, flow, note="hang")
        assert (order.status, order.needs_attention, calls) == ("IN_PROGRESS", True, [])
        assert (await finish(engine, flow)).status == "COMPLETE"
        let_go.set()

        async def failed():
            return (await engine.app.get(order.id)).status == "FAILED"

        await eventually(failed)
    assert calls == ["landed", "undo"]


async def test_fifty_orders_run_at_once_and_no_more(flow, start):
    running, most, all_in = set(), [], threading.Event()

    @flow.step
    def work(ctx):
        running.add(ctx.order_id)
        most.append(len(running))
        if len(running) == 50:
            all_in.set()
        assert all_in.wait(30)
        running.discard(ctx.order_id)

    async with start() as engine:
        await asyncio.gather(*(flow.submit({}) for _ in range(120)))
        await engine.run_until_idle()
    assert (max(most), len(most)) == (50, 120)


async def test_a_false_condition_skips_the_wait_the_run_and_the_undo(flow, add_step, calls, start):
    add_step("a")
    add_step("approve", signal="approved", when=lambda ctx: ctx.details.amount > 100)
    add_step("c")
    async with start() as engine:
        engine.fail("c")
        small = await finish(engine, flow)
        assert calls == ["a", "undo c", "undo a"]
        large = await finish(engine, flow, amount=101)
    assert (small.status, small.steps[1].status, small.steps[1].skipped) == (
        "FAILED",
        "COMPLETE",
        True,
    )
    assert (large.operation, large.waiting_for) == ("wait", "approved")


async def test_a_condition_that_raises_fails_the_order_before_the_step_starts(
    flow, add_step, calls, start
):
    add_step("a")
    add_step("b", when=lambda ctx: 1 / 0, retry=QUICK)
    async with start() as engine:
        order = await finish(engine, flow)
    assert (order.status, order.steps[1].status, calls) == ("FAILED", "SCHEDULED", ["a", "undo a"])


async def test_steps_get_what_the_lifespan_yields(postgres):
    story = []

    @asynccontextmanager
    async def lifespan(app):
        yield "gateway"
        story.append("closed")

    app = App(lifespan=lifespan)
    flow = app.flow("sale", details=Details)
    flow.step(name="use")(lambda ctx: story.append(ctx.deps))
    async with harness(app, server_url=postgres) as engine:
        await finish(engine, flow)
    assert story == ["gateway", "closed"]


async def test_new_orders_take_the_highest_version(orderloom_app, flow, add_step, calls, start):
    add_step("old")
    newer = orderloom_app.flow("sale", details=Details, version=2)
    newer.step(flow.steps[0])
    add_step("new", to=newer)
    async with start() as engine:
        engine.fail("new")
        assert (await finish(engine, flow)).flow_version == 2
    assert calls == ["old", "undo new", "undo old"]


def test_mistakes_in_a_flow_are_named(flow, add_step):
    add_step("a")
    with pytest.raises(Misconfigured, match="already has a step named a"):
        add_step("a")
    with pytest.raises(Misconfigured, match="must be `async def`"):
        flow.step(name="b", transactional=True)(lambda ctx: None)
    for wrong in ("60", float("inf"), -1):
        with pytest.raises(Misconfigured, match="number of seconds"):
            add_step("c", signal="s", signal_timeout=wrong)
    with pytest.raises(Misconfigured, match="must be a RetryPolicy"):
        add_step("c", retry=5)
    with pytest.raises(Misconfigured, match="no signal"):
        add_step("c", signal_timeout=1)

    @flow.step
    async def odd(ctx) -> threading.Thread: ...

    with pytest.raises(Misconfigured, match="cannot be stored as JSON"):
        flow.check()


async def test_a_rejection_inside_a_task_group_is_a_rejection(flow, start):
    async def reject():
        raise Reject("no")

    @flow.step
    async def fan_out(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(reject())

    async with start() as engine:
        order = await finish(engine, flow)
    assert (order.failure.message, order.steps[0].attempts) == ("no", 1)


async def test_a_fault_of_the_engine_asks_for_attention_and_backs_off(
    flow, add_step, start, monkeypatch
):
    add_step("a")
    async with start() as engine:
        with monkeypatch.context() as patch:
            patch.setattr("orderloom.orders.execution.attempts.context_for", lambda *_: 1 / 0)
            order = await finish(engine, flow)
        assert "error of its own" in order.attention
        await engine.advance(10)
        assert (await engine.app.get(order.id)).status == "COMPLETE"
