"""What a subscription could not take, as it is written to and read from the dead letters."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Literal, Self

import asyncpg
from pydantic_core import to_json

from orderloom.codec.storable import printable
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.events.envelope import Event
from orderloom.events.stored import StoredEvents
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.privacy.erased import anyone_erased
from orderloom.privacy.searching import ids_in, pattern_for
from orderloom.telemetry.logs import log

ERASED_CAUSE = (
    "The cause was erased along with personal values. Retry it to see what is still wrong."
)

LetterKind = Literal["event", "row", "message"]
Blanker = Callable[[Connection, Mapping[int, Event]], Awaitable[dict[int, Event]]]
"""Of some events, returns those that hold an erased person's values, now without them."""

_sql = Statements(__file__)


def digest_of(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


@dataclass(frozen=True)
class Letter:
    """About a row if it has a `row_key`, else about its event, else about a message."""

    cause: str
    event: Event | None = None
    source: str | None = None
    row_key: str | None = None
    attempts: int = 1
    place: str | None = None
    """Where a message that is no event stands in its stream."""

    @classmethod
    def of(cls, row: asyncpg.Record) -> Self:
        if row["kind"] == "message":
            return cls(row["cause"], place=row["event_id"])
        names = "event_type entity_key entity_version payload event_time event_source event_id"
        event = Event(*(row[name] for name in names.split())) if row["event_type"] else None
        return cls(row["cause"], event, row["source"], row["row_key"])

    @property
    def kind(self) -> LetterKind:
        return "row" if self.row_key else "event" if self.event else "message"

    @property
    def identity(self) -> int:
        """The same for a repeated event, or a row that fails again, so that they are one letter."""
        if self.row_key:
            return digest_of(self.row_key)
        event = self.event
        what = [event.source, event.id, event.type, event.key, event.version] if event else None
        return digest_of(to_json([self.source, what or self.place or self.cause]).decode())


async def save(
    connection: Connection,
    subscription: Subscription,
    letters: Sequence[Letter],
    blank: Blanker | None = None,
) -> list[int]:
    """Returns their identities. One that is there already gets the new cause, and more attempts.

    Letters that hold events need `blank`.
    """
    latest = list({letter.identity: letter for letter in letters}.values())
    if not latest:
        return []
    if blank and await anyone_erased(connection):
        events = {n: each.event for n, each in enumerate(latest) if each.event and not each.row_key}
        for n, event in (await blank(connection, events)).items():
            latest[n] = replace(latest[n], event=event, cause=ERASED_CAUSE)
    await connection.execute(_sql.save, subscription.id, *zip(*map(_columns, latest), strict=True))
    log.warning("dead letters", **{subscription.kind: subscription.name}, count=len(latest))
    return [letter.identity for letter in latest]


async def read(
    db: Connection | Database, subscription: Subscription, identity: int
) -> Letter | None:
    row = await db.fetchrow(_sql.read, subscription.id, identity)
    return Letter.of(row) if row else None


async def restate(db: Database, subscription: Subscription, identity: int, cause: str) -> None:
    await db.execute(_sql.set_causes, subscription.id, [identity], cause)


async def clear(
    db: Connection | Database, subscription: Subscription, identities: Collection[int]
) -> None:
    await db.execute(_sql.clear, subscription.id, list(identities))


async def clear_all(connection: Connection, subscription: Subscription) -> None:
    await connection.execute(_sql.clear_all, subscription.id)


async def erase_causes(
    connection: Connection, subscription: Subscription, subjects: Set[str]
) -> None:
    """Of the letters whose key or data names one of these persons or orders."""
    candidates = connection.cursor(_sql.may_name, subscription.id, pattern_for(subjects))
    theirs = [identity async for identity, key, data in candidates if subjects & ids_in(key, data)]
    await connection.execute(_sql.set_causes, subscription.id, theirs, ERASED_CAUSE)


def stored(db: Database) -> StoredEvents:
    """For an erasure. The cause goes too, because a validator's may quote what it refused."""
    return StoredEvents(
        db, "orderloom.subscription_dead_letters", place="id", also=f"cause = '{ERASED_CAUSE}'"
    )


def _columns(letter: Letter) -> tuple[object, ...]:
    event = letter.event
    return (
        letter.kind,
        letter.identity,
        letter.row_key,
        letter.source,
        *((event.type, event.key, event.version) if event else (None, None, None)),
        *((event.source, event.id, event.time) if event else (None, letter.place, None)),
        event.data if event and not letter.row_key else None,
        printable(letter.cause),
        letter.attempts,
    )
