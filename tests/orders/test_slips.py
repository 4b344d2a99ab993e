"""Slips in a flow's code that must not end in an effect which nobody undoes."""

import asyncio
from contextlib import contextmanager
from functools import partial

import asyncpg
import pytest

from orderloom import App, Context, Misconfigured, RetryPolicy
from orderloom.testing import harness
from tests.orders.conftest import Details

ONCE = RetryPolicy(attempts=1)


async def messages(engine, order):
    return " ".join(each.message or "" for each in await engine.audit(order.id))


async def test_a_when_that_is_added_later_never_skips_a_step_that_has_started(
    flow, add_step, calls, start
):
    add_step("charge", retry=RetryPolicy(attempts=2, first_delay=60))
    async with start() as engine:
        engine.fail("charge", TimeoutError())
        await flow.submit({}, id="o")
        await engine.run_until_idle()
        charge = flow.steps[0]
        flow.remove(charge)
        flow.step(when=lambda ctx: False)(charge)
        await engine.advance(61)
        order = await engine.app.get("o")
    assert (order.status, order.steps[0].skipped, calls) == ("FAILED", False, ["undo charge"])


def test_a_reused_step_keeps_the_options_that_are_not_given_anew(orderloom_app, flow, add_step):
    add_step("confirm", signal="paid", signal_timeout=60, timeout=5, pivot=True, retry=ONCE)
    second = orderloom_app.flow("sale", details=Details, version=2)
    step = second.step(timeout=10)(flow.steps[0])
    assert step.rules == flow.steps[0].rules
    assert (step.forward.timeout, flow.steps[0].forward.timeout) == (10, 5)


async def test_the_next_version_is_a_copy_that_can_be_changed(flow, add_step, calls, start):
    with flow.parallel():
        add_step("screen")
        add_step("reserve")
    add_step("confirm", signal=flow.signal("paid", int))
    add_step("fax")
    before = flow.plan_id, flow.plan
    second = flow.next_version()
    add_step("wrap", to=second, before=flow.steps[2])
    add_step("greet", to=second, before="reserve")
    second.remove(flow.steps[3])
    assert (flow.plan_id, flow.plan) == before
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.flow_version, order.waiting_for, second.signals["paid"].model) == (2, "paid", int)
    assert [(step.name, step.group) for step in order.steps] == [
        ("greet", None),
        ("screen", 1),
        ("reserve", 1),
        ("wrap", None),
        ("confirm", None),
    ]


async def test_an_undo_waits_for_the_tasks_of_a_failed_attempt(flow, calls, start):
    async def fail():
        raise RuntimeError("boom")

    async def land_late():
        await asyncio.sleep(0.2)
        await asyncio.create_task(asyncio.sleep(0.1))
        calls.append("landed")

    @flow.step(retry=RetryPolicy(attempts=2, first_delay=0))
    async def both(ctx):
        calls.append("began")
        await asyncio.gather(fail(), land_late())

    both.undo(lambda ctx: calls.append("undo"))
    async with start() as engine:
        await engine.app.get((await flow.submit({})).id, wait=30)
    assert calls == ["began", "landed", "began", "landed", "undo"]


async def test_a_task_that_runs_for_ever_is_waited_for_until_the_timeout_and_left_alone(
    flow, start
):
    tasks = []

    @flow.step(retry=ONCE, timeout=0.3)
    async def connect(ctx):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        raise ConnectionError("refused")

    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert order.failure.reason == "error"
        assert "refused" in await messages(engine, order)
        assert tasks[0].cancel()


def generator(ctx):
    yield


async def async_generator(ctx):
    yield


async def refund():
    pass


@pytest.mark.parametrize("function", [generator, async_generator, partial(generator)])
def test_a_generator_is_refused_wherever_code_is_given(flow, function):
    step = flow.step(name="fine")(lambda ctx: None)
    for give in (
        step.undo,
        flow.step(name="other"),
        lambda function: flow.step(name="other", when=function)(print),
    ):
        with pytest.raises(Misconfigured, match="generator"):
            give(function)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    "undo",
    [
        lambda ctx: generator(ctx),
        lambda ctx: async_generator(ctx),
        lambda ctx: (print(each) for each in "ab"),
        lambda ctx: [refund() for _ in "ab"],
        lambda ctx: {each: refund() for each in "ab"},
        lambda ctx: [None, refund()],
        lambda ctx: refund,
        contextmanager(generator),
    ],
)
async def test_an_undo_whose_code_did_not_run_is_not_done(flow, start, undo):
    flow.step(name="charge")(print).undo(undo)
    async with start() as engine:
        engine.fail("charge")
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert "never ran" in await messages(engine, order)
    assert (order.status, order.needs_attention) == ("ROLLING_BACK", True)


