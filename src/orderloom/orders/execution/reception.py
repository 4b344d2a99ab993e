"""Reading the details and results of orders as they come to a node, which runs their validators."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from orderloom.calls.guard import Guard, Overrun
from orderloom.orders.definition.flow import Flow
from orderloom.orders.execution.contexts import read_on_arrival
from orderloom.orders.execution.recorder import patiently
from orderloom.orders.store.transitions import Assignment
from orderloom.telemetry.logs import log

Reading = asyncio.Task[set[int]]
"""Gives the fences of the orders that fit their models."""


class Reception:
    def __init__(self, flows: Mapping[str, Flow[Any]], lease: float) -> None:
        """`flows` are by their plans' ids."""
        self.under_way: set[Reading] = set()
        self._flows = flows
        self._guards = {plan_id: Guard(lease / 2, kind=plan_id) for plan_id in flows}
        self._turns = {plan_id: asyncio.Lock() for plan_id in flows}
        self._harmful: set[tuple[str, int]] = set()
        """Those that have held or killed the process. It reads them again only after a `retry`."""

    def begin(self, orders: Sequence[Assignment]) -> dict[str, Reading]:
        """One for each plan, so that a flow's orders do not wait for another's validators."""
        by_plan, readings = defaultdict(list), {}
        for order in orders:
            by_plan[order.plan_id].append(order)
        for plan_id, own in by_plan.items():
            readings[plan_id] = reading = asyncio.Task(self._readable_in_turn(plan_id, own))
            self.under_way.add(reading)
            reading.add_done_callback(self.under_way.discard)
        return readings

    async def _readable_in_turn(self, plan_id: str, orders: Sequence[Assignment]) -> set[int]:
        """Orders whose reading is slow are taken back as stalled, and may come here again."""
        async with self._turns[plan_id]:
            return await self._readable(plan_id, orders)

    async def _readable(self, plan_id: str, orders: Sequence[Assignment]) -> set[int]:
        orders = [each for each in orders if (each.id, each.inbox.retries) not in self._harmful]
        guard, work = self._guards[plan_id], f"validators of {plan_id}"
        verdicts = await patiently(
            lambda: guard.map(self._read, orders, work=work, subject=attrgetter("id"))
        )
        fences = set()
        for order, verdict in zip(orders, verdicts, strict=True):
            if isinstance(verdict, Overrun):
                log.error(f"a validator of an order's models {verdict}", order_id=order.id)
                self._harmful.add((order.id, order.inbox.retries))
            elif verdict:
                fences.add(order.fence)
        return fences

    def _read(self, order: Assignment) -> bool:
        try:
            read_on_arrival(self._flows[order.plan_id], order)
        except Exception as error:
            cause = "the order's details or results no longer fit their models"
            log.error(cause, order_id=order.id, exc_info=error)
            return False
        return True
