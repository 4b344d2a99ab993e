"""Noticing that a database, or the log that it publishes to, has gone back.

A view cannot notice that it lacks events which it never read, or holds some that never happened.
The relay that sent them can.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from time import monotonic
from typing import Literal, Protocol, cast

from asyncpg import PostgresError
from pydantic import TypeAdapter

from orderloom.db.sql import Statements
from orderloom.events.envelope import Watermark
from orderloom.events.log.protocol import Log, LogBroken
from orderloom.events.producers.producer import Producer
from orderloom.telemetry.logs import log

Restored = Literal["database", "log"]


class Recovery(Protocol):
    @property
    def bypasses_the_outbox(self) -> bool:
        """Whether inputs or captured tables publish too, at times that the relay does not know."""

    async def recover(self, restored: Restored) -> None:
        """Have this deployment's sources published again."""


_INTERRUPTION = 2.0
"""Seconds without a watermark, after which a broker may have been restored."""
_IDLE_LOOKS = 5.0
"""Seconds between looks at the log's end while no events are sent."""
_TWIN_PATIENCE = 2.5
"""Seconds in which a relay of another copy of this database would show that it is running."""

_OFFSETS = TypeAdapter(dict[int, int])

_sql = Statements(__file__)


class RestoreWatch:
    def __init__(self, producer: Producer, target: Log, recovery: Recovery) -> None:
        self._producer = producer
        self._db = producer.db
        self._log = target
        self._recovery = recovery
        self._noted: datetime | None = None
        self._look_at = self._marked_at = -float("inf")

    async def mark(self, watermark: Watermark, *, has_sent: bool) -> None:
        """Put it on the log, unless that would hide a restore that has yet to be made up for."""
        stored = self._log.stored
        if stored and stored.db is self._db:
            # The database and its log are restored together, and a copy has a log of its own.
            await self._log.append([], watermark)
            return
        if stored and (has_sent or monotonic() >= self._look_at):
            await self._look_at_log()
            self._look_at = monotonic() + _IDLE_LOOKS
        elif not stored and monotonic() - self._marked_at > _INTERRUPTION:
            has_sent |= await self._look_at_broker()
        noted = await self._note()
        await self._log.append([], replace(watermark, noted=noted))
        if not stored and (has_sent or self._recovery.bypasses_the_outbox):
            await self._db.execute(_sql.note_sent, noted)
        self._marked_at = monotonic()

    async def _note(self) -> datetime:
        known, timeline = self._noted or await self._noted_on_log(), None
        # A hosted server may keep its write-ahead log to itself.
        with suppress(PostgresError):
            timeline = await self._db.fetchval(_sql.timeline)
        while not (noted := await self._db.fetchval(_sql.note, timeline, known)):
            await self._gone_back()
            await self._db.execute(_sql.start_anew)
            known = None
        self._noted = noted
        return cast(datetime, noted)

    async def _look_at_broker(self) -> bool:
        """Detect a restored broker by its watermarks. Its end offset may have grown back since."""
        sent, on_log = await self._db.fetchval(_sql.sent), await self._noted_on_log()
        if went_back := bool(sent and on_log and on_log < sent):
            await self._recovery.recover("log")
        return went_back

    async def _gone_back(self) -> None:
        if self._noted is None and await self._has_a_twin():
            log.error(
                "this database is a copy of one that still publishes to the same log",
                remedy="Stop this one, and run `DELETE FROM orderloom.producer` in it.",
            )
        else:
            log.warning("this database may have gone back, so its sources are backfilled")
            await self._recovery.recover("database")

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
                    await self._recovery.recover("log")
        await self._db.execute(
            _sql.note_seen, bounds.identity, _OFFSETS.dump_json(bounds.end).decode()
        )
