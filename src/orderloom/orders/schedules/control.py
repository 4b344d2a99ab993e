"""What operators see of schedules, and do with them."""

from datetime import datetime

from pydantic import BaseModel, Field

from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import printable
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import unknown_name
from orderloom.orders import topics
from orderloom.orders.schedules.schedule import Calendar, Schedules
from orderloom.telemetry.logs import log

_sql = Statements(__file__)


class ScheduleReport(BaseModel):
    name: str
    flow: str
    cron: str
    timezone: str
    paused: bool = False
    paused_by: str | None = None
    next_tick: datetime | None = Field(description="Null while it is paused.")
    overdue_seconds: float = Field(default=0, description="How long ago the next tick was due.")
    last_tick: datetime | None = Field(default=None, description="The latest that succeeded.")
    last_orders: int | None = None
    failed_ticks: int = Field(default=0, description="Ticks that are tried again, or set aside.")
    first_failed_tick: datetime | None = None
    cause: str | None = Field(default=None, description="Why the last of them failed.")


class ScheduleControl:
    def __init__(self, schedules: Schedules, db: Database, wakeups: Wakeups) -> None:
        self._schedules = schedules
        self._db = db
        self._wakeups = wakeups

    async def list(self) -> list[ScheduleReport]:
        """The app's own, and those that other running processors have."""
        now = await self._db.fetchval(_sql.now)
        reports = {
            each.name: ScheduleReport(
                name=each.name,
                flow=each.flow,
                cron=each.calendar.cron,
                timezone=each.calendar.timezone,
                next_tick=each.calendar.tick_after(now),
            )
            for each in self._schedules
        }
        for row in await self._db.fetch(_sql.list, [*reports]):
            report = reports[row["name"]] = ScheduleReport(**row)
            if report.paused_by is None:
                report.overdue_seconds = max((now - row["next_tick"]).total_seconds(), 0)
            else:
                report.paused, report.next_tick = True, None
        return [reports[name] for name in sorted(reports)]

    async def get(self, name: str) -> ScheduleReport:
        reports = {report.name: report for report in await self.list()}
        if name not in reports:
            raise unknown_name("schedule", name, reports)
        return reports[name]

    async def pause(self, name: str, *, actor: str) -> ScheduleReport:
        """A tick that is under way still finishes."""
        report = await self.get(name)
        definition = name, report.flow, report.cron, report.timezone
        await self._db.execute(_sql.pause, *definition, printable(actor))
        log.info("a schedule was paused", schedule=name, actor=actor)
        return await self.get(name)

    async def resume(self, name: str, *, actor: str) -> ScheduleReport:
        """Go on with the first tick after now. Those that fell in the pause make no orders.

        Ticks that were set aside for killing their process are tried again, paused or not.
        """
        report = await self.get(name)
        calendar = Calendar(report.cron, report.timezone)
        next_tick = calendar.tick_after(await self._db.fetchval(_sql.now))
        await self._db.execute(_sql.resume, name, next_tick)
        self._wakeups.send(topics.SCHEDULES)
        log.info("a schedule was resumed", schedule=name, actor=actor)
        return await self.get(name)

    async def give_up(self, name: str, *, actor: str) -> ScheduleReport:
        """Stop trying its failed ticks. The orders that they have not made are never made."""
        ticks = (await self.get(name)).failed_ticks
        await self._db.execute(_sql.give_up, name)
        log.info("a schedule's failed ticks were given up", schedule=name, ticks=ticks, actor=actor)
        return await self.get(name)
