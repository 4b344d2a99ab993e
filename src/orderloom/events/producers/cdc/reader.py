"""Follows the captured tables: a snapshot first, and then the slot."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from time import monotonic

import asyncpg

from orderloom.cluster.loops import keep_running
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Misconfigured
from orderloom.events.envelope import Watermark
from orderloom.events.log.protocol import APPEND_TIMEOUT, Log
from orderloom.events.producers.cdc.capture import Capture
from orderloom.events.producers.cdc.changes import Assembler
from orderloom.events.producers.cdc.publisher import Publisher
from orderloom.events.producers.cdc.shape import TableShape
from orderloom.events.producers.cdc.slot import NeedsSnapshot, Stopped, relay_id, slot_name, turn
from orderloom.events.producers.cdc.snapshot import prepare_snapshot, take_snapshot
from orderloom.events.producers.herald import Herald
from orderloom.events.producers.producer import Producer
from orderloom.settings import Settings
from orderloom.telemetry.logs import log

_PEEK = 20_000
"""Messages for one read of the slot. Each read decodes some old WAL again, so reads are large."""
_WATERMARKS = 1.0
_STOPPED_PAUSE = 1.0
_OLD_CODE_LEAVES_IN = 30.0
"""Seconds for which a reader stands by when another's function keeps replacing its own."""

_sql = Statements(__file__)


class CaptureReader:
    """Any number may run for one database. They take turns, and the slot holds the position."""

    def __init__(
        self,
        captures: Sequence[Capture],
        db: Database,
        log: Log,
        herald: Herald,
        settings: Settings,
    ) -> None:
        self._captures = captures
        self._db = db
        self._log = log
        self._herald = herald
        self._producer = Producer(db, settings.service_name)
        self._poll_interval = settings.poll_interval
        self._patience = settings.node_timeout + APPEND_TIMEOUT
        self._marked_at = self._complained_at = self._recoded_at = -float("inf")
        self._complaint = ""

    async def run(self) -> None:
        await keep_running("cdc", self._take_turn)

    async def catch_up(self) -> tuple[int, datetime]:
        """Publish all that has been committed. Returns how many events, and as of when."""
        [(time, goal)] = await self._db.fetch(_sql.now)
        slot, service = await slot_name(self._producer), await self._producer.name()
        published, position = 0, -1
        while position < goal:
            async with turn(self._db, self._patience) as connection:
                publisher = Publisher(connection, self._log, self._herald, service)
                position = await self._step(connection, publisher, slot, goal)
            published += publisher.published
            # Move the slot on only now, when the log has the events.
            if position >= 0:
                async with turn(self._db, self._patience) as connection:
                    await connection.execute(_sql.advance, slot, position)
        return published, time

    async def snapshot(self) -> int:
        """Start afresh, and count the events."""
        async with turn(self._db, self._patience) as connection:
            await prepare_snapshot(connection, self._captures)
        published, time = await self.catch_up()
        await self._mark(time)
        return published

    async def _take_turn(self) -> None:
        began = monotonic()
        try:
            _, time = await self.catch_up()
        except Stopped as stop:
            if isinstance(stop, NeedsSnapshot) and str(stop) != self._complaint:
                types = {name for each in self._captures for name in each.source.families}
                await self._herald.lose(types, await self._producer.name(), stop.cause)
            if str(stop) != self._complaint or began - self._complained_at > 60:
                self._complaint, self._complained_at = str(stop), began
                log.error("change data capture has stopped", cause=str(stop))
            await asyncio.sleep(_STOPPED_PAUSE)
            return
        self._complaint = ""
        if began - self._marked_at >= _WATERMARKS:
            await self._mark(time)
        await asyncio.sleep(max(self._poll_interval, min(monotonic() - began, 1)))

    async def _step(
        self, connection: Connection, publisher: Publisher, slot: str, goal: int
    ) -> int:
        """Do what is due. Returns the position up to which all is published, or -1."""
        recorded = {row["source"]: row for row in await connection.fetch(_sql.tables)}
        if unknown := recorded.keys() - {capture.source.name for capture in self._captures}:
            raise NeedsSnapshot(f"this code does not capture the source {min(unknown)}")
        if len(recorded) < len(self._captures):
            # First, so that views wait even for a capture that cannot start.
            await self._mark(None)
            # The publication has to be committed before the slot is made.
            if not await prepare_snapshot(connection, self._captures):
                await take_snapshot(connection, self._captures, slot, publisher)
            return -1
        position = await connection.fetchval(_sql.position, slot)
        if position is None:
            raise NeedsSnapshot(f"its replication slot {slot} is gone, or has lost its WAL")
        by_table = await self._check_tables(connection, recorded)
        for capture in self._captures:
            if cause := await self._unreported_change(connection, capture, recorded):
                try:
                    await prepare_snapshot(connection, self._captures)
                except Misconfigured as error:
                    raise Stopped(str(error)) from None
                log.info(
                    "the captured tables are published afresh", table=capture.table, cause=cause
                )
                return -1
        if position >= goal:
            return int(position)

        shift = next(iter(recorded.values()))["version_shift"]
        assembler, messages = Assembler(by_table), 0
        async for (data,) in connection.cursor(_sql.peek, slot, goal, _PEEK, prefetch=500):
            messages += 1
            if finished := assembler.feed(data):
                transaction, commit = finished
                # The commit's position, because a change's own may be older than the snapshot.
                position, version = commit.end, commit.end + shift
                for row in transaction.rows.values():
                    await publisher.add(row, version, commit.time)
                for capture in transaction.truncated:
                    await publisher.truncate(capture, version, commit.time)
        await publisher.flush()
        # Move on to the goal even if no captured table changed. Otherwise the slot would keep all
        # the WAL that other tables write.
        return int(position if messages >= _PEEK else max(position, goal))

    async def _check_tables(
        self, connection: Connection, recorded: dict[str, asyncpg.Record]
    ) -> dict[int, list[Capture]]:
        names = [capture.table for capture in self._captures]
        by_table = defaultdict(list)
        ids = await connection.fetchval(_sql.published, names)
        for capture, table_id in zip(self._captures, ids, strict=True):
            then = recorded[capture.source.name]
            if (table_id, str(capture.key)) != (then["table_id"], then["key_column"]):
                raise NeedsSnapshot(
                    f"{capture.table} was replaced, got another key or left the publication"
                )
            by_table[table_id].append(capture)
        return by_table

    async def _unreported_change(
        self, connection: Connection, capture: Capture, recorded: dict[str, asyncpg.Record]
    ) -> str | None:
        """Why the rows that have been published may be wrong, though the WAL has no word of it."""
        then = recorded[capture.source.name]
        if then["code"] not in (None, capture.code):
            if monotonic() - self._recoded_at < _OLD_CODE_LEAVES_IN:
                raise Stopped(f"Another relay has a different function for {capture.table}.")
            self._recoded_at = monotonic()
            return "its function has changed"
        shape = await TableShape.of(connection, then["table_id"])
        earlier = TableShape.model_validate_json(then["shape"]) if then["shape"] else None
        if shape != earlier:
            if earlier and not await shape.has_the_rows_of(earlier, connection):
                return "it was altered"
            known = shape.model_dump_json(), capture.code
            await connection.execute(_sql.note_shape, capture.source.name, *known)
        return None

    async def _mark(self, time: datetime | None) -> None:
        name = f"{await self._producer.name()} (CDC)"
        await self._log.append([], Watermark(await relay_id(self._producer), name, time))
        if time:
            self._marked_at = monotonic()
