"""What a backfill publishes: the entities of an export, or of a file and the log's tail."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from orderloom.calls.generators import iterate
from orderloom.codec.storable import check_name
from orderloom.db.pool import Database
from orderloom.errors import Invalid, OrderloomError, Unavailable
from orderloom.events.envelope import MAX_KEY_LENGTH, VERSIONS, Event, check_version
from orderloom.events.log.protocol import BATCH_BYTES, Log, LogBroken, Offsets
from orderloom.events.sources.exports import Entity, Export, ExportFailed, OwnExportFailed
from orderloom.events.sources.snapshots import Snapshot
from orderloom.events.sources.source import Source
from orderloom.events.subscriptions.subscription import reached
from orderloom.telemetry.logs import log

BATCH = 2000

Listing = AsyncGenerator[Event, None]


async def exported(export: Export, events: Listing) -> Listing:
    """An export's `events`, checked. Whatever goes wrong in users' code is `ExportFailed`."""
    source = export.source
    try:
        async with aclosing(events):
            async for event in events:
                yield _checked(source, event)
    except (Unavailable, ExportFailed):
        raise
    except Exception as error:
        log.error("an export failed", source=source.name, exc_info=error)
        cause = str(error) if isinstance(error, OrderloomError) else type(error).__name__
        raise OwnExportFailed(source.name, cause) from None


def all_of(export: Export, db: Database) -> Listing:
    return exported(export, export.events(db))


async def in_batches(events: Listing) -> AsyncGenerator[list[Event], None]:
    batch, size = list[Event](), 0
    async with aclosing(events):
        async for event in events:
            batch.append(event)
            size += len(event.data or "")
            if len(batch) == BATCH or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


async def on_the_log(source: Source, log: Log, offsets: Offsets | None = None) -> Listing:
    """The source's events from `offsets`, or else from the log's start, up to its present end."""
    bounds = await log.bounds()
    offsets = bounds.start if offsets is None else offsets
    reader = await log.reader(offsets, bounds.identity)
    try:
        while not reached(offsets, bounds.end):
            batch = await reader.read(BATCH, 1)
            offsets = batch.offsets
            for _, _, event in batch.records:
                if isinstance(event, Event) and source.claims(event.type):
                    yield event
    finally:
        await reader.close()


class FileListing:
    """A file is older than its backfill, so the changes since are published again with it."""

    def __init__(self, source: Source, path: Path, log: Log) -> None:
        self.snapshot = Snapshot(path)
        self._source = source
        self._log = log

    async def check(self) -> int:
        """Refuse the file before any of it is published, or count its entities."""
        header, bounds = self.snapshot.header, await self._log.bounds()
        count = 0
        async for event in iterate(self.snapshot.events):
            try:
                _checked(self._source, event)
            except Invalid as error:
                raise self._refusal(str(error)) from None
            count += 1
        if not count and header.source != self._source.name:
            raise self._refusal(f"it is of {header.source}")
        if header.log == bounds.identity:
            try:
                bounds.check(header.offsets, bounds.identity)
            except LogBroken:
                cause = "the log no longer holds all that followed it. Export it again"
                raise self._refusal(cause) from None
        return count

    async def events(self) -> Listing:
        # The newer ones first, so that no row goes back in between.
        for events in (self._tail(), iterate(self.snapshot.events)):
            async with aclosing(events):
                async for event in events:
                    yield _checked(self._source, event) if event.epoch is None else event

    async def _tail(self) -> Listing:
        header, bounds = self.snapshot.header, await self._log.bounds()
        # The offsets of another log say nothing about this one, and only the time is left.
        same_log = header.log == bounds.identity
        offsets = header.offsets if same_log else None
        async with aclosing(on_the_log(self._source, self._log, offsets)) as events:
            async for event in events:
                is_later = same_log or (event.time and event.time >= header.taken_at)
                if is_later and event.epoch is None:
                    event.epoch = 0
                    yield event

    def _refusal(self, cause: str) -> Invalid:
        return Invalid(f"{self.snapshot.path} is refused: {cause}.")


def _checked(source: Source, event: Event) -> Event:
    if not source.claims(event.type):
        raise Invalid(f"it holds a {event.type}, which {source.name} is not")
    if event.key is not None:
        check_name(event.key, "An entity's key", MAX_KEY_LENGTH)
    check_version(event.version)
    if not source.versioned and event.source == Entity.source:
        raise Invalid(
            "its source is unversioned, so each entity must give the id and the source of its "
            "event, as in Entity(event_id, None, state, source=...), or it would count twice"
        )
    if source.whole_state and event.version is None:
        # Any change that follows the backfill's beginning then wins over it.
        event.version = VERSIONS[0]
    return event
