"""Noticing that a database, or the log that it publishes to, has gone back.

A view cannot notice that it lacks events which it never read, or holds some that never happened.
The relay that sent them can.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from time import monotonic

from asyncpg import PostgresError
from pydantic import TypeAdapter

from orderloom.db.sql import Statements
from orderloom.events.log.protocol import Log, LogBroken
from orderloom.events.producers.producer import Producer
from orderloom.telemetry.logs import log

Recover = Callable[[str], Awaitable[None]]
"""Has this database's sources published again. It is given the cause."""

GONE_BACK = "its producer's database has gone back"

_IDLE_LOOKS = 5.0
"""Seconds between looks at the log's end while no events are sent."""
_TWIN_PATIENCE = 2.5
"""Seconds in which a relay of another copy of this database would show that it is running."""

_OFFSETS = TypeAdapter(dict[int, int])

_sql = Statements(__file__)


class RestoreWatch:
    def __init__(self, producer: Producer, target: Log, recover: Recover) -> None:
        self._producer = producer
        self._db = producer.db
        self._log = target
        self._recover = recover
        self._noted: datetime | None = None
        self._look_at = 0.0

    async def note(self, time: datetime, *, has_sent: bool) -> datetime | None:
        """Call it before each watermark, which has to carry what it returns."""
        stored = self._log.stored
        if stored and stored.db is self._db:
            # The database and its log are restored together, and a copy has a log of its own.
            return None
        known, timeline = self._noted or await self._noted_on_log(), None
        # A hosted server may keep its write-ahead log to itself.
        with suppress(PostgresError):
            timeline = await self._db.fetchval(_sql.timeline)
        if not await self._db.fetchval(_sql.note, time, timeline, known, False):
            await self._gone_back()
            await self._db.execute(_sql.note, time, timeline, known, True)
        self._noted = time
        # A broker's end tells nothing once it has grown again. Only PostgreSQL shows a restore.
        if stored and (has_sent or monotonic() >= self._look_at):
            await self._look_at_log()
            self._look_at = monotonic() + _IDLE_LOOKS
        return time

    async def _gone_back(self) -> None:
        if self._noted is None and await self._has_a_twin():
            log.error(
                "this database is a copy of one that still publishes to the same log",
                remedy="Stop this one, and run `DELETE FROM orderloom.producer` in it.",
            )
        else:
            log.warning("this database may have gone back, so its sources are backfilled")
            await self._recover(GONE_BACK)

    async def _has_a_twin(self) -> bool:
        """A backfill from a copy, such as one made for staging, would overrule the original."""
        before = await self._noted_on_log()
        await asyncio.sleep(_TWIN_PATIENCE)
        after, here = await self._noted_on_log(), await self._db.fetchval(_sql.noted)
        return after is not None and after != before and (here is None or here < after)

    async def _noted_on_log(self) -> datetime | None:
        own = await self._producer.id()
        return next(
            (each.noted for each in await self._log.watermarks() if each.relay == own), None
        )

    async def _look_at_log(self) -> None:
        # The record first, because another relay may note a later end at any moment.
        seen = await self._db.fetch(_sql.seen)
        bounds = await self._log.bounds()
        for identity, end in seen:
            try:
                bounds.check(_OFFSETS.validate_json(end), identity)
            except LogBroken:
                if identity == bounds.identity:
                    await self._recover("the log has gone back, and lost some of its events")
        await self._db.execute(
            _sql.note_seen, bounds.identity, _OFFSETS.dump_json(bounds.end).decode()
        )
