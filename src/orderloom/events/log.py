"""The protocol that every log implements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from orderloom.errors import OrderloomError
from orderloom.events.envelope import Event, Unreadable, Watermark

Offsets = Mapping[int, int]
"""Per partition, the position of the next record to read. A missing partition starts at 0."""


class LogBroken(OrderloomError):
    """The log no longer holds what a reader needs. The message names the range and the remedy."""


class Record(NamedTuple):
    partition: int
    position: int
    content: Event | Watermark | Unreadable


@dataclass(frozen=True)
class Batch:
    records: list[Record]
    offsets: dict[int, int]
    """Where the next read starts, for every partition that the log has."""


@dataclass(frozen=True)
class Bounds:
    identity: str
    """Changes when the log is made anew."""
    start: dict[int, int]
    """Per partition, the first position from which a replay is complete: 0 if nothing is lost."""
    end: dict[int, int]
    """Per partition, the position that the next record will get."""


class Reader(Protocol):
    async def read(self, limit: int, wait: float) -> Batch:
        """The next records, in order within a partition; none if `wait` seconds bring none.

        Raises `LogBroken` instead of skipping anything.
        """

    async def close(self) -> None: ...


class Log(Protocol):
    """Opening a log does no I/O. Any method raises `Unavailable` during an outage."""

    async def append(self, events: Sequence[Event], watermark: Watermark | None = None) -> None:
        """Return once all are durable. The watermark follows them, in every partition."""

    async def reader(self, offsets: Offsets, identity: str) -> Reader:
        """Read on from `offsets`, which were taken in the log that had this `identity`."""

    async def bounds(self) -> Bounds: ...
