"""The orders' clock, as the test harness moves it. Nothing else may."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, cast

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders import topics
from orderloom.orders.store.lateness import mark_late_orders

_sql = Statements(__file__)


class Outlook(NamedTuple):
    is_busy: bool
    """Whether an order moves within the seconds that were asked about."""
    skip_to: datetime | None
    """The first retry in that time which can be skipped to."""
    next_due: datetime | None
    """A timer, a retry, a poll, a limit that opens for an order, a lateness or a tick."""
    next_timer: datetime | None
    """The same, without what may repeat for ever."""


class Clock:
    def __init__(self, db: Database, wakeups: Wakeups) -> None:
        self._db = db
        self._wakeups = wakeups
        self._ahead = 0.0

    async def now(self) -> datetime:
        return cast(datetime, await self._db.fetchval(_sql.now))

    async def move_to(self, moment: datetime) -> None:
        """Unless it is there already."""
        self._ahead += max((moment - await self.now()).total_seconds(), 0)
        await self._db.execute(_sql.set_clock.format(seconds=self._ahead))
        self._wakeups.send(topics.DISPATCH)
        self._wakeups.send(topics.SCHEDULES)

    async def look_ahead(
        self, seconds: float, since: datetime, skippable: Sequence[str]
    ) -> Outlook:
        """`skippable` names steps as "plan/step". Their retries do not count as moves."""
        await mark_late_orders(self._db, self._wakeups)
        (row,) = await self._db.fetch(_sql.look_ahead, seconds, since, skippable)
        return Outlook(*row)
