"""Each limit's use and queue, for operators."""

from collections.abc import Mapping

from msgspec.json import decode
from pydantic import BaseModel, Field

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders.definition.limits import Limit
from orderloom.orders.dispatch.gates import strictest
from orderloom.orders.dispatch.survey import Quota

_sql = Statements(__file__)


class LimitReport(BaseModel):
    """A limit with a key has `per_second` and `at_once` for each key. The counts are over all."""

    name: str
    per_second: float | None
    at_once: int | None
    in_use: int = Field(default=0, description="Orders that have passed it and are still at work.")
    waiting: int = 0
    longest_wait_seconds: float | None = None
    clears_in_seconds: float | None = Field(
        default=None, description="How long its queue takes at its rate. Null if it has a key."
    )


async def list_limits(db: Database, own: Mapping[str, Limit]) -> list[LimitReport]:
    """With the figures that are in force. Where no processor runs, those of `own` stand in."""
    declared = [
        decode(row["limits"], type=dict[str, Quota]) for row in await db.fetch(_sql.declared)
    ]
    quotas = {name: Quota(each.per_second, each.at_once) for name, each in own.items()}
    quotas |= strictest(declared)
    usage = {row["name"]: row for row in await db.fetch(_sql.usage)}
    reports = []
    for name in sorted({*quotas, *usage}):
        quota = quotas.get(name, Quota())
        report = LimitReport(name=name, per_second=quota.per_second, at_once=quota.at_once)
        if row := usage.get(name):
            report.in_use, report.waiting = row["in_use"], row["waiting"]
            report.longest_wait_seconds = row["longest_wait"]
            if report.waiting and quota.per_second and name in own and not own[name].key:
                report.clears_in_seconds = report.waiting / quota.per_second
        reports.append(report)
    return reports
