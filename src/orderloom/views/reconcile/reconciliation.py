"""Checking a generation: its parts against their producers, and its rows against its parts."""

from collections.abc import Awaitable, Callable

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, Invalid
from orderloom.settings import Settings
from orderloom.telemetry.logs import log
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.position import Positions
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.switching import CATCH_UP_PATIENCE
from orderloom.views.projection.lower_views import LowerViews
from orderloom.views.projection.writers import Writers
from orderloom.views.reconcile import repairs
from orderloom.views.reconcile.derived_check import DerivedCheck
from orderloom.views.reconcile.findings import ROWS, Findings
from orderloom.views.reconcile.lower_check import LowerCheck
from orderloom.views.reconcile.row_check import check_rows
from orderloom.views.reconcile.source_check import SourceCheck
from orderloom.views.reports import NO_EXPORT, Reconciliation

DEFAULT_SAMPLE, MAX_SAMPLE = 1000, 100_000

SinkCheck = Callable[[Generation, Reconciliation, bool], Awaitable[None]]
"""Adds what the view's sinks have wrong to a report, and repairs it if it is told to."""

_sql = Statements(__file__)


class Reconciler:
    def __init__(
        self,
        registry: Registry,
        writers: Writers,
        positions: Positions,
        main_db: Database,
        settings: Settings,
        check_sinks: SinkCheck,
    ) -> None:
        """Exports read from `main_db`, or from other services as `settings` allow."""
        self._registry = registry
        self._settings = settings
        self._check_sinks = check_sinks
        self._writers = writers
        self._db = writers.db
        self._positions = positions
        self._main_db = main_db

    async def reconcile(
        self, generation: Generation, view: View, sample: int | None, repair: bool
    ) -> Reconciliation:
        if sample is not None and not 0 < sample <= MAX_SAMPLE:
            raise Invalid.of({"sample": f"must be from 1 to {MAX_SAMPLE}; beyond that, check all"})
        now = await self._db.now()
        report = Reconciliation(view=view.name, generation=generation.id, at=now, sample=sample)
        findings = Findings(self._db, report, repair)
        await findings.adopt_last_report([ROWS, *view.sources])
        for source in view.sources.values():
            check = SourceCheck(
                self._writers, self._positions, self._main_db, generation, view, source, findings
            )
            await check.run(self._writers.views.sources.export_of(source, self._settings))
        lower_views = LowerViews(self._registry, self._writers, generation, view)
        await LowerCheck(self._writers, lower_views, generation, view, findings).run()
        await DerivedCheck(self._writers, generation, view, findings).run()
        if report.repaired:
            await self._writers.work_off_queue(generation, view)
        await check_rows(self._writers, generation, view, findings)
        await self._check_sinks(generation, report, repair)
        report.earlier_findings = await findings.count_unchecked()
        await self._db.execute(_sql.save, generation.id, report.model_dump_json())
        if report.drift:
            log.warning("a view has drifted", view=view.name, drift=report.drift, repaired=repair)
        return report

    async def repeat_repairs(self, live: Generation, other: Generation, view: View | None) -> None:
        """Mend in `other`, whose code is `view`, what was mended in `live`, or raise `Conflict`."""

        async def repeat(name: str, keys: list[str] | None) -> None:
            if cause := await self._repeat(live, other, view, name, keys):
                raise Conflict(
                    f"Generation {other.id} of {other.view} lacks repairs or a snapshot that the "
                    f"live one has had, and {name} cannot be checked again, because {cause}. "
                    "Mend that, and try again."
                )

        noted = await repairs.are_noted(self._db, live)
        for name in other.shape.sources:
            # The log may lack what a snapshot brought, or a repair that nobody noted. What this
            # mends is a repair from then on.
            beyond_log = name in live.snapshots or not noted
            if other.id > live.id and beyond_log and name not in other.snapshots:
                await repeat(name, None)
            while lacking := await repairs.lacking(self._db, live, other, name):
                await repeat(name, list(lacking))
                await repairs.note_repeated(self._db, other, name, lacking)

    async def _repeat(
        self,
        live: Generation,
        other: Generation,
        view: View | None,
        name: str,
        keys: list[str] | None,
    ) -> str | None:
        """Returns the reason, if it cannot be done."""
        if view is None:
            return f"this process lacks version {other.version} of the view"
        source = view.sources[name]
        export = self._writers.views.sources.export_of(source, self._settings)
        if export is None:
            return None if keys is None or name in other.snapshots else NO_EXPORT
        # A wrong event that it has yet to read would undo the repair.
        target = await self._positions.of(live)
        position = await self._positions.wait(
            other, lambda each: each.shows_all_of(target), CATCH_UP_PATIENCE
        )
        if not position.shows_all_of(target):
            return "that generation has not read as far in the log as the live one"
        now = await self._db.now()
        report = Reconciliation(view=view.name, generation=other.id, at=now, sample=None)
        findings = Findings(self._db, report, repair=True)
        check = SourceCheck(
            self._writers, self._positions, self._main_db, other, view, source, findings
        )
        cause = await check.repeat_repairs(export, keys)
        await self._writers.work_off_queue(other, view)
        return cause

    async def reconcile_if_due(self, generation: Generation, view: View, interval: float) -> None:
        """Of all the processes that ask, one does it."""
        if await self._db.fetchval(_sql.claim, generation.id, interval):
            await self.reconcile(generation, view, DEFAULT_SAMPLE, repair=False)
