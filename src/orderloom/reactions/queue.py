"""The events that a reaction has read and has not dealt with yet, in a line for each key.

Only the first event of a line is ever due. Whoever adds or removes one holds the subscription's
lock, so that no line is left without a first.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import asyncpg

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.events.envelope import Event, columns
from orderloom.events.stored import StoredEvents
from orderloom.events.subscriptions import letters, progress
from orderloom.events.subscriptions.letters import Blanker, Letter
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.privacy.erased import anyone_erased
from orderloom.reactions.registry import Rule, digest

_sql = Statements(__file__)


@dataclass(frozen=True)
class QueuedEvent:
    id: int
    failures: int
    done: bool
    letter: int | None
    event: Event

    @classmethod
    def of(cls, row: asyncpg.Record) -> Self:
        id, failures, done, letter, *event = row
        return cls(id, failures, done, letter, Event(*event))


@dataclass(frozen=True)
class Setback:
    """Why an attempt has not dealt with its event."""

    kind: str
    cause: str
    delay: float | None
    """Seconds until the next attempt. None makes the event a dead letter."""
    counts: bool = True


class ReactionQueue:
    def __init__(self, db: Database, subscription: Subscription, blank: Blanker) -> None:
        self.db = db
        self.subscription = subscription
        self._blank = blank

    async def add(self, connection: Connection, rule: Rule, events: Sequence[Event]) -> None:
        """Call it before the subscription's `as_of` moves past them."""
        new: dict[str, Event] = {}
        for event in events:
            new.setdefault(rule.digest_of(event), event)
        if rule.transactional:
            unseen = set(await connection.fetchval(_sql.receive, self.subscription.id, list(new)))
            new = {digest: event for digest, event in new.items() if digest in unseen}
        if not new:
            return
        queued = dict(enumerate(new.values()))
        if await anyone_erased(connection):
            queued |= await self._blank(connection, queued)
        events = list(queued.values())
        lines = [digest(each.key or [each.source, each.id]) for each in events]
        await connection.execute(_sql.add, self.subscription.id, lines, *columns(events))

    async def due(self, but_for: Collection[int], limit: int) -> list[QueuedEvent]:
        rows = await self.db.fetch(_sql.due, self.subscription.id, list(but_for), limit)
        return list(map(QueuedEvent.of, rows))

    async def dead(self, db: Connection | Database, letter: int) -> QueuedEvent | None:
        row = await db.fetchrow(_sql.dead, self.subscription.id, letter)
        return QueuedEvent.of(row) if row else None

    async def committed(self, entries: Sequence[QueuedEvent]) -> set[int]:
        """An attempt can raise after its commit, as in a hook. Its event is done all the same."""
        ids = [entry.id for entry in entries]
        return set(await self.db.fetchval(_sql.committed, ids)) if ids else set()

    async def remove(self, connection: Connection, entries: Sequence[QueuedEvent]) -> None:
        """With their dead letters. The next event of each line becomes due."""
        if entries:
            await connection.execute(_sql.remove, self.subscription.id, [e.id for e in entries])
        if dead := [entry.letter for entry in entries if entry.letter is not None]:
            await letters.clear(connection, self.subscription, dead)

    async def set_back(self, connection: Connection, entry: QueuedEvent, setback: Setback) -> None:
        identity = None
        if setback.delay is None:
            attempts = 1 if entry.letter is not None else entry.failures + 1
            letter = Letter(setback.cause, entry.event, attempts=attempts)
            [identity] = await letters.save(connection, self.subscription, [letter], self._blank)
            # An erasure may have given the event another type, and so another identity.
            if entry.letter is not None and entry.letter != identity:
                await letters.clear(connection, self.subscription, [entry.letter])
        arguments = int(setback.counts), setback.kind, setback.delay, identity
        await connection.execute(_sql.set_back, entry.id, *arguments)

    async def settle_retry(
        self, connection: Connection, entry: QueuedEvent, end: Setback | None
    ) -> bool:
        """A dead letter that still fails stays one. False if another has settled it meanwhile."""
        if entry.letter is None or not await self.dead(connection, entry.letter):
            return False
        if end is None:
            await self.remove(connection, [entry])
        else:
            await self.set_back(connection, entry, replace(end, delay=None))
        await self.note(connection)
        return True

    async def note(self, connection: Connection) -> bool:
        """Hold the subscription's `as_of` back to its oldest event. True if any is to be run."""
        return bool(await connection.fetchval(_sql.note, self.subscription.id))


async def prepare_erasure(db: Database, subjects: set[str]) -> None:
    """Wait for the batches that may not know of an erasure, and erase the causes that concern it.

    An error's message may quote a person although its event holds only an order's id.
    """
    for subscription in await progress.subscriptions_of(db, "reaction"):
        async with db.transaction() as connection:
            await progress.lock(connection, subscription)
            await letters.erase_causes(connection, subscription, subjects)


def stored(db: Database) -> StoredEvents:
    """The queued events, for an erasure to blank."""
    return StoredEvents(db, "orderloom.reaction_queue", place="id")
