"""What checks have found wrong. A finding stands until its own key has been seen right."""

from collections.abc import Collection, Mapping

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.views.reports import DriftKind, Reconciliation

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
        self, subject: str, found: Mapping[str, DriftKind], beyond_repair: Collection[str] = ()
    ) -> None:
        for key, kind in found.items():
            self.report.give_example(kind, subject or None, key)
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

    async def count_unchecked(self) -> int:
        return int(
            await self._db.fetchval(_sql.count_older, self.report.generation, self.report.at)
        )
