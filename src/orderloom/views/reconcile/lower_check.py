"""Comparing a generation's copies of another view's rows with those rows."""

from orderloom.db.sql import Statements
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.reads import Lower, reads_of
from orderloom.views.projection.lower_views import LowerViews, Rows
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers
from orderloom.views.reconcile.findings import Findings
from orderloom.views.reports import DriftKind, SourceDrift

_AT_ONCE = 500

_sql = Statements(__file__)


class LowerCheck:
    def __init__(
        self,
        writers: Writers,
        lower_views: LowerViews,
        generation: Generation,
        view: View,
        findings: Findings,
    ) -> None:
        self._writers = writers
        self._lower_views = lower_views
        self._generation = generation
        self._view = view
        self._findings = findings

    async def run(self) -> None:
        await self._lower_views.catch_up()
        for name, read in (await self._lower_views.look()).items():
            found = SourceDrift(source=self._view.lower_views[name].name)
            self._findings.report.sources.append(found)
            if self._findings.report.sample is None:
                await self._check_all(read.lower, found)
            else:
                await self._check_sample(read.lower, found, self._findings.report.sample)

    async def _check_all(self, lower: Lower, found: SourceDrift) -> None:
        after: str | None = ""
        while after is not None and not found.unchecked:
            async with self._writers.open(self._generation) as writer:
                rows, after = await self._lower_views.rows_after(writer, lower, after)
                wrong = await self._compare(writer, lower, rows, found)
            await self._findings.add(found.source, wrong)
        if not found.unchecked:
            await self._findings.clear(found.source, None)

    async def _check_sample(self, lower: Lower, found: SourceDrift, size: int) -> None:
        db, known = self._writers.db, await self._findings.known(found.source)
        number = next(e.number for e in self._generation.shape.parameters if e.view == lower.view)
        copied = await db.fetchval(self._generation.sql(_sql.sample), number, size)
        keys = sorted({*known, *copied, *await self._lower_views.feed(db, lower).sample(size)})
        for start in range(0, len(keys), _AT_ONCE):
            async with self._writers.open(self._generation) as writer:
                feed = self._lower_views.feed(writer.connection, lower)
                rows = await feed.rows(keys[start : start + _AT_ONCE])
                wrong = await self._compare(writer, lower, rows, found)
            await self._findings.add(found.source, wrong)
        if not found.unchecked:
            await self._findings.clear(found.source, known)

    async def _compare(
        self, writer: Writer, lower: Lower, rows: Rows, found: SourceDrift
    ) -> dict[str, DriftKind]:
        """A row whose change is still in the feed is late, and not wrong."""
        read = (await reads_of(writer.connection, self._generation))[lower.view]
        place = read.place
        following = place.continues(read.lower) and place.lower == lower.generation
        if not following or place.filled_to is not None:
            found.unchecked = f"it is not level with the live generation of {lower.view}"
            return {}
        feed = self._lower_views.feed(writer.connection, lower)
        late = await feed.changed(list(rows), place.position)
        settled = {key: row for key, row in rows.items() if key not in late}
        unlike = await writer.unlike(self._lower_views.parts_of(lower.view, settled)[0])
        wrong: dict[str, DriftKind] = {}
        for part, head in unlike:
            if head or part.data:
                wrong[part.key] = (
                    "altered" if head and part.data else "extra" if head else "missing"
                )
        found.checked += len(settled)
        for kind in wrong.values():
            setattr(found, kind, getattr(found, kind) + 1)
        if wrong and self._findings.repair:
            await self._lower_views.copy(writer, lower.view, {key: rows[key] for key in wrong})
            await writer.rebuild(self._view)
        return wrong
