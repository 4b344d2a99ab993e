"""Relaying an outbox table that another service made for itself."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from time import monotonic

import asyncpg

from orderloom.codec.exact import load_value
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Invalid, Unavailable
from orderloom.events.envelope import MAX_KEY_LENGTH, MAX_TYPE_LENGTH, Event, refusal
from orderloom.events.log.protocol import BATCH_BYTES, Log
from orderloom.events.producers.inputs.definition import OutboxTable
from orderloom.events.producers.inputs.promise import Promise
from orderloom.events.subscriptions.leases import Counts, Term

_BATCH = 2000
_WATERMARKS = 1.0

_sql = Statements(__file__)


class TableRelay:
    """It keeps no position: a row without `published_at` has not been sent, whatever its `seq`."""

    def __init__(
        self,
        table: OutboxTable,
        db: Database,
        log: Log,
        promise: Promise,
        check_type: Callable[[str], None],
    ) -> None:
        self._table = table
        self._db = db
        self._log = log
        self._promise = promise
        self._check_type = check_type
        self._names: dict[str, str] = {}

    async def run(self, term: Term, poll_interval: float) -> None:
        await self._promise.take_up()
        marked_at = -_WATERMARKS
        while True:
            began = monotonic()
            moved, time = await self.move()
            if time and began - marked_at >= _WATERMARKS:
                await self._promise.renew(time)
                marked_at = began
            if moved or marked_at == began:
                await term.advance(self._db, {}, self._promise.time, Counts(applied=moved))
            if not moved:
                # If the table lacks an index on its unsent rows, each look reads all of it. So the
                # longer a look takes, the longer the pause.
                await asyncio.sleep(max(poll_interval, min(10 * (monotonic() - began), 1)))

    async def move(self) -> tuple[int, datetime | None]:
        """One batch. Returns its size and, if it was the last, the time at which it was."""
        names = self._names = self._names or await self._find_names()
        time = await self._db.now()
        rows = await self._db.fetch(_sql.unsent.format_map(names), _BATCH, BATCH_BYTES)
        if rows:
            await self._log.append(list(map(self._event_of, rows)))
            await self._db.execute(_sql.mark_sent.format_map(names), [row["seq"] for row in rows])
        is_last = not rows or len(rows) == rows[0]["waiting"] < _BATCH
        return len(rows), time if is_last else None

    async def _find_names(self) -> dict[str, str]:
        """As SQL. A wrong name counts as an outage, since its owner may be about to migrate."""
        table, columns = self._table.name, self._table.columns
        found = await self._db.fetchrow(_sql.describe, table)
        if found is None:
            raise Unavailable(f"The outbox table {table} does not exist")
        quoted = dict(zip(found["names"], found["quoted"], strict=True))
        for ours, theirs in columns.items():
            if theirs and theirs not in quoted:
                raise Unavailable(
                    f"The outbox table {table} has no column {theirs}. "
                    f'Name the right one with columns={{"{ours}": ...}}.'
                )
        names = {ours: quoted[theirs] if theirs else "NULL" for ours, theirs in columns.items()}
        return names | {"table": found["name"]}

    def _event_of(self, row: asyncpg.Record) -> Event:
        """A row that cannot travel keeps its place, and ends as a dead letter of the views."""
        event_type, key, data = row["event_type"] or "untyped", row["entity_key"], row["payload"]
        event_id = row["event_id"] or f"{row['seq']}-{row['event_time'] or ''}"
        event = Event(
            event_type[:MAX_TYPE_LENGTH],
            (key or "")[:MAX_KEY_LENGTH] or None,
            row["entity_version"],
            None,
            row["event_time"],
            self._table.name,
            event_id[:MAX_KEY_LENGTH],
        )
        try:
            self._check_type(event.type)
            if (event.type, event.key, event.id) != (event_type, key or None, event_id):
                raise Invalid("its type, key or id is too long")
            if row["too_large"]:
                raise Invalid("the payload is over the limit of 512 KiB")
            if data is not None and load_value(data.encode(), "the payload") is not None:
                event.data = data.strip()
        except Invalid as error:
            event.data = refusal(str(error))
        return event
