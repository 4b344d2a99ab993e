import asyncio

import pytest
from pydantic import BaseModel

from orderloom import Conflict, KeepWaiting, Reject
from orderloom.orders.execution import returns
from tests.support.waiting import eventually


class Parcel(BaseModel):
    fate: str


@pytest.fixture
def shipment(orderloom_app, calls):
    """A parcel is shipped, is lost, or waits for the signal `go`."""
    shipment = orderloom_app.flow("shipment", details=Parcel)

    @shipment.step(signal="go", when=lambda ctx: ctx.details.fate == "waits")
    async def pack(ctx):
        pass

    @shipment.step(signal="send")
    async def send(ctx):
        if ctx.details.fate == "lost":
            raise Reject("lost")

    return shipment


@pytest.fixture
def parcels(flow, shipment, add_step, calls):
    """Add a step that starts a child for each word of the order's note."""

    def add(*, undo=True, **options):
        add_step("charge")

        @flow.children(shipment, expose=True, **options)
        def parcels(ctx):
            return {f"{n}": Parcel(fate=fate) for n, fate in enumerate(ctx.details.note.split())}

        if undo:
            parcels.undo(lambda ctx: calls.append([c.status for c in ctx.result(parcels).values()]))
        add_step("thank")

    return add


async def begin(engine, flow, note):
    """Returns the ids of the children, which are all waiting."""
    await flow.submit({"note": note}, id="o", priority=3)
    await engine.run_until_idle()
    return [child["id"] for child in (await engine.app.get("o")).steps[1].result.values()]


async def send(engine, *children):
    for child in children:
        await engine.app.signal(child, "send")
        await engine.run_until_idle()
    return await engine.app.get("o")


async def test_the_step_completes_when_all_have_ended(flow, parcels, calls, start):
    parcels(on_failure="continue")
    async with start() as engine:
        first, second = await begin(engine, flow, "lost shipped")
        child = await engine.app.get(first)
        assert (child.parent, child.flow, child.priority) == ("o", "shipment", 3)
        order = await send(engine, first)
        assert (order.operation, order.waiting_for_children, calls) == ("wait", True, ["charge"])
        order = await send(engine, second)
    assert (order.status, calls) == ("COMPLETE", ["charge", "thank"])
    failure = {"step": "send", "reason": "rejected", "message": "lost"}
    assert order.steps[1].result == {
        "0": {"id": first, "status": "FAILED", "failure": failure},
        "1": {"id": second, "status": "COMPLETE", "failure": None},
    }


async def test_no_children_is_no_wait(flow, parcels, start):
    parcels()
    async with start() as engine:
        assert await begin(engine, flow, "") == []
        assert (await engine.app.get("o")).status == "COMPLETE"


async def test_a_failed_child_cancels_the_rest_and_the_undo_gets_those_that_are_complete(
    flow, parcels, calls, start
):
    parcels()
    async with start() as engine:
        shipped, lost, waiting = await begin(engine, flow, "shipped lost waits")
        order = await send(engine, shipped, lost)
        assert (await engine.app.get(waiting)).failure.reason == "cancelled"
    assert (order.status, order.failure.step) == ("FAILED", "parcels")
    assert calls == ["charge", ["COMPLETE", "FAILED", "FAILED"], "undo charge"]


async def test_a_cancel_reaches_the_children(flow, parcels, calls, start):
    parcels(undo=False)
    async with start() as engine:
        children = await begin(engine, flow, "waits shipped")
        await engine.app.cancel("o")
        await engine.run_until_idle()
        assert {(await engine.app.get(each)).status for each in ("o", *children)} == {"FAILED"}
    assert calls == ["charge", "undo charge"]


