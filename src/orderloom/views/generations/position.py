"""How far a generation has come."""

from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Connection, Database
from orderloom.events.subscriptions.progress import Position
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.reads import reads_of

PROJECTED = "projected"
"""The wake-up that follows a commit to a generation's rows."""


class Positions:
    def __init__(self, db: Database, wakeups: Wakeups, poll_interval: float) -> None:
        self._db = db
        self._wakeups = wakeups
        self._poll_interval = min(poll_interval, 0.05)

    async def of(self, generation: Generation, db: Connection | None = None) -> Position:
        """It has not caught up while it still compares its copies with a lower view's rows."""
        reads = await reads_of(db or self._db, generation)
        position = await Position.of(db or self._db, generation.subscription)
        if all(each.place.filled and each.place.continues(each.lower) for each in reads.values()):
            return position
        causes = (each.place.cause for each in reads.values() if each.place.cause)
        return replace(position, caught_up=False, stopped=position.stopped or next(causes, None))

    async def wait(
        self,
        generation: Generation,
        wanted: Callable[[Position], bool],
        seconds: float,
        db: Connection | None = None,
    ) -> Position:
        """The position once it is as `wanted`, or has stopped, or the time is up."""
        deadline = monotonic() + seconds
        with self._wakeups.listen(PROJECTED) as alarm:
            while True:
                position = await self.of(generation, db)
                if wanted(position) or position.stopped or monotonic() >= deadline:
                    return position
                await alarm.wait(self._poll_interval)
