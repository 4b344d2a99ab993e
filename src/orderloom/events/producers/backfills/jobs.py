"""The record of backfills, by which one shows its progress and outlives its process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import asyncpg

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.producers.backfills.reports import Backfill, Reason
from orderloom.events.subscriptions.leases import new_holder

_sql = Statements(__file__)


@dataclass(frozen=True)
class Request:
    source: str
    reason: Reason = "asked"
    file: Path | None = None
    producer: str | None = None
    confirmed: bool = False
    """Whether it may delete most of the source."""


@dataclass
class Job:
    id: int
    holder: str | None
    request: Request
    report: Backfill
    deaths: int
    """How many of its holders have ended without a word."""

    @classmethod
    def of(cls, row: asyncpg.Record) -> Self:
        file = Path(row["file"]) if row["file"] else None
        request = Request(row["source"], row["reason"], file, row["producer"], row["confirmed"])
        return cls(row["id"], row["holder"], request, Backfill(**row), row["deaths"])


class Jobs:
    def __init__(self, db: Database, lease: float) -> None:
        self._db = db
        self.lease = lease

    async def add(self, request: Request, *, held: bool) -> Job:
        """One that is not `held` is for any relay to take."""
        [row] = await self._db.fetch(
            _sql.add,
            request.source,
            request.reason,
            request.file and str(request.file.absolute()),
            request.producer,
            request.confirmed,
            *((new_holder("backfill"), self.lease) if held else (None, 0)),
        )
        return Job.of(row)

    async def confirm(self, source: str, id: int) -> bool:
        """False unless it is asking."""
        return bool(await self._db.fetchval(_sql.confirm, source, id))

    async def claim(self, sources: list[str]) -> Job | None:
        """One that nobody has taken, or whose process has died."""
        row = await self._db.fetchrow(_sql.claim, sources, new_holder("backfill"), self.lease)
        return Job.of(row) if row else None

    async def renew(self, job: Job) -> None:
        """A holder that lost its lease does no harm by going on: its epoch is the earlier one."""
        progress = job.report.published, job.report.expected
        await self._db.execute(_sql.renew, job.id, job.holder, self.lease, *progress)

    async def finish(self, job: Job, pause: float = 0) -> None:
        """One whose report still says `running` is tried again after the pause."""
        report = job.report
        outcome = report.state, report.published, report.error, pause
        if row := await self._db.fetchrow(_sql.finish, job.id, job.holder, *outcome):
            report.finished_at = row["finished_at"]

    async def latest(self) -> dict[str, Backfill]:
        return {row["source"]: Backfill(**row) for row in await self._db.fetch(_sql.latest)}

    async def published_last(self, source: str) -> int:
        """By the latest backfill that was done."""
        return int(await self._db.fetchval(_sql.published_last, source) or 0)

    async def is_busy(self) -> bool:
        return bool(await self._db.fetchval(_sql.is_busy))