async def test_with_no_undo_a_complete_child_holds_its_parent(flow, parcels, calls, start):
    parcels(undo=False)
    async with start() as engine:
        shipped, lost = await begin(engine, flow, "shipped lost")
        for child in (shipped, lost):
            order = await send(engine, child)
            with pytest.raises(Conflict):
                await engine.app.cancel("o")
        assert (order.needs_attention, order.cause, calls) == (True, "child_complete", ["charge"])
        await engine.resolve("o", "the parcel was called back")
        await engine.run_until_idle()
        assert (await engine.app.get("o")).status == "FAILED"
    assert calls == ["charge", "undo charge"]


async def test_with_no_undo_a_later_failure_holds_too(flow, parcels, calls, start):
    parcels(undo=False)
    async with start() as engine:
        engine.fail("thank")
        order = await send(engine, *await begin(engine, flow, "shipped"))
        assert (order.status, order.needs_attention, calls) == ("IN_PROGRESS", True, ["charge"])
        with pytest.raises(Conflict):
            await engine.app.cancel("o")


async def test_a_parent_waits_for_a_child_that_is_past_its_pivot(
    flow, shipment, parcels, calls, start
):
    shipment.step(name="hand_over", pivot=True)(lambda ctx: None)
    shipment.step(name="deliver", signal="delivered")(lambda ctx: None)
    parcels()
    async with start() as engine:
        (child,) = await begin(engine, flow, "shipped")
        await send(engine, child)
        await engine.app.cancel("o")
        await engine.run_until_idle()
        assert ((await engine.app.get("o")).status, calls) == ("ROLLING_BACK", ["charge"])
        await engine.app.signal(child, "delivered")
        await engine.run_until_idle()
    assert calls == ["charge", ["COMPLETE"], "undo charge"]


@pytest.mark.slow
async def test_many_children_and_grandchildren(orderloom_app, flow, start):
    part = orderloom_app.flow("part", details=flow.details_model)

    @part.children(part)
    async def split(ctx):
        return {key: {"amount": 0} for key in "ab"[: 2 * ctx.details.amount]}

    flow.children(part, name="parts")(lambda ctx: {str(n): {} for n in range(100)})
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=60)
        statuses = await engine.db.fetch("SELECT status, count(*) FROM orderloom.orders GROUP BY 1")
    assert (order.status, dict(statuses)) == ("COMPLETE", {"COMPLETE": 301})


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({str(n): {"fate": ""} for n in range(4)}, "limit of 3"),
        ({"a": {"fate": ""}, "b": {}}, "fate"),
        ([{"fate": ""}], "must return a dict"),
        ({1: {"fate": ""}}, "key"),
    ],
)
async def test_wrong_children_start_none(flow, shipment, start, monkeypatch, wanted, cause):
    monkeypatch.setattr(returns, "MAX_CHILDREN", 3)
    flow.children(shipment, name="parcels")(lambda ctx: wanted)
    async with start() as engine:
        order = await engine.app.get((await flow.submit({})).id, wait=30)
        assert any(cause in (each.message or "") for each in await engine.audit(order.id))
        assert await engine.db.fetchval("SELECT count(*) FROM orderloom.orders") == 1
    assert order.status == "FAILED"


async def test_a_child_that_comes_back_from_its_pivot_is_cancelled_after_all(
    flow, shipment, parcels, start
):
    began, go_on = asyncio.Event(), asyncio.Event()

    @shipment.step(signal="collected", pivot=True)
    async def hand_over(ctx):
        began.set()
        await go_on.wait()
        raise KeepWaiting

    async def has_given_up_cancelling():
        query = "SELECT status = 'ROLLING_BACK' AND due_at IS NULL AND processing_node IS NULL"
        return await engine.db.fetchval(f"{query} FROM orderloom.orders WHERE id = 'o'")

    parcels()
    async with start() as engine:
        (child,) = await begin(engine, flow, "shipped")
        await send(engine, child)
        await engine.app.signal(child, "collected")
        await began.wait()
        await engine.app.cancel("o")
        await eventually(has_given_up_cancelling)
        go_on.set()
        await engine.run_until_idle()
        assert {(await engine.app.get(each)).status for each in ("o", child)} == {"FAILED"}
