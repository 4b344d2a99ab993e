"""Keeping a generation's parts equal to the rows of the views that it reads.

It follows the feed of each one's live generation. When another becomes the live one, or the feed
has a gap, every row is compared with its copy first. None of a user's code runs for any of this.
"""

import asyncio
from collections.abc import Mapping
from datetime import datetime
from time import monotonic

from msgspec import Struct

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Invalid
from orderloom.events.envelope import Event
from orderloom.events.subscriptions.leases import VACANT
from orderloom.events.subscriptions.letters import Letter
from orderloom.views.definition.joins import Many, names_in
from orderloom.views.definition.view import View
from orderloom.views.generations import reads
from orderloom.views.generations.feed import Feed
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import Part, row_key_of
from orderloom.views.generations.position import PROJECTED
from orderloom.views.generations.reads import Lower, Place, Read
from orderloom.views.generations.registry import Registry
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers
from orderloom.views.query.records import as_row, row_json

Rows = Mapping[str, Struct | None]
"""By key, with None for a row that is gone."""

_BATCH = 2000
_LOOK_EVERY = 1.0
"""Seconds. No wake-up tells of an `as_of` that has moved on without any change of a row."""
_CATCHING_UP_PAUSE = 0.2

_sql = Statements(__file__)


class LowerViews:
    def __init__(
        self, registry: Registry, writers: Writers, generation: Generation, view: View | None
    ) -> None:
        """Without `view`, which is the generation's code, it can only withdraw."""
        self._registry = registry
        self._writers = writers
        self._generation = generation
        self._view = view
        self._known: dict[int, Generation] = {}

    async def look(self) -> dict[str, Read]:
        """Not within a writer's transaction, which would then hold up the lower view."""
        db = self._writers.db
        found = await reads.reads_of(db, self._generation)
        for each in found.values():
            if each.lower.generation not in self._known:
                self._known[each.lower.generation] = await self._registry.get(each.lower.generation)
            if not each.lower.wanted:
                await Feed(db, self._known[each.lower.generation]).open(None, reads.WANTED_FOR)
                return await self.look()
        return found

    async def await_news(self) -> None:
        """Return when `take` has something to do, as after a commit or a promotion below."""
        with self._writers.wakeups.listen(PROJECTED, VACANT) as alarm:
            while not any(map(self._has_news, (await self.look()).values())):
                await alarm.wait(_LOOK_EVERY)

    async def take(self, writer: Writer) -> list[Place]:
        """Copy the next changed rows of each view."""
        connection, generation = writer.connection, self._generation
        before = await reads.reads_of(connection, generation)
        places = {name: await self._step(writer, read) for name, read in before.items()}
        # A view that is being switched further down may have given rows of both generations.
        for name, after in (await reads.reads_of(connection, generation)).items():
            place = places[name] = places[name]._replace(
                mixed_at=_latest(places[name].mixed_at, after.lower.mixed_at),
                stale_because=places[name].stale_because or after.lower.stale_because,
            )
            if place != after.place:
                await reads.save(connection, generation, name, place)
        return list(places.values())

    async def catch_up(self, patience: float = 0) -> list[Read]:
        """Take all that has changed by now, and return the reads for which that is not possible.

        Without the view's code, it waits for up to `patience` seconds for a projector to do so.
        """
        goals, deadline = await self.look(), monotonic() + patience
        while True:
            found = (await self.look()).items()
            behind = [read for name, read in found if not read.has_reached(goals[name].lower)]
            if self._view and not all(self._obstacle(each.lower) for each in behind):
                async with self._writers.open(self._generation) as writer:
                    await self.take(writer)
                    await writer.rebuild(self._view)
            elif behind and not self._view and monotonic() < deadline:
                await asyncio.sleep(_CATCHING_UP_PAUSE)
            else:
                return behind

    async def withdraw(self, read: Read) -> None:
        """For an erasure: drop the copies that are out of date, and queue the rows that show them.

        The stored place stays, so they are all taken again when that becomes possible.
        """
        place = _going_on(read)
        while not place.has_all_of(read.lower):
            async with self._writers.open(self._generation) as writer:
                rows, place = await self._next_rows(writer, read.lower, place)
                unlike = await writer.unlike(self._copies(read.lower.view, rows))
                gone = [
                    Part(part.parameter, part.key, 0, 0, None)
                    for part, head in unlike
                    if head and head.digest != part.digest
                ]
                await writer.mirror(gone, erasing=True)

    def feed(self, db: Connection | Database, lower: Lower) -> Feed:
        return Feed(db, self._known[lower.generation])

    async def rows_after(self, writer: Writer, lower: Lower, after: str) -> tuple[Rows, str | None]:
        """The next keys that have a row or a copy, and the last of them unless they are all."""
        page = await self.feed(writer.connection, lower).all_rows(after, _BATCH)
        number = next(e.number for e in self._generation.shape.parameters if e.view == lower.view)
        [(copied,)] = await writer.fetch(_sql.keys, number, after, page.next_after, _BATCH)
        last = copied[-1] if len(copied) == _BATCH else page.next_after
        rows = {key: row for key, row in page.rows().items() if last is None or key <= last}
        return dict.fromkeys(copied) | rows, last

    def parts_of(self, view: str, rows: Rows) -> tuple[list[Part], dict[str, str]]:
        """With the cause, by key, for each row that names no possible row of this view."""
        assert self._view
        joins = {each.number: each for each in self._view.parameters}
        parts, refused = self._copies(view, rows), {}
        for part in parts:
            if part.data and part.parameter in joins:
                try:
                    part.row_key = row_key_of(joins[part.parameter], part.key, rows[part.key])
                except Invalid as error:
                    refused[part.key] = str(error)
        return parts, refused

    def _copies(self, view: str, rows: Rows) -> list[Part]:
        numbers = [each.number for each in self._generation.shape.parameters if each.view == view]
        written = {key: None if row is None else _data(row) for key, row in rows.items()}
        return [
            Part(number, key, 0, 0, data, event=_change_of(view, key))
            for key, data in written.items()
            for number in numbers
        ]

    def _obstacle(self, lower: Lower) -> str | None:
        """Why the view's code cannot take that generation's rows."""
        assert self._view
        needed = self._view.lower_views[lower.view].needed_columns
        for each in self._view.parameters:
            if each.lower_view == lower.view and isinstance(each.join, Many):
                needed |= set(names_in(each.join.by))
        if lacking := sorted(needed - self._known[lower.generation].shape.by_name.keys()):
            return (
                f"The live generation of {lower.view} lacks {', '.join(lacking)}, which version "
                f"{self._view.version} of {self._view.name} reads. Make a version of either view "
                "live that fits the other."
            )
        return None

    def _has_news(self, read: Read) -> bool:
        lower, place = read.lower, read.place
        if obstacle := self._obstacle(lower):
            return place.cause != obstacle
        return not place.has_all_of(lower) or place != _level_with(place, lower)

    async def _step(self, writer: Writer, read: Read) -> Place:
        lower = read.lower
        if lower.generation not in self._known or lower.head is None:
            return read.place
        if obstacle := self._obstacle(lower):
            return read.place._replace(stale_because="stopped", cause=obstacle)
        place = _going_on(read)._replace(cause=None)
        if not place.has_all_of(lower):
            rows, place = await self._next_rows(writer, lower, place)
            await self.copy(writer, lower.view, rows)
        return _level_with(place, lower) if place.has_all_of(lower) else place

    async def copy(self, writer: Writer, view: str, rows: Rows) -> None:
        parts, refused = self.parts_of(view, rows)
        changed = await writer.mirror(parts)
        name = f"view {view}"
        letters = [Letter(refused.get(key, ""), _change_of(view, key), name) for key in changed]
        await writer.settle_letters(letters)

    async def _next_rows(self, writer: Writer, lower: Lower, place: Place) -> tuple[Rows, Place]:
        if place.filled_to is not None:
            rows, last = await self.rows_after(writer, lower, place.filled_to)
            return rows, place._replace(filled_to=last)
        batch = await self.feed(writer.connection, lower).changes(place.position, _BATCH)
        reached = [each.position for each in batch.entries[-1:]]
        rows = {each.key: each.row for each in batch.entries}
        if not batch.last:
            return rows, place._replace(position=reached[0])
        position = max([place.position, lower.head or 0, *reached])
        return rows, place._replace(position=position, settled=position)


def _going_on(read: Read) -> Place:
    """Its place, or else the start of a comparison of every row."""
    lower, place = read.lower, read.place
    if place.continues(lower):
        return place
    return place._replace(
        lower=lower.generation,
        position=lower.head or 0,
        settled=lower.head or 0,
        filled_to="",
        mixed_at=_latest(place.mixed_at, place.as_of),
    )


def _level_with(place: Place, lower: Lower) -> Place:
    cause = lower.stopped and f"{lower.view}, which it reads, has stopped: {lower.stopped}"
    return place._replace(as_of=lower.as_of, stale_because=lower.stale_because, cause=cause)


def _latest(*times: datetime | None) -> datetime | None:
    return max(filter(None, times), default=None)


def _data(row: Struct) -> str:
    fields = as_row(row)
    del fields["key"]
    return row_json(fields).decode()


def _change_of(view: str, key: str) -> Event:
    """What a dead letter names as its cause. It holds none of the row's values."""
    return Event(f"Row of {view}", key, None, None, None, "orderloom", key)
