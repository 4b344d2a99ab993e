"""Comparing derived parts with what their origins yield, and totals with their shares."""

from collections.abc import AsyncIterator
from functools import partial

import asyncpg

from orderloom.db.pages import key_pages
from orderloom.db.sql import Statements
from orderloom.views.definition.shape import PartShape
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import Part, share_number
from orderloom.views.generations.tallies import read_tally, write_tally
from orderloom.views.projection.deriving import PartChange
from orderloom.views.projection.writers import Writers
from orderloom.views.reconcile.findings import Findings
from orderloom.views.reports import SourceDrift

_DERIVED = "derived parts"
_AT_ONCE = 500

_sql = Statements(__file__)


class DerivedCheck:
    def __init__(
        self, writers: Writers, generation: Generation, view: View, findings: Findings
    ) -> None:
        self._writers = writers
        self._generation = generation
        self._view = view
        self._findings = findings

    async def run(self) -> None:
        """Totals come last, because mending a share moves its total."""
        if self._view.origins:
            await self._check_derived()
        for each in self._generation.shape.parameters:
            if each.role == "total":
                await self._check_total(each)

    async def _check_derived(self) -> None:
        findings, found = self._findings, self._section(_DERIVED)
        known = await findings.known(_DERIVED)
        async for keys in self._origin_keys(known):
            async with (
                self._writers.open(self._generation) as writer,
                writer.trial(keep=findings.repair),
            ):
                await writer.derive_marked(self._view)
                changed, failed = await writer.derive(self._view, keys)
                await writer.build_touched(self._view)
            found.checked += len(keys)
            found.altered += len(changed | failed)
            await findings.add(_DERIVED, dict.fromkeys(sorted(changed | failed), "altered"), failed)
        await findings.clear(_DERIVED, None if findings.report.sample is None else known)

    async def _origin_keys(self, known: list[str]) -> AsyncIterator[list[str]]:
        db, sql, sample = self._writers.db, self._generation.sql, self._findings.report.sample
        origins = [each.number for each in self._view.origins]
        if sample is None:
            fetch = partial(db.fetchval, sql(_sql.next_keys), origins)
            async for page in key_pages(fetch, _AT_ONCE):
                yield page
            return
        derived = [
            share_number(each.number) if each.role == "total" else each.number
            for each in self._generation.shape.parameters
            if each.role in ("derived", "regrouped", "total")
        ]
        drawn = await db.fetchval(sql(_sql.sample), origins, derived, sample)
        keys = sorted({*known, *filter(None, drawn)})
        for start in range(0, len(keys), _AT_ONCE):
            yield keys[start : start + _AT_ONCE]

    async def _check_total(self, total: PartShape) -> None:
        """Every group, even for a sample: one group's shares are found only by reading them all."""
        found = self._section(f"total {total.name}")
        statement = self._generation.sql(_sql.totals)
        numbers = total.number, share_number(total.number)
        try:
            async with self._writers.db.connection() as connection:
                [(found.checked, keys, _)] = await connection.fetch(statement, *numbers)
        except asyncpg.DataError:
            found.unchecked = "a share of it cannot be read: check all, and repair"
            return
        if keys and self._findings.repair:
            async with self._writers.open(self._generation) as writer:
                [(_, keys, data)] = await writer.fetch(_sql.totals, *numbers)
                right = [write_tally(read_tally(each)) for each in data]
                parts = [Part(total.number, k, 0, 0, d) for k, d in zip(keys, right, strict=True)]
                await writer.change([PartChange(part, None) for part in parts])
                await writer.build_touched(self._view)
        found.altered = len(keys)
        wrong = {key: key for key in sorted(keys)}
        await self._findings.add(found.source, dict.fromkeys(wrong, "altered"), rows=wrong)
        await self._findings.clear(found.source, None)

    def _section(self, name: str) -> SourceDrift:
        self._findings.report.derived.append(SourceDrift(source=name))
        return self._findings.report.derived[-1]
