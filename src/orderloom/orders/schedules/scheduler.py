"""Runs each tick of an app's schedules when it is due. Every processor has a scheduler.

A tick counts as done only once its orders are stored. If a node dies before that, another runs the
tick again, and each order's idempotency key makes the second submission a repeat.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from random import random
from time import monotonic

from orderloom.calls.quarantine import KillsItsProcess
from orderloom.cluster.loops import keep_running
from orderloom.cluster.nodes import Node
from orderloom.cluster.wakeups import Alarm, Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders import topics
from orderloom.orders.machine.rules import RetryPolicy
from orderloom.orders.schedules.schedule import Calendar, Schedule, Schedules
from orderloom.orders.schedules.ticks import TickFailed, Ticks
from orderloom.telemetry.logs import log

FORGOTTEN_AFTER = 3600
"""Seconds for which processors of its flow run without a schedule, before it counts as removed.
One that returns later starts afresh, and does not make up for the ticks in between."""

_RETRY = RetryPolicy(first_delay=1, max_delay=60)

_sql = Statements(__file__)


async def declare(db: Database, schedules: Schedules, node_id: str, *, starting: bool) -> None:
    """Store the schedules. A new one first ticks after this moment."""
    for schedule in schedules:
        calendar = schedule.calendar
        first = calendar.tick_after(await db.fetchval(_sql.now))
        definition = schedule.name, schedule.flow, calendar.cron, calendar.timezone
        await db.execute(_sql.declare, *definition, first, node_id, starting)


class Scheduler:
    def __init__(
        self,
        schedules: Schedules,
        flow_names: Sequence[str],
        ticks: Ticks,
        db: Database,
        wakeups: Wakeups,
        node: Node,
    ) -> None:
        self._schedules = schedules
        self._flow_names = flow_names
        self._ticks = ticks
        self._db = db
        self._wakeups = wakeups
        self._node = node
        self._started_at = monotonic()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(keep_running("schedules", self._rest_and_declare))
            for schedule in self._schedules:
                group.create_task(self._keep_ticking(schedule))

    async def _rest_and_declare(self) -> None:
        await asyncio.sleep(self._node.timeout)
        await declare(self._db, self._schedules, self._node.id, starting=False)
        if monotonic() - self._started_at > FORGOTTEN_AFTER:
            self._started_at = monotonic()
            names = list(self._schedules.by_name)
            await self._db.execute(_sql.forget_removed, self._flow_names, names, FORGOTTEN_AFTER)

    async def _keep_ticking(self, schedule: Schedule) -> None:
        with self._wakeups.listen(topics.SCHEDULES) as alarm:
            work = partial(self._tick_or_rest, schedule, alarm)
            await keep_running(f"schedule {schedule.name}", work)

    async def _tick_or_rest(self, schedule: Schedule, alarm: Alarm) -> None:
        due_in, node_id = await self._db.fetchval(_sql.due_in, schedule.name), self._node.id
        if due_in is None or due_in > 0 or self._node.stopping.is_set():
            await alarm.wait(min(due_in, 1) if due_in and due_in > 0 else 1)
            return
        claimed = await self._db.fetchrow(_sql.claim, schedule.name, node_id)
        if not claimed:
            await alarm.wait(0.25)
            return
        tick, calendar = claimed["tick"], Calendar(claimed["cron"], claimed["timezone"])
        which = schedule.name, node_id, tick, calendar.tick_after(tick)
        try:
            orders = await self._ticks.run(schedule, calendar.local(tick))
        except KillsItsProcess as fatal:
            await self._db.execute(_sql.set_aside, *which, str(fatal))
        except TickFailed as failure:
            log.error(
                "a schedule's tick failed and will be tried again",
                schedule=schedule.name,
                tick=tick.isoformat(),
                cause=str(failure),
                exc_info=failure.__cause__,
            )
            pause = _RETRY.delay(claimed["failures"] + 1, random())
            await self._db.execute(_sql.failed, *which, str(failure), pause)
        else:
            await self._db.execute(_sql.succeeded, *which, orders)
