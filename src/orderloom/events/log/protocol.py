"""The protocol that every log implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple, Protocol, Self

from orderloom.db.pool import Database
from orderloom.errors import OrderloomError
from orderloom.events.envelope import Event, Unreadable, Watermark
from orderloom.events.stored import StoredEvents

Offsets = Mapping[int, int]
"""Per partition, the position of the next record to read. A missing partition starts at 0."""


class Bookmark(NamedTuple):
    """A message that was read, by which a reader can tell that a broker's log is still the same."""

    position: int
    digest: str


Bookmarks = Mapping[int, Bookmark]
"""By partition."""

BATCH_BYTES = 2 * 1024 * 1024
"""About the most data that one read returns. As models it takes up to forty times the memory."""
APPEND_TIMEOUT = 5
"""Seconds without an acknowledgement after which a broker counts as unavailable."""

CALL_DEADLINE = 20.0
"""Seconds after which any call to a broker is given up, and its connection is made anew."""


class LogBroken(OrderloomError):
    """The log no longer holds what a reader needs. The message names the range."""

    def __init__(self, what: str, *, went_back: bool = False, may_pass: bool = False) -> None:
        super().__init__(f"The log {what}.")
        self.what = what
        self.went_back = went_back
        self.may_pass = may_pass

    @classmethod
    def replaced(cls) -> Self:
        return cls("was made anew, and is not the one that was being read", may_pass=True)

    @classmethod
    def lost(cls, partition: int, first: int, resumes_at: int) -> Self:
        return cls(
            f"has lost positions {first} to {resumes_at - 1} of partition {partition} "
            "before they were read"
        )

    @classmethod
    def shortened(cls, partition: int, end: int, offset: int) -> Self:
        return cls(
            f"has lost positions {end} to {offset - 1} of partition {partition} "
            "after they were read, as it does when a backup is restored",
            went_back=True,
        )

    @classmethod
    def rewritten(cls, partition: int, position: int) -> Self:
        return cls(
            f"has another message at position {position} of partition {partition} "
            "than the one that was read there, as it does when a backup is restored"
        )

    @classmethod
    def truncated(cls, partition: int, offset: int) -> Self:
        return cls(
            f"was truncated: partition {partition} has lost messages before position {offset}, "
            "as it does when a replica that was behind becomes the leader"
        )


class TypeRule(NamedTuple):
    """What an app knows of an event type, for compaction."""

    type: str
    """A name that ends in `.v*` stands for all the versions of a type."""
    whole_state: bool = True
    final_deletion: bool = False
    """Whether an entity that is deleted never comes back."""


class Record(NamedTuple):
    partition: int
    position: int
    content: Event | Unreadable


@dataclass(frozen=True)
class Batch:
    records: list[Record]
    offsets: dict[int, int]
    """Where the next read starts, for every partition that the log has."""
    as_of: datetime | None = None
    """Everything committed before this time stands before `offsets`. None if that is not known."""
    bookmarks: Bookmarks = field(default_factory=dict)
    """To store with the offsets, and to give to the next reader."""


@dataclass(frozen=True)
class Bounds:
    identity: str
    """Changes when the log is made anew."""
    start: dict[int, int]
    """Per partition, the first position from which a replay is complete: 0 if nothing is lost."""
    end: dict[int, int]
    """Per partition, the position that the next record will get."""
    epochs: dict[int, int] = field(default_factory=dict)
    """Newest first, by id: the positions at which partition 0 may have been restored from a backup.

    Offsets name the epoch in which they were taken as if it were an empty partition.
    """

    def check(self, offsets: Offsets, identity: str) -> None:
        """Raise `LogBroken` unless a reader can go on from there with nothing missed."""
        if identity != self.identity:
            raise LogBroken.replaced()
        unseen = takewhile(lambda epoch: epoch not in offsets, self.epochs)
        for fork in sorted(self.epochs[epoch] for epoch in unseen):
            if offsets.get(0, 0) > fork:
                raise LogBroken.shortened(0, fork, offsets[0])
        for partition, end in self.end.items():
            offset = offsets.get(partition, 0)
            if offset < self.start[partition]:
                raise LogBroken.lost(partition, offset, self.start[partition])
            if offset > end:
                raise LogBroken.shortened(partition, end, offset)


@dataclass(frozen=True)
class Handover:
    """A call of an SQL function that deletes events from a table, and returns them.

    Its columns are `Event`'s fields in their order, and then the row's number in that table.
    """

    db: Database
    call: str
    arguments: tuple[object, ...]
    take_turn: str
    """A statement that makes other callers wait until the end of the transaction."""
    idle_timeout: float
    """Seconds after which the rows are freed if this process freezes."""


class Moved(NamedTuple):
    events: int
    last: int | None
    """The highest of their numbers."""


class Reader(Protocol):
    async def read(self, limit: int, wait: float) -> Batch:
        """The next records, in order within a partition; none if `wait` seconds bring none.

        It also returns when only `as_of` has moved. It raises `LogBroken` rather than skip.
        """

    async def close(self) -> None: ...


class Log(ABC):
    """Opening a log does no I/O. Any method raises `Unavailable` during an outage."""

    stored: StoredEvents | None = None
    """Its events, for an erasure to rewrite. None on a broker, where they cannot change."""

    @abstractmethod
    async def append(self, events: Sequence[Event], watermark: Watermark | None = None) -> None:
        """Return once all are durable. The watermark then takes the log's end as its offsets."""

    async def take_over(self, handover: Handover) -> Moved:
        """Append what the call returns. Its deletions commit only once the log has the events."""
        async with handover.db.transaction(idle_timeout=handover.idle_timeout) as connection:
            await connection.execute(handover.take_turn)
            rows = await connection.fetch(f"SELECT * FROM {handover.call}", *handover.arguments)
            await self.append([Event(*row[:-1]) for row in rows])
        return Moved(len(rows), max((row[-1] for row in rows), default=None))

    @abstractmethod
    async def reader(
        self,
        offsets: Offsets,
        identity: str,
        *,
        bookmarks: Bookmarks | None = None,
        types: Collection[str] | None = None,
    ) -> Reader:
        """Read on from `offsets`, which were taken in the log that had this `identity`.

        With `types`, which have no versions, `as_of` leaves out relays that bring none of them.
        """

    @abstractmethod
    async def bounds(self) -> Bounds: ...

    @abstractmethod
    async def watermarks(self) -> list[Watermark]:
        """The latest of every relay that the log has heard of."""

    async def declare(self, rules: Sequence[TypeRule]) -> None:
        """Tell compaction which event types carry whole state.

        Once any app has said that a type does not, its events are kept, whatever others say.
        """
        return

    async def hold(self, reader: str, offsets: Offsets | None) -> None:
        """Keep every event from `offsets` on from compaction. None ends this reader's hold.

        A broker's own retention knows no holds.
        """
        return

    async def compact(self, retention: float) -> int:
        """Remove the superseded events among those older than `retention` seconds; count them.

        Only events of a type that is declared to carry whole state go. A broker removes none.
        """
        return 0
