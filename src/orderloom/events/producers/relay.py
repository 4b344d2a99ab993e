"""The relay: from one database's outbox to the log, with watermarks."""

import asyncio
from collections import deque
from datetime import datetime
from time import monotonic

from orderloom.cluster.loops import keep_running
from orderloom.cluster.wakeups import Alarm, Polling, Wakeups
from orderloom.db.pacing import gathering_time
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.envelope import Watermark
from orderloom.events.log.protocol import APPEND_TIMEOUT, Handover, Log, Moved
from orderloom.events.producers import outbox
from orderloom.events.producers.producer import Producer
from orderloom.events.producers.relays import announce
from orderloom.events.producers.restores import Recovery, RestoreWatch
from orderloom.events.stored import BEFORE_ALL
from orderloom.settings import Settings

_BATCH = 5000
_LOOK_BACK = 1.0
"""Seconds for which a commit can land out of order and still be found without a sweep."""
_LONGEST_BETWEEN_SWEEPS = 2.0
_BUSY_WATERMARKS, _IDLE_WATERMARKS = 0.2, 1.0
"""Seconds between watermarks. Each costs every view a commit."""
_GATHERING = 0.005
"""The least seconds between the starts of small batches, so that a trickle shares its commits."""

_sql = Statements(__file__)


class Relay:
    """Any number may run for one outbox. They take turns, a batch at a time."""

    def __init__(
        self, db: Database, log: Log, wakeups: Wakeups, settings: Settings, recovery: Recovery
    ) -> None:
        self._db = self._polls = db
        self._log = log
        self._wakeups = wakeups
        self._settings = settings
        self._producer = Producer(db, settings.service_name)
        self._restores = RestoreWatch(self._producer, log, recovery)
        self._polling = Polling(settings.poll_interval)
        self._sweep_at = 0.0
        self._cursors = deque([(0.0, BEFORE_ALL)])
        self._announced = False
        self._marked_at = -_IDLE_WATERMARKS
        self._moved_since_mark = False

    async def run(self, polls: Database | None = None) -> None:
        """`polls` is a pool of the same database that makes the idle poll cheaper."""
        self._polls = polls or self._db
        with self._wakeups.listen(outbox.WRITTEN) as alarm:
            await keep_running("relay", lambda: self._take_turn(alarm))

    async def drain(self) -> int:
        """Move everything that has been committed, send a watermark, and count the events."""
        moved, time = await self._move_all(sweep=True)
        await self._mark(time)
        return moved

    async def _take_turn(self, alarm: Alarm) -> None:
        began = monotonic()
        sweep = began >= self._sweep_at
        moved, time = await self._move_all(sweep=sweep)
        spacing = _BUSY_WATERMARKS if self._moved_since_mark else _IDLE_WATERMARKS
        # Only a sweep proves that nothing older is left.
        if sweep and monotonic() - self._marked_at >= spacing:
            await self._mark(time)
        pause = self._polling.pause(had_work=bool(moved))
        if 0 < moved < _BATCH:
            await asyncio.sleep(gathering_time(monotonic() - began, at_least=_GATHERING))
        await alarm.wait(0 if moved >= _BATCH else pause)

    async def _move_all(self, *, sweep: bool) -> tuple[int, datetime]:
        """Move what is visible now, and say when that was.

        While an old snapshot is open, a sweep from the start walks every row that was ever moved,
        so most turns start from where the relay was a moment ago.
        """
        cursor = self._recent_cursor()
        [(time, first, last, seconds)] = await self._polls.fetch(
            _sql.find, BEFORE_ALL if sweep else cursor
        )
        if sweep:
            self._sweep_at = monotonic() + min(10 * seconds, _LONGEST_BETWEEN_SWEEPS)
        total = 0
        if first is not None:
            if not self._announced:
                await announce(self._producer, self._log)
                await self._producer.names()
                self._announced = True
            after = first - 1
            while after is not None and after < last:
                moved, after = await self._move(after)
                total += moved
            self._cursors.append((monotonic(), last))
        self._moved_since_mark |= bool(total)
        return total, time

    def _recent_cursor(self) -> int:
        while len(self._cursors) > 1 and self._cursors[1][0] < monotonic() - _LOOK_BACK:
            self._cursors.popleft()
        return self._cursors[0][1]

    async def _move(self, after: int) -> Moved:
        """Move one batch."""
        arguments = after, _BATCH, await self._producer.id(), await self._producer.name()
        # Long enough for a slow broker to answer.
        patience = self._settings.node_timeout + APPEND_TIMEOUT
        return await self._log.take_over(
            Handover(self._db, _sql.take, arguments, _sql.take_turn, patience)
        )

    async def _mark(self, time: datetime) -> None:
        producer = self._producer
        mark = Watermark(await producer.id(), await producer.name(), time)
        await self._restores.mark(mark, has_sent=self._moved_since_mark)
        self._marked_at, self._moved_since_mark = monotonic(), False
