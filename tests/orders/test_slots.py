"""A node has more orders in hand than slots: one that waits for its commit needs none."""

import asyncio

import pytest

from orderloom.orders.dispatch.allocation import Lookahead
from tests.support.waiting import eventually


def give_orders_in_advance(monkeypatch, extra):
    """Returns the nodes for which that holds so far. It starts with a dispatcher's second round."""
    favoured = set()

    def observe(self, nodes, given, now):
        self.extra = {node.id: extra for node in nodes}
        favoured.update(self.extra)

    monkeypatch.setattr(Lookahead, "observe", observe)
    return favoured


@pytest.mark.slow
async def test_no_more_steps_run_at_once_than_there_are_slots(flow, start, monkeypatch):
    give_orders_in_advance(monkeypatch, 40)
    running, most = set(), 0

    async def work(ctx):
        nonlocal most
        running.add(ctx.order_id)
        most = max(most, len(running))
        await asyncio.sleep(0.005)
        running.remove(ctx.order_id)

    for name in "abc":
        flow.step(name=name)(work)
    async with start(concurrency=4) as engine:
        orders = await asyncio.gather(*(flow.submit({}) for _ in range(100)))
        await engine.run_until_idle()
        ended = [await engine.app.get(order.id) for order in orders]
    assert most == 4
    assert {(order.status, step.attempts) for order in ended for step in order.steps} == {
        ("COMPLETE", 1)
    }


@pytest.mark.slow
async def test_an_order_that_finds_no_slot_again_leaves_without_spending_an_attempt(
    flow, start, monkeypatch
):
    favoured = give_orders_in_advance(monkeypatch, 10)
    go_on, began = asyncio.Event(), []

    @flow.step
    async def hang(ctx):
        began.append(ctx.attempt)
        await go_on.wait()

    async def some_were_handed_back():
        trails = [await engine.audit(order.id) for order in orders]
        return any(entry.action == "postponed" for trail in trails for entry in trail)

    async with start(concurrency=2) as engine:
        # All must arrive together. Once two hang in the slots, no other order could begin.
        await eventually(lambda: favoured)
        async with engine.runtime.db.transaction() as db:
            orders = [await flow.submit({}, db=db) for _ in range(12)]
        await eventually(some_were_handed_back)
        assert began == [1, 1]
        go_on.set()
        await engine.run_until_idle()
    assert began == [1] * 12
