"""Comparing one source's parts with its producer's export.

A difference is only a suspect, because its event may be on the way. It is drift if it is still
there once the view holds everything that was committed before it was seen.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from pydantic_core import from_json

from orderloom.db.pages import key_pages
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import OrderloomError, Unavailable
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import BATCH_BYTES
from orderloom.events.sources.exports import Entity, Export
from orderloom.events.sources.source import Source
from orderloom.events.subscriptions.letters import digest_of
from orderloom.events.subscriptions.progress import Position
from orderloom.telemetry.logs import log
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import AUTHORITATIVE, Part, part_key
from orderloom.views.generations.position import Positions
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.loading import UNNAMED_EVENTS
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers
from orderloom.views.reconcile import repairs
from orderloom.views.reconcile.findings import Findings
from orderloom.views.reconcile.verdicts import Verdict, judge
from orderloom.views.reports import NO_EXPORT, DriftKind, SourceDrift

SETTLE_PATIENCE = 20.0
"""Seconds that changes in flight get to arrive."""

_AT_ONCE = 1000

_sql = Statements(__file__)


class _Unchecked(Exception):
    """Says why the check cannot go on."""


class _SeenKeys:
    """A set at eight bytes a key, so that checking millions takes little memory."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, key: str) -> None:
        digest = digest_of(key)
        self._buckets[digest % 16384] += digest.to_bytes(8, signed=True)

    def __contains__(self, key: str) -> bool:
        digest = digest_of(key)
        return digest.to_bytes(8, signed=True) in self._buckets[digest % 16384]


