"""A queue is the due orders that differ only in age. A dispatcher knows the first few of each."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from orderloom.orders.dispatch.survey import QueueCursor

QueueId = tuple[str, bool, str]
GateId = tuple[str, str]
"""A limit's name and a key."""


@dataclass(slots=True, order=True)
class Queue:
    plan: str
    is_new: bool
    name: str
    flow: str = field(compare=False)
    tenant: str = field(compare=False)
    gate: GateId | None = field(compare=False)
    last: tuple[datetime, int] = field(compare=False)
    """The `due_at` and the number of the last order that was read."""
    known: int = field(default=0, compare=False)
    more: bool = field(default=False, compare=False)

    @property
    def id(self) -> QueueId:
        return self.plan, self.is_new, self.name

    @property
    def ran_dry(self) -> bool:
        """Its next order has not been read, so nobody can tell whose turn it is."""
        return self.more and not self.known

    def cursor(self) -> QueueCursor:
        return QueueCursor(*self.id, *self.last, self.known)


class Due(NamedTuple):
    """Sorts by priority, then by age."""

    minus_priority: int
    due_at: datetime
    number: int
    id: str
    fence: int
    queue: Queue
