"""Comparing one source's parts with its producer's export.

A difference is only a suspect, because its event may be on the way. It is drift if it is still
there once the view holds everything that was committed before it was seen.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic_core import from_json

from orderloom.calls.quarantine import KILLS_ITS_PROCESS, KillsItsProcess, contain_recurring
from orderloom.db.pages import key_pages
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import OrderloomError
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import BATCH_BYTES, Log
from orderloom.events.producers.backfills.backfills import Backfills
from orderloom.events.producers.backfills.jobs import Request
from orderloom.events.producers.backfills.listings import exported, in_batches
from orderloom.events.producers.backfills.scope import whose_are_they
from orderloom.events.sources.epochs import epoch_at, is_among
from orderloom.events.sources.exports import Export, ExportFailed, OwnExportFailed
from orderloom.events.sources.source import part_key
from orderloom.events.subscriptions.letters import digest_of
from orderloom.events.subscriptions.progress import Position
from orderloom.events.subscriptions.subscription import reached
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.parts import Part
from orderloom.views.generations.position import Positions
from orderloom.views.projection import doubts
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.writers import Writers
from orderloom.views.reconcile.findings import Findings
from orderloom.views.reconcile.verdicts import Verdict, judge
from orderloom.views.reports import DriftKind, SourceDrift

SETTLE_PATIENCE = 20.0
"""Seconds that changes in flight get to arrive."""

_AT_ONCE = 1000
_FEW = 10
"""A repair may delete this many entities, even if they are most of their source."""

_GONE_BACK = "its producer has gone back: its export contradicts its events"
_UNREPORTED_DELETIONS = (
    "its table has lost rows that Debezium did not report, as after a truncation that the "
    "connector skipped, or a snapshot of an empty table"
)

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


@dataclass(frozen=True)
class Means:
    """What every check works with."""

    writers: Writers
    positions: Positions
    holdings: Holdings
    backfills: Backfills
    log: Log
    main_db: Database


class SourceCheck:
    def __init__(
        self, means: Means, generation: Generation, view: View, export: Export, findings: Findings
    ) -> None:
        self._means = means
        self._writers = means.writers
        self._main_db = means.main_db
        self._generation = generation
        self._view = view
        self._export = export
        self._source = source = view.sources[export.source.name]
        self._parameters = [each for each in view.takers if each.source.name == source.name]
        self._findings = findings
        self._report = findings.report
        self._found = SourceDrift(source=source.name)
        self._seen = _SeenKeys()
        self._suspects: list[Part] = []
        self._epoch = 0
        self._producers: set[str] | None = None
        self._distrusted: dict[str, str] = {}
        """By producer, why entities that were not checked are probably wrong too."""
        self._contradicted: set[str] = set()
        """The producers of the entities that differ."""
        self._report.sources.append(self._found)

    async def run(self) -> None:
        name, size, db = self._source.name, self._report.sample, self._writers.db
        known = await self._findings.known(name)
        doubted = await doubts.suspects(db, self._generation.id, name)
        if size is None:
            await self._carry_out(self._check_all, None)
        else:
            await self._carry_out(partial(self._check, size, known + doubted), known + doubted)
        await self._distrust(self._distrusted, self._epoch)
        if self._distrusted and self._findings.repair:
            # One that fails leaves the source not whole, and `sources list` says why.
            with suppress(OrderloomError):
                await self._means.backfills.run(Request(name))
                await self._await_log()

    async def settle(self, keys: list[str], restored_by: datetime | None) -> bool:
        """Check only the parts that have these keys. False if that could not be done.

        With `restored_by`, any difference shows that its producer had gone back by that time.
        """

        async def check() -> None:
            if restored_by:
                latest = (await self._means.backfills.jobs.latest()).get(self._source.name)
                if latest and latest.state == "running":
                    raise _Unchecked("its backfill has not ended")
            await self._compare(self._exported(keys))
            await self._suspect_extra(keys)

        finished = await self._carry_out(check, keys)
        if restored_by:
            epoch = min(epoch_at(restored_by) or self._epoch, self._epoch)
            await self._distrust(dict.fromkeys(self._contradicted, _GONE_BACK), epoch)
        return finished

    async def _carry_out(
        self, check: Callable[[], Awaitable[None]], keys: list[str] | None
    ) -> bool:
        self._epoch = await self._means.backfills.herald.new_epoch()
        try:
            await contain_recurring(f"export {self._source.name}", None, check)
            await self._confirm()
        except KillsItsProcess:
            self._found.unchecked = f"its export {KILLS_ITS_PROCESS}"
        except OwnExportFailed as failure:
            self._found.unchecked = f"its export failed: {failure.cause}"
        except (_Unchecked, ExportFailed) as reason:
            self._found.unchecked = str(reason)
        else:
            if not self._found.unchecked:
                await self._findings.clear(self._source.name, keys)
            return True
        return False

    async def _distrust(self, causes: dict[str, str], epoch: int) -> None:
        """These producers' entities are not whole, unless a backfill began after `epoch`."""
        for producer, cause in causes.items():
            await self._means.backfills.herald.lose(self._source.families, producer, cause, epoch)
        if causes:
            await self._await_log()

    async def _check_all(self) -> None:
        await self._compare(self._export.events(self._main_db))
        async for keys in key_pages(partial(self._own_keys, _sql.next_keys), _AT_ONCE):
            await self._suspect_extra(keys)

    async def _check(self, size: int, known: list[str]) -> None:
        own = list({*known, *await self._own_keys(_sql.sample_of_keys, size)})
        await self._compare(self._export.sample(self._main_db, size))
        await self._compare(self._exported(own))
        await self._suspect_extra(own)

    async def _exported(self, wanted: list[str]) -> AsyncGenerator[Event, None]:
        """The events of the parts with these keys, apart from those that have been seen."""
        if unseen := [key for key in wanted if key not in self._seen]:
            async with aclosing(self._events_of(unseen)) as events:
                async for event in events:
                    # A history's key brings all of an entity's events, sampled ones too.
                    if self._key(event) not in self._seen:
                        yield event

    def _events_of(self, part_keys: Collection[str]) -> AsyncGenerator[Event, None]:
        keys = {key if self._source.whole_state else from_json(key)[0] for key in part_keys}
        return self._export.events(self._main_db, keys=keys)

    async def _compare(self, events: AsyncGenerator[Event, None]) -> None:
        async with aclosing(in_batches(exported(self._export, events))) as batches:
            async for batch in batches:
                for event in batch:
                    self._seen.add(self._key(event))
                    event.time = event.time or self._report.at
                await self._suspect(await self._parts_of(batch))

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
        self._suspects += [verdict.exported for verdict in await self._judge(parts)]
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

        if not settled(
            await self._means.positions.wait(self._generation, settled, SETTLE_PATIENCE)
        ):
            raise _Unchecked(
                f"{len(suspects):,} of its entities differ, but the view is behind and their "
                "events may be on the way: see `orderloom views list` and `orderloom relays list`"
            )
        for start in range(0, len(suspects), _AT_ONCE):
            verdicts = await self._judge(suspects[start : start + _AT_ONCE])
            verdicts = await self._without_others(await self._without_pruned(verdicts))
            self._note_distrust(verdicts)
            standing = await self._mend(verdicts) if verdicts and self._findings.repair else []
            found: dict[str, DriftKind] = {each.exported.key: each.kind for each in verdicts}
            for kind in found.values():
                setattr(self._found, kind, getattr(self._found, kind) + 1)
            rows = {each.exported.key: each.row for each in verdicts if each.row}
            await self._findings.add(self._source.name, found, standing, rows)

    def _note_distrust(self, verdicts: list[Verdict]) -> None:
        from_debezium = self._means.backfills.is_from_debezium(self._source)
        for each in verdicts:
            self._contradicted.add(each.producer)
            if each.went_back:
                self._distrusted[each.producer] = _GONE_BACK
            elif from_debezium and each.kind == "extra":
                self._distrusted.setdefault(each.producer, _UNREPORTED_DELETIONS)

    async def _judge(self, parts: Collection[Part]) -> list[Verdict]:
        async with self._writers.db.connection() as connection:
            return await judge(connection, self._generation, self._source, parts, self._report.at)

    async def _without_others(self, verdicts: list[Verdict]) -> list[Verdict]:
        """An export that lacks another producer's entity does not say that it is gone."""
        if self._producers is None and any(each.exported.event is None for each in verdicts):
            census = await self._means.holdings.census_of(self._generation, self._source.name)
            events = exported(self._export, self._events_of(census.sample))
            listed = census.sample.keys() & {self._key(event) async for event in events}
            scope = await self._means.backfills.scope_of(self._source, self._export)
            self._producers = scope.producers(census, listed)
            lacking, had = census.unlisted(self._producers, listed)
            if self._findings.repair and lacking > max(had / 2, _FEW):
                raise _Unchecked(
                    f"a repair would delete about {lacking:,} of its {had:,} entities. If its "
                    "export reads the right database, run "
                    f"`orderloom backfill {self._source.name} --confirm`"
                )
            if self._findings.repair and (other := scope.in_doubt(census, listed, self._producers)):
                raise _Unchecked(whose_are_they(self._source.name, other, census))
        producers = self._producers or ()
        return [e for e in verdicts if e.exported.event or is_among(e.producer, producers)]

    async def _without_pruned(self, verdicts: list[Verdict]) -> list[Verdict]:
        """An order may have been pruned since its export, and have left no part to show for it."""
        keys = [each.exported.key for each in verdicts if each.exported.data is not None]
        if not (self._source.any_version and keys):
            return verdicts
        async with aclosing(self._events_of(keys)) as events:
            pruned = set(keys) - {event.key async for event in events}
        return [each for each in verdicts if each.exported.key not in pruned]

    async def _mend(self, verdicts: list[Verdict]) -> list[str]:
        """On the log, so that every view has it for good. Returns the keys that are still wrong."""
        theirs = {each.exported.key: each.exported.event for each in verdicts}
        events = [replace(event) for event in theirs.values() if event]
        gone = [key for key, event in theirs.items() if event is None]
        await self._means.backfills.repair(self._export, self._epoch, events, gone)
        if not await self._await_log():
            return list(theirs)
        return [each.exported.key for each in await self._judge([v.exported for v in verdicts])]

    async def _await_log(self) -> bool:
        end = (await self._means.log.bounds()).end

        def has_read(position: Position) -> bool:
            return reached(position.offsets, end)

        return has_read(
            await self._means.positions.wait(self._generation, has_read, SETTLE_PATIENCE)
        )

    async def _own_keys(self, statement: str, *arguments: object) -> list[str]:
        numbers = [parameter.number for parameter in self._parameters]
        statement = self._generation.sql(statement)
        return list(await self._writers.db.fetchval(statement, numbers, *arguments))
