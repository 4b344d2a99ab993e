"""Submitting, signalling and cancelling from a user's own code, in their transaction or alone."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from orderloom.db.callers import call_function
from orderloom.orders.client.commands import Cancellation
from orderloom.orders.client.orders import Orders
from orderloom.orders.client.signals import NewSignal
from orderloom.orders.client.submission import NewOrder, needs_secret, read_answers
from orderloom.orders.definition.desk import Sending, Submission
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.orders.reports import Order
from orderloom.privacy.secret import secret_of_ids


class FrontDesk:
    """Each call answers at once if `db` is synchronous, and is to be awaited otherwise."""

    def __init__(self, connect: Callable[[], Awaitable[Orders]], flows: Flows) -> None:
        self._connect = connect
        self._flows = flows

    def submit(self, flow: str, submission: Submission, db: Any) -> Any:
        newest = self._flows.newest(flow)

        async def alone() -> Order:
            return (await (await self._connect()).submit(newest, submission)).order

        def within(version: Flow[Any], secret: bytes) -> Any:
            order = NewOrder(version, submission, secret=secret)
            return call_function(
                db, "submit", f"[{order.json}]", lambda it: order.accept(*read_answers(it)).order
            )

        def with_version(version: Flow[Any]) -> Any:
            secret = secret_of_ids(db) if needs_secret(submission) else b""
            return _then(secret, partial(within, version))

        if db is None:
            return alone()
        if len(self._flows.versions(flow)) == 1:
            return with_version(newest)
        in_use = call_function(db, "chosen_version", flow, partial(self._flows.in_use, flow))
        return _then(in_use, with_version)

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


def _then(answer: Any, go_on: Callable[[Any], Any]) -> Any:
    """`go_on(answer)`. If the caller's connection is asynchronous, both are awaited."""

    async def later() -> Any:
        return await go_on(await answer)

    return later() if isinstance(answer, Awaitable) else go_on(answer)
