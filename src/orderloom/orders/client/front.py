"""Submitting, signalling and cancelling from a user's own code, in their transaction or alone."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from orderloom.db.callers import call_function, then
from orderloom.orders.client.commands import Cancellation
from orderloom.orders.client.orders import Orders
from orderloom.orders.client.signals import NewSignal
from orderloom.orders.client.submission import submit_within
from orderloom.orders.definition.desk import Sending, Submission
from orderloom.orders.definition.flows import Flows
from orderloom.orders.reports import Order


class FrontDesk:
    """Each call answers at once if `db` is synchronous, and is to be awaited otherwise."""

    def __init__(self, connect: Callable[[], Awaitable[Orders]], flows: Flows) -> None:
        self._connect = connect
        self._flows = flows

    def submit(self, flow: str, submission: Submission, db: Any) -> Any:
        newest = self._flows.newest(flow)

        async def alone() -> Order:
            return (await (await self._connect()).submit(newest, submission)).order

        if db is None:
            return alone()
        if len(self._flows.versions(flow)) == 1:
            return submit_within(db, submission, newest)
        in_use = call_function(db, "chosen_version", flow, partial(self._flows.in_use, flow))
        return then(in_use, partial(submit_within, db, submission))

    def send(self, sending: Sending, db: Any) -> Any:
        async def alone() -> Order | None:
            return await (await self._connect()).commands.send(sending)

        if db is None:
            return alone()
        signal = NewSignal(self._flows, sending)
        return call_function(db, "send_signal", signal.json, signal.accept)

    def cancel(self, order_id: str, actor: str, reason: str | None, db: Any) -> Any:
        async def alone() -> Order:
            commands = (await self._connect()).commands
            return await commands.cancel(order_id, actor=actor, reason=reason)

        if db is None:
            return alone()
        cancellation = Cancellation(order_id, actor, reason)
        return call_function(db, "cancel", cancellation.json, cancellation.accept)
