"""From captured rows to events on the log."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from orderloom.db.pool import Connection
from orderloom.events.envelope import MAX_KEY_LENGTH, Event, refusal
from orderloom.events.log.protocol import BATCH_BYTES, Log
from orderloom.events.producers.cdc.capture import Capture
from orderloom.events.producers.cdc.pgoutput import RelationColumn, Values
from orderloom.events.producers.herald import Herald
from orderloom.events.sources.epochs import Clearing, epoch_at

_BATCH = 2000


class CapturedRow(NamedTuple):
    capture: Capture
    key: str
    columns: tuple[RelationColumn, ...] = ()
    values: Values | None = None
    """None for a row that is gone."""


class _Stamped(NamedTuple):
    row: CapturedRow
    version: int
    time: datetime
    epoch: int | None


class Publisher:
    """Works in the caller's transaction, which must commit only after `flush`."""

    def __init__(self, connection: Connection, log: Log, herald: Herald, service: str) -> None:
        self.herald = herald
        self.published = 0
        self._connection = connection
        self._log = log
        self._service = service
        self._pending: defaultdict[tuple[Capture, tuple[RelationColumn, ...]], list[_Stamped]]
        self._pending = defaultdict(list)
        self._count = self._bytes = 0

    async def add(
        self, row: CapturedRow, version: int, time: datetime, epoch: int | None = None
    ) -> None:
        self._pending[row.capture, row.columns].append(_Stamped(row, version, time, epoch))
        self._count += 1
        self._bytes += sum(map(len, filter(None, row.values or ())))
        if self._count >= _BATCH or self._bytes >= BATCH_BYTES:
            await self.flush()

    async def truncate(self, capture: Capture, version: int, time: datetime) -> None:
        await self.flush()
        await self.herald.tell(
            Clearing(
                types=sorted(capture.source.families),
                epoch=epoch_at(time),
                producers=await self.herald.own_producers(),
                before_version=version,
            )
        )

    async def flush(self) -> None:
        for (capture, columns), changes in self._pending.items():
            await self._log.append(await self._events(capture, columns, changes))
        self._pending.clear()
        self.published += self._count
        self._count = self._bytes = 0

    async def _events(
        self, capture: Capture, columns: tuple[RelationColumn, ...], changes: Sequence[_Stamped]
    ) -> list[Event]:
        present = [row.values for row, *_ in changes if row.values]
        states = iter(await capture.data_of(self._connection, columns, present))
        source, events = capture.source, []
        for row, version, time, epoch in changes:
            key, data = row.key[:MAX_KEY_LENGTH], next(states) if row.values else None
            if key != row.key:
                data = refusal(f"its key is over {MAX_KEY_LENGTH} characters")
            # The same at every reading, and short whatever the key.
            event_id = f"{version}-{sha256(f'{source.name}/{key}'.encode()).hexdigest()[:20]}"
            events.append(
                Event(source.types[0], key, version, data, time, self._service, event_id, epoch)
            )
        return events
