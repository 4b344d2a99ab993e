import asyncio
import json
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from orderloom import Unavailable
from orderloom.events.envelope import Event
from orderloom.events.sources.epochs import MARKERS, Clearing, is_among, marker_in
from tests.support.waiting import eventually

NOON = datetime(2024, 5, 1, 12, 0, 0, 123456, tzinfo=UTC)

INSERT = """INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
            SELECT 'Paid.v1', key, 1, '{}' FROM unnest($1::text[]) AS key"""


def event(key, version=1, data='{"n":1}', type="Paid.v1"):
    return Event(type, key, version, data, NOON, "tests", f"{key}/{version}")


def newest(events):
    """What a simple consumer has of a log whose versions only rise, by key."""
    states, latest = {}, {}
    for each in events:
        if isinstance(clearing := marker_in(each), Clearing):
            latest = {key: it for key, it in latest.items() if not _is_cleared(it, clearing)}
        elif each.type not in MARKERS:
            assert states.setdefault((each.key, each.version), each.data) == each.data, "a conflict"
            if each.key not in latest or each.version > latest[each.key].version:
                latest[each.key] = each
    return {key: json.loads(each.data) for key, each in latest.items() if each.data}


def _is_cleared(event, clearing):
    if event.type.partition(".")[0] not in clearing.types:
        return False
    if clearing.is_by_epoch:
        older = (event.epoch or 0) < clearing.epoch
    else:
        older = (event.time, event.version) < (
            clearing.before_time or event.time,
            clearing.before_version,
        )
    return older and is_among(event.source, clearing.producers)


def keys(count, prefix="k"):
    return [f"{prefix}{number}" for number in range(count)]


@asynccontextmanager
async def background(*coroutines):
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for task in tasks:
            with suppress(asyncio.CancelledError):
                await task


async def patiently(call):
    """Ride out an election, as the background loops do."""

    async def attempt():
        with suppress(Unavailable):
            return [await call()]

    return (await eventually(attempt, timeout=60))[0]


class Tail:
    """Reads a log and keeps all that it has seen."""

    def __init__(self, reader):
        self.reader = reader
        self.records, self.offsets, self.as_of = [], {}, None

    @property
    def events(self):
        return [record.content for record in self.records]

    @property
    def keys(self):
        return [each.key for each in self.events]

    async def read(self, limit=1000, wait=0.05):
        batch = await self.reader.read(limit, wait)
        assert len(batch.records) <= limit
        self.records += batch.records
        self.offsets, self.as_of = batch.offsets, batch.as_of
        return batch

    async def until(self, condition, limit=1000):
        async with asyncio.timeout(60):
            while not condition():
                await patiently(lambda: self.read(limit))
        return self

    async def count(self, count, limit=1000):
        return await self.until(lambda: len(self.records) >= count, limit)

    async def fresh(self):
        """Read on until it holds everything that has been committed by now."""
        now = datetime.now(UTC)
        return await self.until(lambda: self.as_of and self.as_of >= now)


@asynccontextmanager
async def tail(log, offsets=None):
    identity = (await patiently(log.bounds)).identity
    reader = await patiently(lambda: log.reader(offsets or {}, identity))
    try:
        yield Tail(reader)
    finally:
        await reader.close()


async def everything(log):
    end = (await patiently(log.bounds)).end
    async with tail(log) as seen:
        await seen.until(lambda: all(seen.offsets.get(part, 0) >= end[part] for part in end))
    return seen.events


async def changes(log):
    """Everything but the markers."""
    return [each for each in await everything(log) if each.type not in MARKERS]
