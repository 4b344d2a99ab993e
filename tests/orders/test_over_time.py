"""Lateness, polls, the funnel, several signals, and children in turn."""

import asyncio
from collections import Counter
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import One, OrderProgress, Reject, RetryAfter
from orderloom.orders.dispatch import upkeep
from tests.orders.conftest import Details
from tests.support.waiting import eventually

HOUR = timedelta(hours=1)


class Seen(BaseModel):
    status: str
    late: bool


def watch(app, flow):
    @app.view()
    def seen(progress: Annotated[OrderProgress, One(flow.Progress)]) -> Seen:
        return Seen(status=progress.status, late=progress.late)


async def lateness(app, order_id):
    """As the document, the filter and a view have it."""
    order = await app.get(order_id)
    listed = [each.id for each in (await app.list_orders(late=True)).items]
    (row,) = (await app.rows("seen", read_token=order.read_token)).items
    assert order.late == (order_id in listed) == row["late"]
    return order.late


@pytest.mark.slow
async def test_an_order_is_late_at_a_step_until_it_goes_on(orderloom_app, flow, add_step, start):
    add_step("confirm", signal="paid")
    add_step("pack", signal="packed", late_after=4 * HOUR)
    add_step("ship", signal="shipped")
    watch(orderloom_app, flow)
    async with start() as engine, engine.client() as client:
        await flow.submit({}, id="o")
        await engine.advance(5 * HOUR)
        await engine.app.signal("o", "paid")
        await engine.advance(3.9 * HOUR)
        assert not await lateness(engine.app, "o")
        await engine.advance(0.2 * HOUR)
        assert await lateness(engine.app, "o")
        assert 'orderloom_orders_late{flow="sale"} 1.0' in (await client.get("/metrics")).text
        await engine.app.signal("o", "packed")
        await engine.run_until_idle()
        assert not await lateness(engine.app, "o")


@pytest.mark.slow
async def test_a_flows_lateness_counts_from_submission(orderloom_app, add_step, start):
    add_step("unused")
    flow = orderloom_app.flow("slow", details=Details, late_after=HOUR)
    add_step("pack", to=flow, signal="packed")
    add_step("ship", to=flow, signal="shipped")
    watch(orderloom_app, flow)
    async with start() as engine:
        await flow.submit({}, id="o", start_at=await engine.now() + 2 * HOUR)
        await engine.advance(1.1 * HOUR)
        assert await lateness(engine.app, "o")
        await engine.app.signal("o", "packed")
        await engine.advance(HOUR)
        assert await lateness(engine.app, "o")
        await engine.app.signal("o", "shipped")
        await engine.run_until_idle()
        assert not await lateness(engine.app, "o")


@pytest.mark.slow
async def test_becoming_late_does_not_disturb_a_running_step(orderloom_app, flow, calls, start):
    may_end = asyncio.Event()

    @flow.step(late_after=0.1)
    async def slow(ctx):
        calls.append("slow")
        await may_end.wait()

    async def is_late():
        return (await engine.app.get("o")).late

    watch(orderloom_app, flow)
    async with start() as engine:
        await flow.submit({}, id="o")
        await eventually(is_late)
        may_end.set()
        await engine.run_until_idle()
        assert not await lateness(engine.app, "o")
        assert (await engine.app.get("o")).status == "COMPLETE"
    assert calls == ["slow"]


@pytest.mark.parametrize("limited", [False, True])
async def test_a_poll_is_told_once_and_can_give_up(orderloom_app, flow, add_step, start, limited):
    add_step("ship", after=HOUR)
    reached = []

    @flow.step(limit=orderloom_app.limit("carrier", at_once=1) if limited else None)
    async def track(ctx):
        reached.append(ctx.reached_at)
        if ctx.now - ctx.reached_at > 7.5 * HOUR:
            raise Reject("lost")
        raise RetryAfter(HOUR)

    async def told():
        return await engine.audit("o"), (await engine.runtime.log.bounds()).end

    watch(orderloom_app, flow)
    async with start() as engine:
        await flow.submit({}, id="o")
        await engine.advance(1.5 * HOUR)
        first = await told()
        await engine.advance(5 * HOUR)
        assert (len(reached), await told()) == (6, first)
        assert not await lateness(engine.app, "o"), "its read token must be one that views reach"
        await engine.advance(5 * HOUR)
        order = await engine.app.get("o")
        assert (await engine.app.rows("seen")).items[0]["status"] == order.status == "FAILED"
    assert len(reached) == 9 and len(set(reached)) == 1
    assert abs(reached[0] - order.created_at - HOUR) < timedelta(minutes=1)


@pytest.mark.slow
async def test_the_funnel_equals_a_count_from_the_audit_trails(flow, add_step, start):
    add_step("screen", when=lambda ctx: ctx.details.amount % 3 == 0)
    with flow.parallel():
        add_step("reserve")

        @flow.step
        async def charge(ctx):
            if ctx.details.amount % 4 == 0:
                raise Reject("declined")

    add_step("pack", signal="packed")
    async with start() as engine, engine.client() as client:
        for amount in range(12):
            await flow.submit({"amount": amount}, id=f"o{amount}")
        for hours, ids in [(1, ["o1", "o2", "o3"]), (4, ["o5"])]:
            await engine.db.execute(upkeep._sql.fold_exits)
            await engine.advance(hours * HOUR)
            for id in ids:
                await engine.app.signal(id, "packed")
        await engine.run_until_idle()
        counted = Counter()
        for amount in range(12):
            for entry in await engine.audit(f"o{amount}"):
                if entry.step and (entry.status == "COMPLETE" or entry.action == "failed"):
                    counted[entry.step, entry.action] += 1
        steps = (await client.get("/api/flows/sale/steps")).json()["items"]
        ways = {"passed": "completed", "skipped": "skipped", "failed": "failed"}
        assert counted == +Counter({(s["name"], ways[way]): s[way] for s in steps for way in ways})
        assert (counted["screen", "skipped"], counted["charge", "failed"]) == (8, 3)
        assert [step["orders"] for step in steps] == [0, 0, 0, 5]
        assert steps[-1]["median_seconds"] == pytest.approx(3600, rel=0.03)
        assert steps[-1]["p95_seconds"] == pytest.approx(5 * 3600, rel=0.03)

        await engine.advance(22 * HOUR)
        assert [step.passed for step in (await engine.app.list_steps("sale")).items] == [0, 0, 0, 1]


