"""How many orders stand where, at a cost that depends on the unfinished ones alone."""

import asyncio
from dataclasses import dataclass
from time import monotonic
from typing import Literal
from weakref import WeakKeyDictionary

from orderloom.db.pool import Database
from orderloom.db.sql import Statements

ORDERS_PER_SECOND = 25_000
"""The most that a process counts, however many people watch: a large count is reused for longer."""
LONGEST_REST = 30

_sql = Statements(__file__)


@dataclass(frozen=True)
class Group:
    flow: str
    status: str
    orders: int
    step: str | None = None
    waiting: int = 0
    """For a signal."""
    stuck: int = 0
    due: int = 0
    """Ready to go on, and not yet given to a node."""
    due_for: float = 0


@dataclass(frozen=True)
class Census:
    groups: list[Group]

    def count(
        self, what: Literal["orders", "waiting", "stuck", "due"] = "orders", **where: str | None
    ) -> int:
        return sum(getattr(group, what) for group in self._matching(where))

    def backlog_age(self, **where: str | None) -> float:
        return max((group.due_for for group in self._matching(where)), default=0)

    def _matching(self, where: dict[str, str | None]) -> list[Group]:
        return [group for group in self.groups if where.items() <= vars(group).items()]


class _Latest:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.census = Census([])
        self.expires = 0.0


_latest: WeakKeyDictionary[Database, _Latest] = WeakKeyDictionary()


async def take_census(db: Database) -> Census:
    latest, asked_at = _latest.setdefault(db, _Latest()), monotonic()
    async with latest.lock:
        if asked_at >= latest.expires:
            unfinished, ended = await db.fetch(_sql.open_orders), await db.fetch(_sql.ended_orders)
            latest.census = Census([Group(**row) for row in unfinished + ended])
            rest = sum(row["orders"] for row in unfinished) / ORDERS_PER_SECOND
            latest.expires = monotonic() + min(rest, LONGEST_REST)
    return latest.census
