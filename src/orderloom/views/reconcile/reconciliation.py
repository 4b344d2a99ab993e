"""Checking a generation: its parts against their producers, and its rows against its parts."""

from collections.abc import Awaitable, Callable

from orderloom.db.sql import Statements
from orderloom.errors import Invalid
from orderloom.settings import Settings
from orderloom.telemetry.logs import log
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.registry import Registry
from orderloom.views.projection import doubts
from orderloom.views.projection.lower_views import LowerViews
from orderloom.views.reconcile.derived_check import DerivedCheck
from orderloom.views.reconcile.findings import Findings
from orderloom.views.reconcile.lower_check import LowerCheck
from orderloom.views.reconcile.row_check import check_rows
from orderloom.views.reconcile.source_check import Means, SourceCheck
from orderloom.views.reports import NO_EXPORT, Reconciliation, SourceDrift

DEFAULT_SAMPLE, MAX_SAMPLE = 1000, 100_000

SinkCheck = Callable[[Generation, Reconciliation, bool], Awaitable[None]]
"""Adds what the view's sinks have wrong to a report, and repairs it if it is told to."""

_sql = Statements(__file__)


class Reconciler:
    def __init__(
        self,
        registry: Registry,
        means: Means,
        settings: Settings,
        check_sinks: SinkCheck,
    ) -> None:
        self._registry = registry
        self._settings = settings
        self._check_sinks = check_sinks
        self._means = means
        self._writers = means.writers
        self._db = means.writers.db

    async def reconcile(
        self, generation: Generation, view: View, sample: int | None, repair: bool
    ) -> Reconciliation:
        if sample is not None and not 0 < sample <= MAX_SAMPLE:
            raise Invalid.of({"sample": f"must be from 1 to {MAX_SAMPLE}; beyond that, check all"})
        now = await self._db.now()
        report = Reconciliation(view=view.name, generation=generation.id, at=now, sample=sample)
        findings = Findings(self._db, report, repair)
        for source in view.sources.values():
            if export := self._writers.views.sources.export_of(source, self._settings):
                await SourceCheck(self._means, generation, view, export, findings).run()
            else:
                report.sources.append(
                    SourceDrift(source=source.name, unchecked=NO_EXPORT, has_export=False)
                )
        lower_views = LowerViews(self._registry, self._writers, generation, view)
        await LowerCheck(self._writers, lower_views, generation, view, findings).run()
        await DerivedCheck(self._writers, generation, view, findings).run()
        if report.repaired:
            await self._writers.work_off_queue(generation, view)
        await check_rows(self._writers, generation, view, findings)
        await self._check_sinks(generation, report, repair)
        await findings.find_rows(generation)
        report.earlier_findings = await findings.count_unchecked()
        await self._db.execute(_sql.save, generation.id, report.model_dump_json())
        if report.drift:
            log.warning("a view has drifted", view=view.name, drift=report.drift, repaired=repair)
        return report

    async def settle_doubts(self) -> None:
        """Check some of the entities whose events have left a doubt."""
        if not await doubts.any_open(self._db):
            return
        # One that is still being filled would keep the check waiting, and other views with it.
        generations = {
            each.id: each
            for each in await self._registry.all()
            if self._registry.code_of(each) and (await self._means.positions.of(each)).caught_up
        }
        if not (claim := await doubts.claim(self._db, generations)):
            return
        generation, settled = generations[claim.generation], True
        view = self._registry.require_code(generation)
        report = Reconciliation(
            view=view.name, generation=generation.id, at=claim.at, sample=len(claim.keys)
        )
        source = view.sources[claim.source]
        if export := self._writers.views.sources.export_of(source, self._settings):
            findings = Findings(self._db, report, claim.repair)
            check = SourceCheck(self._means, generation, view, export, findings)
            if not (settled := await check.settle(claim.keys, claim.restored_by)):
                cause = report.sources[0].unchecked
                log.warning("a view has doubts that it cannot settle", view=view.name, cause=cause)
        await doubts.release(self._db, claim, settled=settled)

    async def reconcile_if_due(self, generation: Generation, view: View, interval: float) -> None:
        """Of all the processes that ask, one does it."""
        if await self._db.fetchval(_sql.claim, generation.id, interval):
            await self.reconcile(generation, view, DEFAULT_SAMPLE, repair=False)