async def test_a_step_takes_whichever_of_its_signals_comes_first(flow, calls, start):
    accepted = flow.signal("accepted", dict, key=lambda ctx: ctx.order_id)
    declined = flow.signal("declined", str, key=lambda ctx: ctx.order_id)

    @flow.step(signal=(accepted, declined))
    async def answer(ctx):
        calls.append(ctx.signal_name)
        if ctx.signal_name == "declined":
            raise Reject(ctx.received(declined))

    async with start() as engine:
        await declined.send("too early", key="early")
        for id in ("yes", "no", "early"):
            await flow.submit({}, id=id)
        await engine.run_until_idle()
        order = await engine.app.get("yes")
        assert order.waiting_for == "accepted or declined"
        assert order.steps[0].signals == ["accepted", "declined"]
        await accepted.send({}, order_id="yes")
        await declined.send("sold out", key="no")
        await engine.run_until_idle()
        failures = [(await engine.app.get(id)).failure for id in ("yes", "no", "early")]
    assert [each and each.message for each in failures] == [None, "sold out", "too early"]
    assert sorted(calls) == ["accepted", "declined", "declined"]


@pytest.fixture
def offers(orderloom_app, flow, calls):
    """The order's note names its sellers, each by one letter."""
    offer = orderloom_app.flow("offer", details=Details)

    @offer.step(signal=("yes", "no"))
    async def answer(ctx):
        if ctx.signal_name == "no":
            raise Reject("declined")

    @flow.children(offer, until="complete")
    def find_seller(ctx):
        return {seller: Details() for seller in ctx.details.note}

    @flow.step
    async def ship(ctx):
        calls.append({key: child.status for key, child in ctx.result(find_seller).items()})


@pytest.mark.parametrize(
    ("sellers", "answers", "reason"),
    [
        ("cba", ["no", "yes"], None),
        ("cb", ["no", "no"], "error"),
        ("", [], "error"),
        ("cba", ["no", "cancel"], "cancelled"),
    ],
)
async def test_children_take_turns(flow, offers, calls, start, sellers, answers, reason):
    async with start() as engine:
        app = engine.app
        await flow.submit({"note": sellers}, id="o")
        for seller, answer in zip(sellers, answers, strict=False):
            await engine.run_until_idle()
            (child,) = (await app.list_orders(parent="o", ended=False)).items
            assert child.parent_key == seller
            await (app.cancel("o") if answer == "cancel" else app.signal(child.id, answer))
        await engine.run_until_idle()
        failure = (await app.get("o")).failure
        assert (failure and failure.reason) == reason
        assert len((await app.list_orders(parent="o", ended=True)).items) == len(answers)
        assert len((await app.list_orders(parent="o")).items) == len(answers)
        assert not await engine.db.fetch("TABLE orderloom.pending_children")
    assert calls == ([] if reason else [{"c": "FAILED", "b": "COMPLETE"}])


@pytest.mark.slow
async def test_advancing_fires_a_timer_below_nested_children_and_endless_polls(
    orderloom_app, flow, add_step, calls, start, monkeypatch
):
    monkeypatch.setattr("orderloom.testing.MOST_STOPS", 10)
    middle, leaf, poller = (orderloom_app.flow(name, details=Details) for name in "abc")
    flow.children(middle, name="parts")(lambda ctx: {"one": Details()})
    middle.children(leaf, name="pieces")(lambda ctx: {"one": Details()})
    add_step("wait", to=leaf, after=timedelta(days=7))
    add_step("review", after=timedelta(days=7))

    @poller.step
    async def poll(ctx):
        raise RetryAfter(HOUR)

    async with start() as engine:
        for turn in range(1, 9):
            await (poller if turn == 7 else flow).submit({})
            await engine.advance(timedelta(days=15))
            assert calls.count("review") == turn - (turn >= 7)


@pytest.mark.slow
async def test_the_dispatchers_tidying_counts_the_exits(flow, add_step, start):
    add_step("charge")
    async with start() as engine:
        await flow.submit({})
        await engine.run_until_idle()
        tidying = upkeep.Upkeep(engine.db, engine.runtime.wakeups, "test", engine.runtime.settings)
        tidying._folded_at -= 60
        await tidying._tidy_and_rest()
        assert await engine.db.fetchval("SELECT sum(orders) FROM orderloom.step_counts") == 1


async def test_orders_that_skip_a_step_are_not_in_its_times(flow, add_step, start):
    add_step("review", when=lambda ctx: ctx.details.amount == 0, signal="seen")
    async with start() as engine:
        for amount in range(3):
            await flow.submit({"amount": amount}, id=str(amount))
        await engine.run_until_idle()
        await engine.advance(HOUR)
        await engine.app.signal("0", "seen")
        await engine.run_until_idle()
        [step] = (await engine.app.list_steps("sale")).items
    assert (step.skipped, step.median_seconds) == (2, pytest.approx(3600, rel=0.03))