class SourceCheck:
    def __init__(
        self,
        writers: Writers,
        positions: Positions,
        main_db: Database,
        generation: Generation,
        view: View,
        source: Source,
        findings: Findings,
    ) -> None:
        self._writers = writers
        self._positions = positions
        self._main_db = main_db
        self._generation = generation
        self._view = view
        self._source = source
        self._parameters = [each for each in view.takers if each.source.name == source.name]
        self._findings = findings
        self._report = findings.report
        self._found = SourceDrift(source=source.name)
        self._seen = _SeenKeys()
        self._suspects: list[Part] = []
        self._must_settle = True
        self._report.sources.append(self._found)

    async def run(self, export: Export | None) -> None:
        if export is None:
            self._found.unchecked = NO_EXPORT
            return
        size, known = self._report.sample, await self._findings.known(self._source.name)
        try:
            await (self._check_all(export) if size is None else self._check(export, size, known))
            await self._confirm()
        except _Unchecked as reason:
            self._found.unchecked = str(reason)
        if not self._found.unchecked:
            await self._findings.clear(self._source.name, None if size is None else known)

    async def repeat_repairs(self, export: Export, keys: list[str] | None) -> str | None:
        """Make these entities, or else all, agree with the export. Returns why not, if it cannot.

        The log is known to be wrong, so there is no false alarm to wait out.
        """
        self._must_settle = False
        try:
            if keys is None:
                await self._check_all(export)
            else:
                await self._compare(self._exported(export, keys))
                await self._suspect_extra(keys)
            await self._confirm()
        except _Unchecked as reason:
            return str(reason)
        return self._found.unchecked

    async def _check_all(self, export: Export) -> None:
        await self._compare(export.events(self._main_db))
        async for keys in key_pages(partial(self._own_keys, _sql.next_keys), _AT_ONCE):
            await self._suspect_extra(keys)

    async def _check(self, export: Export, size: int, known: list[str]) -> None:
        db, own = self._main_db, list({*known, *await self._own_keys(_sql.sample_of_keys, size)})

        async def both_samples() -> AsyncGenerator[Event, None]:
            for event in await export.sample(db, size):
                yield event
            async with aclosing(self._exported(export, own)) as events:
                async for event in events:
                    yield event

        await self._compare(both_samples())
        await self._suspect_extra(own)

    async def _exported(self, export: Export, wanted: list[str]) -> AsyncGenerator[Event, None]:
        """The events of the parts with these keys, apart from those that have been seen."""
        if unseen := [key for key in wanted if key not in self._seen]:
            keys = {key if self._source.whole_state else from_json(key)[0] for key in unseen}
            async with aclosing(export.events(self._main_db, keys=keys)) as events:
                async for event in events:
                    # A history's key brings all of an entity's events, sampled ones too.
                    if self._key(event) not in self._seen:
                        yield event

    async def _compare(self, events: AsyncGenerator[Event, None]) -> None:
        batch, size = list[Event](), 0
        async with aclosing(events):
            while event := await self._next(events):
                self._seen.add(self._key(event))
                batch.append(event)
                size += len(event.data or "")
                if len(batch) == _AT_ONCE or size >= BATCH_BYTES:
                    await self._suspect(await self._parts_of(batch))
                    batch, size = [], 0
        await self._suspect(await self._parts_of(batch))

    async def _next(self, events: AsyncGenerator[Event, None]) -> Event | None:
        try:
            event = await anext(events, None)
        except Unavailable:
            raise
        except Exception as error:
            log.error("an export failed", source=self._source.name, exc_info=error)
            cause = str(error) if isinstance(error, OrderloomError) else type(error).__name__
            raise _Unchecked(f"its export failed: {cause}") from None
        if event and not self._source.versioned and event.source == Entity.source:
            raise _Unchecked(UNNAMED_EVENTS)
        if event and not self._source.claims(event.type):
            raise _Unchecked(f"its export has a {event.type}, which is not one of its types")
        return event

    def _key(self, event: Event) -> str:
        return part_key(self._source, event)

    async def _parts_of(self, events: list[Event]) -> list[Part]:
        arrivals = Arrivals(self._view, self._writers.views.sources)
        for event in events:
            arrivals.take(self._source.name, event)
        await arrivals.decode(self._writers.guard)
        parts = list(arrivals.candidates({}))
        self._found.checked += len(parts) // len(self._parameters)
        for letter in arrivals.letters[:1]:
            self._found.unchecked = f"its export has entities that cannot be read: {letter.cause}"
        return parts

    async def _suspect_extra(self, keys: list[str]) -> None:
        """An entity that the export lacks is one that it says was deleted, at no known version."""
        lacking = [key for key in keys if key not in self._seen]
        self._found.checked += len(lacking)
        await self._suspect(
            [Part(p.number, key, 0, 0, None) for p in self._parameters for key in lacking]
        )

    async def _suspect(self, parts: Collection[Part]) -> None:
        async with self._writers.db.connection() as connection:
            verdicts = await judge(
                connection, self._generation, self._source, parts, self._report.at
            )
        self._suspects += [verdict.exported for verdict in verdicts]
        size = sum(len(part.data or "") for part in self._suspects)
        if len(self._suspects) >= 10 * _AT_ONCE or size >= BATCH_BYTES:
            await self._confirm()

    async def _confirm(self) -> None:
        if not self._suspects:
            return
        suspects, self._suspects = self._suspects, []
        now = await self._main_db.now()

        def settled(position: Position) -> bool:
            return position.as_of is not None and position.as_of >= now

        if self._must_settle and not settled(
            await self._positions.wait(self._generation, settled, SETTLE_PATIENCE)
        ):
            raise _Unchecked(
                f"{len(suspects):,} of its entities differ, but the view is behind and their "
                "events may be on the way: see `orderloom views list` and `orderloom relays list`"
            )
        for start in range(0, len(suspects), _AT_ONCE):
            async with self._writers.open(self._generation) as writer:
                chunk, began = suspects[start : start + _AT_ONCE], self._report.at
                verdicts = await judge(
                    writer.connection, self._generation, self._source, chunk, began
                )
                verdicts = await self._without_pruned(verdicts)
                if verdicts and self._findings.repair:
                    await self._mend(writer, verdicts)
            found: dict[str, DriftKind] = {each.exported.key: each.kind for each in verdicts}
            for kind in found.values():
                setattr(self._found, kind, getattr(self._found, kind) + 1)
            await self._findings.add(self._source.name, found)

    async def _without_pruned(self, verdicts: list[Verdict]) -> list[Verdict]:
        """An order may have been pruned since its export, and have left no part to show for it."""
        export = self._writers.views.sources.export_of(self._source)
        keys = [each.exported.key for each in verdicts if each.exported.data is not None]
        if not (self._source.any_version and export and keys):
            return verdicts
        async with aclosing(export.events(self._main_db, keys=keys)) as events:
            pruned = set(keys) - {event.key async for event in events}
        return [each for each in verdicts if each.exported.key not in pruned]

    async def _mend(self, writer: Writer, verdicts: list[Verdict]) -> None:
        parts = [replace(each.mended, rank=AUTHORITATIVE) for each in verdicts]
        ids = [(part.parameter, part.key) for part in parts]
        # A part that was altered by hand still has the digest of what it should hold.
        heads = {id: head._replace(digest=0) for id, head in (await writer.heads(ids)).items()}
        await writer.fetch(_sql.forget, *zip(*ids, strict=True))
        await writer.store(parts, heads)
        keys = [part.key for part in parts]
        await repairs.note(writer.connection, self._generation, self._source.name, keys)
        await writer.rebuild(self._view)

    async def _own_keys(self, statement: str, *arguments: object) -> list[str]:
        numbers = [parameter.number for parameter in self._parameters]
        statement = self._generation.sql(statement)
        return list(await self._writers.db.fetchval(statement, numbers, *arguments))
