"""How many orders stand where, at a cost that depends on the unfinished ones alone."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from time import monotonic
from typing import Generic, Literal, TypeVar
from weakref import WeakKeyDictionary

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.machine.state import Attention, OrderStatus
from orderloom.orders.store.scans import fetch_by_index

T = TypeVar("T")

ORDERS_PER_SECOND = 25_000
"""The most orders that a process counts in a second. A larger count is reused for longer."""
LONGEST_REST = 30
MOST_WORDINGS = 5

_COST_OF_AN_ERROR = 10
"""Reading an order's last error takes about as long as counting this many orders."""

_sql = Statements(__file__)


@dataclass(frozen=True)
class Group:
    flow: str
    status: str
    orders: int
    version: int | None = None
    """Known only for unfinished orders."""
    step: str | None = None
    waiting: int = 0
    """For a signal."""
    stuck: int = 0
    late: int = 0
    paused: int = 0
    due: int = 0
    """Ready to go on, and not yet given to a node."""
    due_for: float = 0
    pruned: int = 0
    """Deleted, and so no longer among `orders`."""


@dataclass(frozen=True)
class Census:
    groups: list[Group]

    def count(
        self,
        what: Literal["orders", "waiting", "stuck", "late", "paused", "due", "pruned"] = "orders",
        **where: object,
    ) -> int:
        return sum(getattr(group, what) for group in self._matching(where))

    def backlog_age(self, **where: object) -> float:
        return max((group.due_for for group in self._matching(where)), default=0)

    def _matching(self, where: dict[str, object]) -> list[Group]:
        return [group for group in self.groups if where.items() <= vars(group).items()]


@dataclass(frozen=True)
class TroubledOrders:
    """The orders that are stuck or retrying at one step for one cause."""

    flow: str
    status: OrderStatus
    step: str | None
    cause: str
    wording: str | None
    """None for the cause as a whole."""
    orders: int
    stuck: int
    attention: Attention | None
    example: str | None
    """Their last error, with … where its numbers or addresses differ."""
    wordings: list["TroubledOrders"] = field(default_factory=list)
    """The commonest, where the errors of a cause differ."""

    @property
    def filter(self) -> OrderFilter:
        return OrderFilter(
            flow=self.flow,
            status=self.status,
            step=self.step,
            cause=self.cause,
            wording=self.wording,
        )


@dataclass
class _Latest(Generic[T]):
    """A count that everyone in this process shares. The larger it is, the longer it is reused."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    value: T | None = None
    expires: float = 0

    async def get(self, count: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        asked_at = monotonic()
        async with self.lock:
            if self.value is None or asked_at >= self.expires:
                self.value, orders = await count()
                self.expires = monotonic() + min(orders / ORDERS_PER_SECOND, LONGEST_REST)
        return self.value


_censuses: WeakKeyDictionary[Database, _Latest[Census]] = WeakKeyDictionary()
_troubles: WeakKeyDictionary[Database, _Latest[list[TroubledOrders]]] = WeakKeyDictionary()


async def take_census(db: Database) -> Census:
    async def count() -> tuple[Census, int]:
        unfinished, ended = await db.fetch(_sql.open_orders), await db.fetch(_sql.ended_orders)
        census = Census([Group(**row) for row in unfinished + ended])
        return census, sum(row["orders"] for row in unfinished)

    return await _censuses.setdefault(db, _Latest()).get(count)


async def list_troubles(db: Database) -> list[TroubledOrders]:
    """Causes with stuck orders come first, and then the largest."""

    async def count() -> tuple[list[TroubledOrders], int]:
        causes: dict[tuple[object, ...], TroubledOrders] = {}
        for row in await fetch_by_index(db, _sql.troubles, MOST_WORDINGS):
            trouble = TroubledOrders(**{**row, "status": OrderStatus(row["status"])})
            cause = causes.setdefault(tuple(row)[:4], trouble)
            if trouble.orders < cause.orders:
                cause.wordings.append(trouble)
        return list(causes.values()), _COST_OF_AN_ERROR * sum(c.orders for c in causes.values())

    return await _troubles.setdefault(db, _Latest()).get(count)


async def count_endings(
    db: Database, start: datetime, bucket: timedelta
) -> dict[tuple[datetime, str], int]:
    """How many orders have ended since `start`, by the start of their bucket and their status."""
    rows = await db.fetch(_sql.endings, start, bucket)
    return {(row["start"], row["status"]): row["orders"] for row in rows}
