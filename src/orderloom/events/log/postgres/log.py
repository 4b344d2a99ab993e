"""The log as a table."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack
from datetime import datetime
from time import monotonic
from typing import NamedTuple

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.envelope import Event, Watermark, columns
from orderloom.events.log.protocol import (
    BATCH_BYTES,
    Batch,
    Bookmarks,
    Bounds,
    Handover,
    Log,
    LogBroken,
    Moved,
    Offsets,
    Record,
    TypeRule,
)
from orderloom.events.log.watermarks import Horizon, Lookout, OwnOutbox
from orderloom.events.stored import StoredEvents

_APPENDED = "log"
"""The wake-up that follows a commit to the log."""

_COMPACTION_STEP = 10_000

_sql = Statements(__file__)


class _Head(NamedTuple):
    identity: str
    compacted_to: int
    end: int
    epoch: int
    """The id of the latest, or 0."""


class PostgresLog(Log):
    """It has one partition, and is compacted but never truncated."""

    def __init__(
        self,
        db: Database,
        wakeups: Wakeups,
        outbox: OwnOutbox,
        poll_interval: float,
        set_up: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """`set_up` is called at first use, for a database that is only a broker."""
        self.db = db
        self.wakeups = wakeups
        self.poll_interval = poll_interval
        self.lookout = Lookout(outbox, self._look)
        self.stored = StoredEvents(db, "orderloom.log", place="position")
        self._set_up = set_up

    async def append(self, events: Sequence[Event], watermark: Watermark | None = None) -> None:
        await self.prepare()
        if events:
            await self.db.execute(_sql.append, *columns(events), [each.epoch for each in events])
        if mark := watermark:
            await self.db.execute(
                _sql.mark, mark.relay, mark.name, mark.time, mark.retired, mark.types, mark.noted
            )
        self.wakeups.send(_APPENDED)

    async def take_over(self, handover: Handover) -> Moved:
        if handover.db is not self.db:
            return await super().take_over(handover)
        statement = _sql.take_over.format(call=handover.call)
        [moved] = await self.db.fetch(statement, *handover.arguments)
        self.wakeups.send(_APPENDED)
        return Moved(*moved)

    async def reader(
        self,
        offsets: Offsets,
        identity: str,
        *,
        bookmarks: Bookmarks | None = None,
        types: Collection[str] | None = None,
    ) -> "_Reader":
        reader = _Reader(self, offsets, identity, Horizon(types))
        try:
            await reader.enter_latest_epoch()
        except BaseException:
            await reader.close()
            raise
        return reader

    async def bounds(self) -> Bounds:
        head, _ = await self._look()
        start = await self.db.fetchval(_sql.start)
        epochs = {row["id"]: row["position"] for row in await self.db.fetch(_sql.epochs)}
        latest = {next(iter(epochs), 0): 0}
        return Bounds(head.identity, latest | {0: start}, latest | {0: head.end}, epochs)

    async def watermarks(self) -> list[Watermark]:
        return (await self._look())[1]

    async def declare(self, rules: Sequence[TypeRule]) -> None:
        await self.prepare()
        if rules:
            await self.db.execute(_sql.declare, *zip(*rules, strict=True))

    async def hold(self, reader: str, offsets: Offsets | None) -> None:
        await self.prepare()
        if offsets is None:
            await self.db.execute(_sql.end_hold, reader)
        else:
            await self.db.execute(_sql.hold, reader, offsets.get(0, 0))

    async def compact(self, retention: float) -> int:
        await self._look()
        removed = 0
        while True:
            async with self.db.transaction(idle_timeout=10) as connection:
                start = await connection.fetchval(_sql.lock_compaction)
                end = await connection.fetchval(
                    _sql.end_of_aged, start, _COMPACTION_STEP, retention
                )
                if end == start:
                    return removed
                await connection.execute(_sql.keep, start, end)
                removed += await connection.fetchval(_sql.drop_superseded, start, end)
                await connection.execute(_sql.close_entities, start, end)

    async def prepare(self) -> None:
        if self._set_up:
            await self._set_up()
            self._set_up = None

    async def _look(self) -> tuple[_Head, list[Watermark]]:
        await self.prepare()
        while not (rows := await self.db.fetch(_sql.head)):
            await self.db.execute(_sql.begin)
        watermarks = [
            Watermark(
                relay, name, time, retired, {0: end}, None if types is None else tuple(types), noted
            )
            for *_, relay, name, time, retired, end, types, noted in rows
            if relay
        ]
        return _Head(*rows[0][:4]), watermarks


class _Reader:
    def __init__(self, log: PostgresLog, offsets: Offsets, identity: str, horizon: Horizon) -> None:
        self._log = log
        self._offset = offsets.get(0, 0)
        self._epochs = dict.fromkeys(offsets, 0)
        self._identity = identity
        self._horizon = horizon
        self._as_of: datetime | None = None
        self._at_end = False
        self._listening = ExitStack()
        self._alarm = self._listening.enter_context(log.wakeups.listen(_APPENDED))

    async def read(self, limit: int, wait: float) -> Batch:
        deadline = monotonic() + wait
        while True:
            tolerance = await self._pause(deadline - monotonic()) if self._at_end else 0
            self._at_end = False
            head, watermarks = await self._log.lookout.within(tolerance)
            records = await self._fetch(head, limit)
            self._at_end = self._offset == head.end
            previous = self._as_of
            self._as_of = self._horizon.as_of(watermarks, {0: self._offset})
            if records or self._as_of != previous or monotonic() >= deadline:
                return Batch(records, self._offsets, self._as_of)

    async def enter_latest_epoch(self) -> None:
        bounds = await self._log.bounds()
        bounds.check(self._offsets, self._identity)
        self._epochs = dict.fromkeys(bounds.end, 0)

    async def close(self) -> None:
        self._listening.close()

    @property
    def _offsets(self) -> dict[int, int]:
        return self._epochs | {0: self._offset}

    async def _pause(self, at_most: float) -> float:
        """Returns how old a look may now be. Readers that have to poll share their looks."""
        if at_most <= 0:
            return 0
        began = monotonic()
        interval = self._log.poll_interval
        await self._alarm.wait(min(self._log.wakeups.patience(interval), at_most))
        polling = self._log.wakeups.patience(interval) == interval
        return interval if polling and monotonic() - began > 0.95 * interval else 0

    async def _fetch(self, head: _Head, limit: int) -> list[Record]:
        if head.identity != self._identity:
            raise LogBroken.replaced()
        if head.epoch not in self._epochs:
            await self.enter_latest_epoch()
        if self._offset > head.end:
            raise LogBroken.shortened(0, head.end, self._offset)
        if self._offset == head.end:
            return []
        rows = await self._log.db.fetch(_sql.read, self._offset, head.end, limit, BATCH_BYTES)
        records = [
            Record(0, position, Event(type, key, version, data, time, source, id, epoch))
            for position, type, key, version, data, time, source, id, epoch in rows
        ]
        offset = records[-1].position + 1 if records else head.end
        if offset - self._offset != len(records):
            await self._check_holes([*(record.position for record in records), offset])
        self._offset = offset
        return records

    async def _check_holes(self, positions: list[int]) -> None:
        """Raise `LogBroken` for a gap between these positions that compaction has not left.

        Compaction may have gone on since the last look, so this looks again.
        """
        head, _ = await self._log.lookout.within(0)
        due = max(self._offset, head.compacted_to)
        for position in positions:
            if position > due:
                raise LogBroken.lost(0, due, position)
            due = max(due, position + 1)
