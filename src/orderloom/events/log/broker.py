"""What the logs on brokers share: their watermarks and their reader."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from time import monotonic

from pydantic import BaseModel

from orderloom.errors import Misconfigured, OrderloomError, Unavailable
from orderloom.events.cloudevents import read_from_broker
from orderloom.events.envelope import Event, Watermark
from orderloom.events.log.protocol import Batch, Bookmarks, Bounds, Log, Offsets, Record
from orderloom.events.log.stream import LOOK_INTERVAL, Cursor, Message, Stream
from orderloom.events.log.watermarks import Horizon, Lookout, OwnOutbox

_GRACE = 3


def unsafe(what: str, dangers: Sequence[str], *, at_first_use: bool) -> OrderloomError:
    """The error for a stream whose settings could lose events.

    At first use it ends the process. Later it counts as an outage, so that a change to the broker
    does not stop orders.
    """
    refusal = Misconfigured if at_first_use else Unavailable
    return refusal(f"{what} is not safe to use. {'; '.join(dangers)}.")


class StoredWatermark(BaseModel):
    log: str
    watermark: Watermark


class Absences:
    """Whoever deletes a stream may be about to make it anew, and gets a moment to do so."""

    def __init__(self) -> None:
        self._missing_since: dict[str, float | None] = {}

    def present(self, name: str) -> None:
        self._missing_since[name] = None

    def missing(self, name: str) -> None:
        """Raise `Unavailable` just after a deletion. If it returns, the caller makes the stream."""
        if name in self._missing_since:
            since = self._missing_since[name] = self._missing_since[name] or monotonic()
            if monotonic() - since < _GRACE:
                raise Unavailable(f"{name} has been deleted from the broker")


class BrokerLog(Log, Stream):
    """Events are CloudEvents on one stream. Watermarks are on a second, which keeps the latest.

    Asking for the bounds also makes the streams, if they are not there.
    """

    def __init__(self, outbox: OwnOutbox) -> None:
        self.lookout = Lookout(outbox, self._look)

    @abstractmethod
    async def _send(self, events: Sequence[Event]) -> None: ...

    @abstractmethod
    async def _store_watermark(self, relay: str, body: bytes) -> None: ...

    @abstractmethod
    async def _load_watermarks(self) -> list[bytes]: ...

    async def append(self, events: Sequence[Event], watermark: Watermark | None = None) -> None:
        if events:
            await self._send(events)
        if watermark:
            # Use the end of the whole log, and not this relay's last event. The watermark then also
            # covers producers that write to the broker without a relay.
            bounds = await self.bounds()
            stored = StoredWatermark(
                log=bounds.identity, watermark=replace(watermark, offsets=bounds.end)
            )
            await self._store_watermark(watermark.relay, stored.model_dump_json().encode())

    async def reader(
        self,
        offsets: Offsets,
        identity: str,
        *,
        bookmarks: Bookmarks | None = None,
        types: Collection[str] | None = None,
    ) -> "_Reader":
        reader = _Reader(self, offsets, identity, bookmarks or {}, Horizon(types))
        await reader.cursor.check(offsets, 0)
        return reader

    async def watermarks(self) -> list[Watermark]:
        return (await self._look())[1]

    async def _look(self) -> tuple[Bounds, list[Watermark]]:
        bounds = await self.bounds()
        stored = map(StoredWatermark.model_validate_json, await self._load_watermarks())
        # A relay that fed an earlier log is still known, but has promised nothing about this one.
        return bounds, [
            each.watermark
            if each.log == bounds.identity
            else replace(each.watermark, time=None, offsets={})
            for each in stored
        ]


class _Reader:
    def __init__(
        self,
        log: BrokerLog,
        offsets: Offsets,
        identity: str,
        bookmarks: Bookmarks,
        horizon: Horizon,
    ) -> None:
        self.cursor = Cursor(log, self._look, identity, offsets, bookmarks)
        self._lookout = log.lookout
        self._horizon = horizon
        self._watermarks: list[Watermark] = []
        self._as_of: datetime | None = None

    async def read(self, limit: int, wait: float) -> Batch:
        cursor, deadline = self.cursor, monotonic() + wait
        while True:
            pause = min(max(deadline - monotonic(), 0), LOOK_INTERVAL)
            records = list(map(_record, await cursor.take(limit, pause)))
            previous = self._as_of
            self._as_of = self._horizon.as_of(self._watermarks, cursor.offsets)
            if records or self._as_of != previous or monotonic() >= deadline:
                return Batch(records, dict(cursor.offsets), self._as_of, dict(cursor.bookmarks))

    async def close(self) -> None:
        await self.cursor.close()

    async def _look(self, tolerance: float) -> Bounds:
        bounds, self._watermarks = await self._lookout.within(tolerance)
        return bounds


def _record(message: Message) -> Record:
    content = read_from_broker(message.headers, message.value)
    if isinstance(content, Event) and not content.time:
        content.time = message.time
    return Record(message.partition, message.position, content)
