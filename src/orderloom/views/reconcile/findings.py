"""What checks have found wrong. A finding stands until its own key has been seen right."""

from collections.abc import Collection, Mapping

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import link_to
from orderloom.views.reports import DriftKind, Finding, Reconciliation

ROWS = ""
"""The subject of findings about rows. Any other names a source, derived parts or a total."""

_MOST_RECHECKED = 100_000

_sql = Statements(__file__)


class Findings:
    """One check's view of them. It adds what it is told to the check's report."""

    def __init__(self, db: Database, report: Reconciliation, repair: bool) -> None:
        self.report = report
        self.repair = repair
        self._db = db

    async def known(self, subject: str) -> list[str]:
        """The keys that a sample has to include."""
        arguments = self.report.generation, subject, _MOST_RECHECKED
        return list(await self._db.fetchval(_sql.known, *arguments))

    async def add(
        self,
        subject: str,
        found: Mapping[str, DriftKind],
        beyond_repair: Collection[str] = (),
        rows: Mapping[str, str | None] | None = None,
    ) -> None:
        """`rows` has the keys of their rows, where the caller knows them."""
        for key, kind in found.items():
            repaired = self.repair and key not in beyond_repair
            row = rows.get(key) if rows else None
            self.report.give_example(
                Finding(kind=kind, source=subject or None, key=key, row=row, repaired=repaired)
            )
        standing = [key for key in found if not self.repair or key in beyond_repair]
        self.report.repaired += len(found) - len(standing)
        if standing:
            await self._db.execute(_sql.record, self.report.generation, subject, standing)

    async def clear(
        self, subject: str, checked: list[str] | None, unchecked: Collection[str] = ()
    ) -> None:
        """Clears those of `checked`, or else all, that this check has not found wrong again."""
        arguments = subject, self.report.at, checked, list(unchecked)
        await self._db.execute(_sql.clear, self.report.generation, *arguments)

    async def find_rows(self, generation: Generation) -> None:
        """Leave each example with the key of a row that it is part of, if there is one now."""
        for each in self.report.examples:
            keys, slots, lookups = [each.row], [], []
            for taker in generation.shape.parameters:
                if taker.source != each.source or taker.role not in ("entity", "event"):
                    continue
                if taker.join == "Lookup":
                    lookups.append(link_to(taker.number, each.key))
                else:
                    slots.append(taker.number)
                    keys += [each.key] if taker.has_the_rows_key else []
            statement = generation.sql(_sql.row_of)
            each.row = await self._db.fetchval(statement, keys, slots, each.key, lookups)

    async def count_unchecked(self) -> int:
        return int(
            await self._db.fetchval(_sql.count_older, self.report.generation, self.report.at)
        )