async def test_a_coroutine_that_a_step_returns_is_run(flow, calls, start):
    async def charge():
        calls.append("charged")

    @flow.step
    async def forgetful(ctx):
        return charge()

    async with start() as engine:
        await engine.app.get((await flow.submit({})).id, wait=30)
    assert calls == ["charged"]


async def test_a_partial_or_an_object_can_be_a_step(flow, start):
    async def scale(factor, ctx) -> "Details":
        return Details(amount=factor)

    class Gateway:
        async def __call__(self, ctx) -> int:
            return ctx.results["scale"].amount + await ctx.db.fetchval("SELECT 1")

    flow.step(partial(scale, 3))
    with pytest.raises(Misconfigured, match="name="):
        flow.step(Gateway())
    flow.step(name="charge", transactional=True, expose=True)(Gateway())
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert [(step.name, step.result) for step in order.steps] == [("scale", None), ("charge", 4)]


async def collide(ctx):
    await ctx.db.execute("DO $$ BEGIN RAISE serialization_failure USING MESSAGE = 'again'; END $$")


async def hang_up(ctx):
    await ctx.db.execute("SELECT pg_terminate_backend(pg_backend_pid())")


@pytest.mark.slow
@pytest.mark.parametrize(("slip", "text"), [(collide, "again"), (hang_up, "connection")])
async def test_a_transaction_that_the_database_always_undoes_is_bounded_and_visible(
    flow, calls, start, monkeypatch, slip, text
):
    monkeypatch.setattr("orderloom.orders.machine.absorb.EXCUSES", RetryPolicy(10, 0.001, 0.001))

    @flow.step(transactional=True, retry=ONCE)
    async def book(ctx):
        calls.append("run")
        await slip(ctx)

    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=60)
        assert text in await messages(engine, order)
        assert "lost" not in [each.action for each in await engine.audit(order.id)]
    assert (order.status, len(calls)) == ("FAILED", 11)


async def test_closing_the_connection_is_the_steps_own_failure(flow, start):
    @flow.step(transactional=True, retry=ONCE)
    async def book(ctx):
        assert isinstance(ctx.db, asyncpg.Connection)
        await ctx.db.close()

    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert "must not close" in await messages(engine, order)
    assert (order.status, order.steps[0].attempts) == ("FAILED", 1)


async def test_what_a_step_leaves_on_its_connection_reaches_no_other(flow, calls, start):
    @flow.step(transactional=True)
    async def codec(ctx):
        await ctx.db.set_type_codec("json", encoder=str, decoder=len, schema="pg_catalog")

    @flow.step(transactional=True)
    async def session(ctx):
        calls.append(await ctx.db.fetchval("SELECT '[]'::json"))
        await ctx.db.execute("CREATE TEMP TABLE scratch (); SELECT pg_advisory_lock(7)")

    @flow.step(transactional=True)
    async def look(ctx):
        calls.append(await ctx.db.fetchval("SELECT to_regclass('scratch')"))
        locks = "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND objid = 7"
        calls.append(await ctx.db.fetchval(locks))

    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
    assert (order.status, calls) == ("COMPLETE", ["[]", None, 0])


async def test_the_harness_replaces_a_step_and_the_dependencies(postgres):
    app = App(lifespan=lambda: 1 / 0)
    flow = app.flow("sale", details=Details)

    @flow.step
    async def charge(ctx: Context[Details, str]) -> int:
        raise AssertionError("the real call went out")

    flow.step(name="tell", expose=True)(lambda ctx: f"{ctx.deps} {ctx.result(charge)}")
    async with harness(app, server_url=postgres, deps="fake") as engine:
        seen = engine.stub(charge, returns=5)
        order = await app.get((await flow.submit({})).id, wait=30)
    assert (order.steps[1].result, [ctx.order_id for ctx in seen]) == ("fake 5", [order.id])


def test_a_copied_step_gets_an_undo_that_is_declared_later_unless_it_has_its_own(flow):
    charge = flow.step(name="charge")(lambda ctx: None)
    second = flow.next_version()
    third = second.next_version()
    third.steps[0].undo(repr)
    charge.undo(print)
    assert [each.steps[0].backward.function for each in (second, third)] == [print, repr]
    assert second.plan[0].undo_retry


def test_a_function_that_nobody_would_await_is_refused(orderloom_app, flow, add_step):
    async def answer(ctx):
        pass

    for define in (
        partial(flow.signal, "paid", int, key=answer),
        partial(orderloom_app.limit, "erp", at_once=1, key=answer),
        partial(orderloom_app.flow, "other", details=Details, fair_by=answer),
        partial(add_step, "pick", at=answer),
    ):
        with pytest.raises(Misconfigured, match="plain `def`"):
            define()
