"""Reading a view's feed once in a process, however many listen to it."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime
from time import monotonic
from typing import NamedTuple

from asyncpg import UndefinedTableError
from msgspec import Struct
from msgspec.structs import replace

from orderloom.cluster.loops import cancel, keep_running
from orderloom.cluster.wakeups import Alarm, Wakeups
from orderloom.db.pool import Database
from orderloom.errors import Invalid, Unavailable
from orderloom.views.generations.feed import Changes, Entry, Feed, FeedHead, owner_digest
from orderloom.views.generations.position import PROJECTED
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.sight import Hidden, Owner, Sight, owner_fields, owner_of
from orderloom.views.query.filters import Query, owned_by
from orderloom.views.query.paging import PageStatement
from orderloom.views.query.records import as_row, structs_of
from orderloom.views.reports import Staleness

_BATCH = 500
_MOST_WAITING = 1000
"""Changes that are kept for a listener. One that falls further behind reads the feed itself."""
_RENEW_EVERY = 60.0
_OPENING_PATIENCE = 10.0


class FeedPlace(NamedTuple):
    generation: int
    position: int

    @classmethod
    def of(cls, event_id: str) -> "FeedPlace":
        if not re.fullmatch(r"[0-9]{1,9}-[0-9]{1,18}", event_id):
            raise Invalid.of({"Last-Event-ID": "is not an id that this stream has given"})
        return cls(*map(int, event_id.split("-")))

    def __str__(self) -> str:
        return f"{self.generation}-{self.position}"


@dataclass(frozen=True)
class Update:
    entries: Sequence[Entry]
    place: FeedPlace
    """Where a listener that has taken them stands."""
    reset: bool = False
    """The listener must forget its rows, because all that there are come next."""
    as_of: datetime | None = None
    fresh: bool | None = None
    """None while the listener is catching up."""
    stale_because: Staleness | None = None


@dataclass(eq=False)
class _Listener:
    waiting: list[Entry] = field(default_factory=list)
    behind: bool = False
    alarm: Alarm = field(default_factory=Alarm)

    def give(self, entries: list[Entry]) -> None:
        if self.behind or len(self.waiting) >= _MOST_WAITING:
            self.waiting, self.behind = [], True
        else:
            self.waiting += entries
        self.alarm.ring()


class Channel:
    """Reads one view's feed while anybody listens."""

    def __init__(self, view: str, db: Database, registry: Registry, wakeups: Wakeups) -> None:
        self.place = FeedPlace(0, 0)
        self._view = view
        self._db = db
        self._registry = registry
        self._wakeups = wakeups
        self._listeners: defaultdict[bytes | None, set[_Listener]] = defaultdict(set)
        self._reading: asyncio.Task[None] | None = None
        self._is_open = asyncio.Event()
        self._feed: Feed
        self._owner_fields: tuple[str, ...] = ()
        self._as_of: datetime | None = None
        self._fresh_until = 0.0
        self._reason: Staleness | None = None
        self._told: Staleness | None = "lag"

    @property
    def freshness(self) -> tuple[datetime | None, bool, Staleness | None]:
        """It runs out by itself, since a feed that cannot be read says nothing."""
        reason = self._reason or (None if monotonic() < self._fresh_until else "lag")
        return self._as_of, reason is None, reason

    @contextmanager
    def listening(self, owner: Owner | None) -> Iterator[_Listener]:
        # Which digest counts depends on the live generation, so the listener stands under both.
        listener = _Listener()
        digests: list[bytes | None] = (
            [owner_digest(owner, alone=each) for each in (True, False)] if owner else [None]
        )
        if not self._listeners:
            self._is_open, self.place = asyncio.Event(), FeedPlace(0, 0)
            # Not in the context of the request that happens to come first.
            reading = keep_running(f"live updates of {self._view}", self._read)
            self._reading = asyncio.create_task(reading, context=Context())
        for digest in digests:
            self._listeners[digest].add(listener)
        try:
            yield listener
        finally:
            for digest in digests:
                self._listeners[digest].discard(listener)
                if not self._listeners[digest]:
                    del self._listeners[digest]
            if not self._listeners and self._reading:
                self._reading.cancel()

    async def opened(self) -> None:
        try:
            async with asyncio.timeout(_OPENING_PATIENCE):
                await self._is_open.wait()
        except TimeoutError:
            raise Unavailable(f"The changes of {self._view} cannot be read") from None

    async def close(self) -> None:
        await cancel(self._reading)

    def in_sight(
        self, entries: Sequence[Entry], sight: Sight, feed: Feed | None = None
    ) -> list[Entry]:
        """Each row once. One that is now another owner's is gone for this one."""
        shown = sorted({each.key: each for each in entries}.values(), key=lambda e: e.position)
        if owner := sight.owner:
            shown = [e if self._owns(owner, e) else replace(e, row=None) for e in shown]
        if hidden := sight.hidden(self._registry.views, (feed or self._feed).generation):
            shown = [replace(e, row=_blanked(e.row, hidden)) if e.row else e for e in shown]
        return shown

    async def catch_up(self, place: FeedPlace, sight: Sight) -> AsyncIterator[Update]:
        """With queries of its own. Where the feed does not reach back, all rows come anew."""
        feed, owner = self._feed, sight.owner
        digest = owner_digest(owner, alone=len(self._owner_fields) < 2) if owner else None
        generation = feed.generation.id
        while True:
            head = await feed.head()
            if head is None or not head.live:
                raise Unavailable("Another generation has become the live one")
            if place.generation != generation or not head.continues(place.position):
                yield Update([], FeedPlace(0, 0), reset=True)
                async for entries in self._all_rows(feed, owner):
                    yield Update(self.in_sight(entries, sight, feed), FeedPlace(0, 0))
                place = FeedPlace(generation, head.position)
                continue
            batch = await feed.changes(place.position, _BATCH, digest)
            place = _beyond(place, batch, head)
            yield Update(self.in_sight(batch.entries, sight, feed), place)
            if batch.last:
                return

    async def _all_rows(self, feed: Feed, owner: Owner | None) -> AsyncIterator[list[Entry]]:
        shape, query = feed.generation.shape, Query(limit=100)
        if owner is not None:
            if owner.field not in self._owner_fields:
                return
            query.filters.append(owned_by(shape.by_name[owner.field], owner.id))
        while True:
            page = PageStatement(feed.generation, query)
            fetched = await self._db.fetch(page.text, *page.arguments)
            records = [each for each in fetched if each["key"]]
            rows = structs_of(shape.by_name.values(), [each[4:] for each in records])
            yield [Entry(row.key, row) for row in rows]
            if not (records and page.may_go_on(records)):
                return
            query = query.following(records[-1])

    def _owns(self, owner: Owner, entry: Entry) -> bool:
        value = as_row(entry.row).get(owner.field) if entry.row else None
        return owner.field in self._owner_fields and value is not None and str(value) == owner.id

    async def _read(self) -> None:
        """Until the feed must be opened again, to keep it or because another is the live one."""
        generation = await self._registry.live(self._view)
        feed, owner = Feed(self._db, generation), owner_of(self._registry.views, generation)
        position = await feed.open(owner)
        renew_at = monotonic() + _RENEW_EVERY
        with self._wakeups.listen(PROJECTED) as alarm, suppress(UndefinedTableError):
            while monotonic() < renew_at and (head := await feed.head()) and head.live:
                if owner not in (None, head.owner):
                    await asyncio.sleep(1)
                    return
                self._feed = feed
                self._owner_fields = owner_fields(self._registry.views, generation)
                if self.place.generation != generation.id or not head.continues(self.place[1]):
                    self.place = FeedPlace(generation.id, max(position, head.position))
                    for listener in self._everyone():
                        listener.behind = True
                        listener.alarm.ring()
                elif head.position > self.place.position and not await self._pass_on(head):
                    continue
                self._note_freshness(head)
                self._is_open.set()
                await asyncio.sleep(0.02)
                await alarm.wait(0.5)

    async def _pass_on(self, head: FeedHead) -> bool:
        """True if that was the last batch."""
        batch = await self._feed.changes(self.place.position, _BATCH)
        by_owner: dict[bytes | None, list[Entry]] = {None: batch.entries} if batch.entries else {}
        for entry in batch.entries:
            by_owner.setdefault(entry.owner, []).append(entry)
        for digest, entries in by_owner.items():
            for listener in self._listeners.get(digest, ()):
                listener.give(entries)
        self.place = _beyond(self.place, batch, head)
        return batch.last

    def _note_freshness(self, head: FeedHead) -> None:
        self._as_of, self._fresh_until, self._reason = head.as_of, 0.0, head.stale_because
        if head.as_of:
            lag = (head.now - head.as_of).total_seconds()
            self._fresh_until = monotonic() + self._feed.generation.shape.max_lag - lag
        if self._told != (reason := self.freshness[2]):
            self._told = reason
            for listener in self._everyone():
                listener.alarm.ring()

    def _everyone(self) -> Iterator[_Listener]:
        return (listener for listeners in self._listeners.values() for listener in listeners)


def _blanked(row: Struct, hidden: Hidden) -> Struct:
    return type(row)(*hidden.blanked(as_row(row)).values())


def _beyond(place: FeedPlace, batch: Changes, head: FeedHead) -> FeedPlace:
    reached = batch.entries[-1].position if batch.entries else place.position
    return FeedPlace(place.generation, max(reached, head.position) if batch.last else reached)
