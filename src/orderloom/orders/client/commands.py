"""What clients and operators ask of an order under way: cancel, signal, retry and resolve.

A command only goes into the order's inbox. The state machine acts on it.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

import asyncpg
from pydantic_core import to_json

from orderloom.cluster.wakeups import Wakeups
from orderloom.codec import storable
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, NotFound, Unavailable
from orderloom.orders import topics
from orderloom.orders.client.answers import NO_SUCH_ORDER, check_order_id, read_reply
from orderloom.orders.client.signals import NewSignal
from orderloom.orders.definition.desk import Sending
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.state import OrderState, OrderStatus
from orderloom.orders.reports import Order
from orderloom.orders.store.encoding import state_from_json
from orderloom.orders.store.stored import ATTENTION, order_of

T = TypeVar("T")

MAX_REASON_LENGTH = 2000

_sql = Statements(__file__)

_MOVED_ON = "The order has moved on since you looked at it. Look at it again."
_NOT_CANCELLED = {
    "complete": "The order is COMPLETE, and can no longer be cancelled",
    "no_return": "The order has reached its point of no return",
    "just_resolved": "An operator has just resolved the order's step. Try again shortly.",
}


class Cancellation:
    def __init__(self, order_id: str, actor: str, reason: str | None = None) -> None:
        check_order_id(order_id)
        check_reason_text(reason)
        request = {"order_id": order_id, "actor": storable.printable(actor), "reason": reason}
        self.json = to_json(request).decode()

    def accept(self, answer: str) -> Order:
        reply = read_reply(answer)
        if reply.order is None:
            raise NotFound(NO_SUCH_ORDER)
        if reply.refusal:
            raise Conflict(_NOT_CANCELLED[reply.refusal])
        return reply.order.to_order()


@dataclass(frozen=True)
class _Locked:
    connection: Connection
    id: str
    row: asyncpg.Record
    progress: OrderState

    async def deliver(
        self, action: str, actor: str, reason: str | None, resolved: str | None = None
    ) -> Order:
        entries = to_json([[action, self.progress.current_step]]).decode()
        await self.connection.execute(
            _sql.deliver, self.id, resolved, storable.printable(actor), entries, reason
        )
        (row,) = await self.connection.fetch(_sql.document, self.id)
        return order_of(row)


class Commands:
    """With `db`, a command joins that connection's transaction."""

    def __init__(self, flows: Flows, db: Database, wakeups: Wakeups) -> None:
        self._flows = flows
        self._db = db
        self._wakeups = wakeups

    async def cancel(
        self, order_id: str, *, actor: str, reason: str | None = None, db: Connection | None = None
    ) -> Order:
        """If this returns, the order will end FAILED."""
        cancellation = Cancellation(order_id, actor, reason)
        return await self._call(_sql.cancel, cancellation.json, cancellation.accept, db)

    async def send(self, sending: Sending) -> Order | None:
        """The order that got the signal, or None if it is kept until an order has its key."""
        signal = NewSignal(self._flows, sending)
        return await self._call(_sql.send_signal, signal.json, signal.accept, None)

    async def retry(
        self,
        order_id: str,
        *,
        actor: str,
        reason: str | None = None,
        seen: str | None = None,
        db: Connection | None = None,
    ) -> Order:
        """End the order's timer or pause, or give its stuck step or undo one more attempt, now.

        `seen` is the `retry_target` that the operator looked at.
        """
        check_reason_text(reason)
        async with self._locked(order_id, db) as order:
            if seen not in (None, retry_target(order.progress)):
                raise Conflict(_MOVED_ON)
            if not can_retry(order.progress):
                raise _not_stuck(order.progress)
            return await order.deliver("retry_requested", actor, reason)

    async def resolve(
        self,
        order_id: str,
        *,
        actor: str,
        reason: str,
        task: str | None = None,
        db: Connection | None = None,
    ) -> Order:
        """Count the stuck step or undo as done by hand, and go on. `task` is the one meant."""
        check_reason_text(reason or "")
        async with self._locked(order_id, db) as order:
            progress = order.progress
            if task not in (None, progress.task):
                raise Conflict(_MOVED_ON)
            if progress.attention in (None, "overrun", "stranded"):
                raise _not_stuck(progress)
            if progress.status is not OrderStatus.ROLLING_BACK:
                if order.row["cancel_requested"]:
                    raise Conflict("The order has been cancelled, and is about to roll back")
                if progress.attention != "held":
                    raise Conflict("No step of the order has failed, so there is none to resolve")
            return await order.deliver("resolve_requested", actor, reason, progress.task)

    async def _call(
        self, statement: str, request: str, accept: Callable[[str], T], db: Connection | None
    ) -> T:
        async with self._transaction(db) as connection:
            answer = await connection.fetchval(statement, request)
        return accept(answer)

    @asynccontextmanager
    async def _locked(self, order_id: str, db: Connection | None) -> AsyncIterator[_Locked]:
        check_order_id(order_id)
        async with self._transaction(db) as connection:
            row = await connection.fetchrow(_sql.lock, order_id)
            if row is None:
                raise NotFound(NO_SUCH_ORDER)
            yield _Locked(connection, order_id, row, state_from_json(row["progress"]))

    @asynccontextmanager
    async def _transaction(self, db: Connection | None) -> AsyncIterator[Connection]:
        try:
            async with AsyncExitStack() as stack:
                if db is None:
                    db = await stack.enter_async_context(self._db.transaction(idle_timeout=5))
                    await db.execute(_sql.wait_briefly)
                yield db
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            raise Unavailable("Another transaction keeps the order locked") from None
        self._wakeups.send(topics.DISPATCH)


def retry_target(progress: OrderState) -> str:
    """What a retry would act on. A timer is not the same as the failed attempt of its step."""
    return f"{progress.task}/{progress.current_step}/{'timer' if progress.sleeping else 'attempt'}"


def can_retry(progress: OrderState) -> bool:
    if progress.attention:
        return progress.attention not in ("overrun", "stranded")
    undoing = progress.status is OrderStatus.ROLLING_BACK and not progress.wait.children
    return undoing or progress.sleeping or progress.next_retry is not None


def _not_stuck(progress: OrderState) -> Conflict:
    if progress.attention is None:
        return Conflict(f"The order is {progress.status} and does not need attention")
    return Conflict(ATTENTION[progress.attention])


def check_reason_text(reason: str | None, limit: int = MAX_REASON_LENGTH) -> None:
    if reason is not None:
        storable.check_name(reason.strip(), "reason", limit)
