"""An app's backfills: those that are asked for, those that start by themselves, and repairs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from datetime import datetime

from orderloom.calls.quarantine import contain
from orderloom.cluster.loops import in_background, keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import check_name
from orderloom.errors import Conflict, OrderloomError, Unavailable
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Log
from orderloom.events.producers.backfills.jobs import Job, Jobs, Request
from orderloom.events.producers.backfills.listings import FileListing, all_of, on_the_log
from orderloom.events.producers.backfills.publishing import Held, Holders, Publishing
from orderloom.events.producers.backfills.reports import Backfill, SourceStatus
from orderloom.events.producers.backfills.scope import ProducerCensus, Scope, whose_are_they
from orderloom.events.producers.backfills.statuses import status_of
from orderloom.events.producers.cdc.snapshot import forget_tables
from orderloom.events.producers.herald import Herald
from orderloom.events.producers.input_runner import Inputs
from orderloom.events.producers.inputs.definition import DebeziumTable, OutboxTable
from orderloom.events.producers.inputs.rewinds import Rewind
from orderloom.events.producers.registry import Producers
from orderloom.events.producers.restores import Restored
from orderloom.events.sources.epochs import BACKFILLER, Loss, epoch_at
from orderloom.events.sources.exports import Export
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import Source
from orderloom.events.sources.wholeness import SourceState
from orderloom.events.subscriptions.letters import Blanker
from orderloom.settings import Settings
from orderloom.telemetry.logs import log

OnProgress = Callable[[Backfill], object]

_DUE = "backfills"
"""The wake-up that follows when a backfill is left for a relay to take."""
_PROBE_PATIENCE = 2.0
_LONGEST_NAME = 400
_MOST_DEATHS = 5
_CAUSES: dict[Restored, str] = {
    "database": "its producer's database has gone back",
    "log": "the log has gone back, and lost some of its events",
}


class NeedsConfirmation(Conflict):
    """A backfill has stopped before its deletions, and needs a confirmation."""


class _KeepsDying(Conflict):
    pass


class Backfills:
    holders: Holders
    """Set by whoever makes the views, which need this for their repairs."""

    def __init__(
        self,
        sources: Sources,
        declared: Producers,
        inputs: Inputs,
        herald: Herald,
        log: Log,
        wakeups: Wakeups,
        settings: Settings,
        blank: Blanker,
    ) -> None:
        producer = herald.producer
        self.herald = herald
        self.jobs = Jobs(producer.db, settings.node_timeout)
        self._sources = sources
        self._declared = declared
        self._producer = producer
        self._db = producer.db
        self._log = log
        self._wakeups = wakeups
        self._settings = settings
        self._blank = blank
        self.inputs = inputs

    async def run(self, request: Request, on_progress: OnProgress | None = None) -> Backfill:
        """Backfill here, and return once the log has it all. If this dies, a relay goes on."""
        self._check(request)
        job = await self.jobs.add(request, held=True)
        await self._carry_out(job, on_progress)
        return job.report

    async def start(self, request: Request) -> Backfill:
        """Leave it to a relay."""
        self._check(request)
        job = await self.jobs.add(request, held=False)
        self._wakeups.send(_DUE)
        return job.report

    async def confirm(self, source: str, backfill: int) -> None:
        """Have a relay do a backfill again that is asking, and let it delete."""
        if not await self.jobs.confirm(source, backfill):
            raise Conflict(f"That backfill of {source} is not asking any more. Look again.")
        self._wakeups.send(_DUE)

    async def fill(self, source: str, created_at: datetime, lost_at: datetime) -> None:
        """For a generation that lacks a source's past, unless a backfill is on its way to it.

        It may have yet to read the end of one that has finished since it was created.
        """
        if self._export_unasked(self._sources.named(source)):
            latest = (await self.jobs.latest()).get(source)
            if not latest or (
                latest.finished_at
                and latest.state != "asking"
                and (latest.finished_at < created_at or latest.started_at < lost_at)
            ):
                await self.start(Request(source, "new view"))

    async def work(self) -> None:
        """Until cancelled, carry out those that were left to a relay, or whose process has died."""

        async def take_one() -> None:
            if job := await self.jobs.claim(self._sources.names):
                # The job's record has the cause.
                with suppress(OrderloomError):
                    await self._carry_out(job, None)
            else:
                await alarm.wait(min(self.jobs.lease / 2, 2))

        with self._wakeups.listen(_DUE) as alarm:
            await keep_running("backfills", take_one)

    async def declare(self) -> None:
        """Backfill each source that is new here and has entities from before its first event."""
        known = await self.herald.states()
        new = [self._sources.named(name) for name in self._sources.names if name not in known]
        for source in new:
            export = self._export_unasked(source)
            # Flows and captures publish every entity that they have.
            publishes_all = source.any_version or self._declared.is_captured(source)
            if export is None or source.partial or publishes_all:
                continue
            if "" in known and not await self.holders.are_new_to(source.name):
                continue
            if await self._may_have_entities(export):
                cause = "it is new here, and has not been backfilled yet"
                # Only here: other deployments on the log may have the source whole.
                types = sorted(source.families)
                await self.herald.record(Loss(types=types, epoch=0, producer="", cause=cause))
                await self.start(Request(source.name, "new source"))
        if new or "" in known:
            await self.herald.declare(self._sources.names)

    @property
    def bypasses_the_outbox(self) -> bool:
        return bool(self._declared.inputs or self._declared.captures)

    async def recover(self, restored: Restored, *, unless_since: datetime | None = None) -> None:
        """For when the log and this database no longer agree on what the database has published.

        It does nothing if another has begun to recover `unless_since`.
        """
        for each in (await self.jobs.latest()).values() if unless_since else ():
            if each.reason == "restore" and unless_since and each.started_at > unless_since:
                return
        tables = {e.name for e in self._declared.inputs.values() if isinstance(e, OutboxTable)}
        own = await self._producer.names() | tables
        for source in map(self._sources.named, self._sources.names):
            export = self._sources.export_of(source, self._settings, remote=False)
            is_ours = bool(export and export.reads_own_database)
            census = None if is_ours else await self.holders.census(source.name)
            # An input's offsets go back with the database, so only the log can lose its events.
            inputs = self._declared.inputs_of(source.families) if restored == "log" else []
            producers = [Rewind.producer(each.name) for each in inputs]
            if is_ours or (census and own & census.sizes.keys()):
                producers.append(await self._producer.name())
            if not producers:
                continue
            for producer in producers:
                await self.herald.lose(source.families, producer, _CAUSES[restored])
            if self._declared.is_captured(source):
                await forget_tables(self._db)
            elif export:
                await self.start(Request(source.name, "restore", confirmed=is_ours))

    def is_from_debezium(self, source: Source) -> bool:
        inputs = self._declared.inputs_of(source.families)
        return any(isinstance(each.reading, DebeziumTable) for each in inputs)

    async def repair(
        self, export: Export, epoch: int, events: Sequence[Event], gone: Sequence[str]
    ) -> None:
        """A backfill of a few entities, which were read from the export after `epoch`.

        `gone` has the keys of parts that the export lacks.
        """
        scope = await self.scope_of(export.source, export)
        publishing = self._publishing(export.source, epoch, scope)
        await publishing.publish(events)
        await publishing.delete(gone)

    async def scope_of(
        self, source: Source, export: Export | None, named: str | None = None
    ) -> Scope:
        if named := named or (export.producer if export else None):
            return Scope(BACKFILLER + named, frozenset([named]), named=True)
        own, own_id = await self._producer.names(), await self._producer.id()
        inputs = {each.name for each in self._declared.inputs_of(source.families)}
        is_of_others = not (export and export.reads_own_database)
        # A relay's name starts with that of its service or input.
        others = [each for each in await self._log.watermarks() if own_id not in each.relay]
        return Scope(
            await self.herald.label(),
            frozenset(inputs if inputs and is_of_others else own | inputs),
            foreign=frozenset(each.name.partition(" (")[0] for each in others) - own - inputs,
            is_of_others=is_of_others,
        )

    async def statuses(self) -> list[SourceStatus]:
        told, held = await self.herald.states(), await self.holders.held()
        latest = await self.jobs.latest()
        return [
            status_of(
                source,
                told.get(source.name) or SourceState(),
                held.get(source.name) or Held([]),
                latest.get(source.name),
                has_export=self._sources.has_export(source.name),
                is_captured=self._declared.is_captured(source),
            )
            for source in map(self._sources.named, self._sources.names)
        ]

    def _export_unasked(self, source: Source) -> Export | None:
        """A test must not call the services that the app names."""
        return self._sources.export_of(source, self._settings, remote=not self.inputs.offline)

    def _check(self, request: Request) -> None:
        self._sources.named(request.source)
        if request.producer is not None:
            check_name(request.producer, "producer", _LONGEST_NAME)
        if request.file is None:
            self._sources.export_named(request.source, self._settings)

    async def _carry_out(self, job: Job, on_progress: OnProgress | None) -> None:
        report, pause = job.report, 0.0

        async def renew() -> None:
            await asyncio.sleep(min(self.jobs.lease / 3, 0.5))
            await self.jobs.renew(job)

        async def count(published: int) -> None:
            report.published += published
            if on_progress:
                on_progress(report)

        log.info("a backfill begins", source=report.source, reason=report.reason)
        report.published = 0
        try:
            if job.deaths >= _MOST_DEATHS:
                raise _KeepsDying(
                    f"{job.deaths} processes have ended during the backfill of {report.source}. "
                    "Its export may be killing them. Mend that, and run the backfill again."
                )
            async with in_background(keep_running("a backfill's lease", renew)):
                await self._publish(job, count)
        except OrderloomError as error:
            report.error = str(error)
            if isinstance(error, NeedsConfirmation):
                report.state = "asking"
            elif isinstance(error, _KeepsDying) or (
                report.reason == "asked" and not isinstance(error, Unavailable)
            ):
                report.state = "failed"
            else:
                waited = (await self._db.now() - report.started_at).total_seconds()
                pause = min(1 + waited / 2, 600)
            log.error("a backfill has stopped", source=report.source, cause=report.error)
            await self.jobs.finish(job, pause)
            raise
        report.state, report.error = "done", None
        await self.jobs.finish(job)

    async def _publish(self, job: Job, count: Callable[[int], Awaitable[None]]) -> None:
        request, report = job.request, job.report
        source = self._sources.named(request.source)
        await self.inputs.resume_stopped(source.families)
        census = await self.holders.census(source.name)
        epoch, export = await self.herald.new_epoch(), None
        if request.file:
            file = FileListing(source, request.file, self._log)
            report.expected = await file.check()
            epoch, listing = min(epoch, epoch_at(file.snapshot.header.taken_at)), file.events()
        else:
            export = self._sources.export_named(source.name, self._settings)
            listing = all_of(export, self._db)
            report.expected = sum(census.sizes.values()) or None if census else None
        scope = await self.scope_of(source, export, request.producer)
        publishing = self._publishing(source, epoch, scope)
        known = census or ProducerCensus()
        try:
            listed = await publishing.publish_all(listing, known, self.holders, count)
            producers = scope.producers(known, listed, guess=request.reason != "restore")
            if not request.confirmed:
                stranger = scope.in_doubt(known, listed, producers)
                counted = census.unlisted(producers - {stranger}, listed) if census else None
                await self._refuse_to_delete_most(report, counted, publishing)
                if stranger:
                    raise NeedsConfirmation(whose_are_they(source.name, stranger, known))
        except OrderloomError:
            await publishing.abandon()
            raise
        await publishing.end(producers)

    async def _refuse_to_delete_most(
        self, report: Backfill, counted: tuple[int, int] | None, publishing: Publishing
    ) -> None:
        """`counted` is how many entities it lacks, and of how many, if a view can tell."""
        source = self._sources.named(report.source)
        if counted:
            lacking, had = counted
        else:
            had = await self.jobs.published_last(source.name)
            lacking = had - report.published
        is_blind = not (counted or report.published)
        if 2 * lacking > had or (is_blind and await self._has_events(source)):
            if report.published:
                await publishing.distrust()
            raise _would_delete(source, report.published, lacking, had)

    def _publishing(self, source: Source, epoch: int, scope: Scope) -> Publishing:
        return Publishing(source, epoch, scope.label, self._db, self._log, self.herald, self._blank)

    async def _has_events(self, source: Source) -> bool:
        async with aclosing(on_the_log(source, self._log)) as events:
            return await anext(events, None) is not None

    async def _may_have_entities(self, export: Export) -> bool:
        """True also of an export that fails or is slow, which the backfill will then report."""

        async def probe() -> bool:
            async with (
                asyncio.timeout(_PROBE_PATIENCE),
                aclosing(export.events(self._db)) as events,
            ):
                return await anext(events, None) is not None

        with suppress(Exception):
            return await contain(f"export {export.source.name}", None, probe)
        return True


def _would_delete(source: Source, published: int, lacking: int, had: int) -> NeedsConfirmation:
    extent = f"about {lacking:,} of its {had:,} entities" if had else "any entities that it has"
    return NeedsConfirmation(
        f"The backfill of {source.name} has published {published:,} entities, and would delete "
        f"{extent}. Nothing was deleted. Check that the export reads the right database. If it "
        f"does, run `orderloom backfill {source.name} --confirm`, or pass confirm=True."
    )
