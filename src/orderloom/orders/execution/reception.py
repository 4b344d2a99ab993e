"""Reading the details and results of orders as they come to a node, which runs their validators."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from orderloom.calls.guard import Guard, Overrun
from orderloom.orders.definition.flow import Flow
from orderloom.orders.execution.contexts import read_on_arrival
from orderloom.orders.store.transitions import Assignment
from orderloom.telemetry.logs import log


class Reception:
    def __init__(self, flows: Mapping[str, Flow[Any]], lease: float) -> None:
        """`flows` are by their plans' ids."""
        self._flows = flows
        self._guard = Guard(lease / 2)
        self._harmful: set[tuple[str, int]] = set()
        """Those that have held or killed the process. It reads them again only after a `retry`."""

    async def readable(self, orders: Sequence[Assignment]) -> set[int]:
        """The fences of those that fit their models."""
        orders = [each for each in orders if (each.id, each.inbox.retries) not in self._harmful]
        verdicts = await self._guard.map(
            self._read, orders, work="validators of orders", subject=attrgetter("id")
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
