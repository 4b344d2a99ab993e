"""A subscription's stored progress: making it, reading it, locking it and removing it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import NotFound
from orderloom.events.subscriptions.subscription import OFFSETS, Kind, Subscription, reached

_sql = Statements(__file__)


@dataclass(frozen=True)
class Position:
    log: str | None
    offsets: dict[Any, int]
    as_of: datetime | None
    """Of what has been read. The results may be further behind, if any work is `queued`."""
    queued: bool
    caught_up: bool
    """Whether it has ever reached the log's end."""
    stopped: str | None
    held: bool
    """Whether a process holds its lease."""

    @classmethod
    async def of(cls, db: Connection | Database, subscription: Subscription) -> Self:
        row = await db.fetchrow(_sql.position, subscription.id)
        if row is None:
            raise _gone(subscription)
        log, offsets, *rest = row
        return cls(log, OFFSETS.validate_json(offsets), *rest)

    def shows_all_of(self, other: "Position") -> bool:
        """Positions in a log that has since been made anew, or restored, cannot be compared."""
        comparable = self.log == other.log and not other.stopped
        far_enough = not comparable or reached(self.offsets, other.offsets)
        return far_enough and self.caught_up and not self.queued


class Locked(NamedTuple):
    """A subscription as it was when its lock was taken."""

    fence: int
    as_of: datetime | None
    queued: bool


async def subscribe(db: Connection | Database, kind: Kind, name: str) -> Subscription:
    """The subscription of that kind and name, which is made if it is new."""
    while (found := await db.fetchval(_sql.find, kind, name)) is None:
        await db.execute(_sql.add, kind, name)
    return Subscription(found, kind, name)


async def subscriptions_of(db: Connection | Database, kind: Kind) -> list[Subscription]:
    """Those that `subscribe` has made."""
    return [Subscription(id, kind, name) for id, name in await db.fetch(_sql.of_kind, kind)]


async def add(connection: Connection, subscription: Subscription, partitions: int) -> None:
    """For a view's generation, whose number is its subscription's id."""
    await connection.execute(_sql.add_generation, subscription.id, subscription.name, partitions)


async def other_partitions(db: Database, first: Subscription) -> list[Subscription]:
    rows = await db.fetch(_sql.other_partitions, first.id)
    return [replace(first, id=id, partition=partition) for id, partition in rows]


async def remove(db: Connection | Database, subscription: Subscription) -> None:
    """With its dead letters. This waits for a batch being written, and fences out the next."""
    await db.execute(_sql.remove, subscription.id)
    # Only afterwards, because the first partition's batch may still write to the others.
    await db.execute(_sql.remove_partitions, subscription.id)


async def start_at(
    db: Connection | Database,
    subscription: Subscription,
    log: str | None,
    offsets: Mapping[Any, int],
    reserved: tuple[str, float] | None = None,
) -> None:
    """Go on from there, also after a stop. `reserved` is a holder, and its lease in seconds."""
    stored = OFFSETS.dump_json(dict(offsets)).decode()
    await db.execute(_sql.start_at, subscription.id, log, stored, *(reserved or (None, None)))


async def count_applied(connection: Connection, subscription: Subscription) -> None:
    """For an event that was dealt with apart from the batches, as a dead letter is."""
    await connection.execute(_sql.count_applied, subscription.id)


async def lock(connection: Connection, subscription: Subscription) -> Locked:
    """Makes this transaction the only one that writes for the subscription."""
    row = await connection.fetchrow(_sql.lock, subscription.id)
    if row is None:
        raise _gone(subscription)
    return Locked(*row)


def _gone(subscription: Subscription) -> NotFound:
    if subscription.kind == "view":
        return NotFound(f"There is no generation {subscription.id} of the {subscription} any more")
    return NotFound(f"There is no {subscription} any more")
