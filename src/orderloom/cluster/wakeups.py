"""Hints that there is work, within a process and between processes.

They only shorten the wait: whoever listens also polls, and is right without them.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from time import monotonic
from typing import Self

from orderloom.cluster.loops import in_background
from orderloom.db.connection import OwnConnection
from orderloom.db.link import CONNECTION_ERRORS
from orderloom.db.pacing import gathering_time
from orderloom.db.pool import Database
from orderloom.errors import Unavailable

# NOTIFY takes a lock that the whole server shares, so a topic is sent at most this often.
_SPACING = 0.01
_LONGEST_QUIET = 5
_IDLE_AFTER = 2
_PREFIX = "orderloom_"


class Alarm:
    """One listener's flag. A ring that comes while it is busy is kept for its next wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, at_most: float) -> None:
        if not self._rung.is_set():
            timer = asyncio.get_running_loop().call_later(at_most, self._rung.set)
            try:
                await self._rung.wait()
            finally:
                timer.cancel()
        self._rung.clear()


class Polling:
    """Seconds between looks for work that may come without a wake-up, as from a caller's commit.

    These looks are most of what an idle server costs, so it takes them half as often.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._worked_at = monotonic()

    def pause(self, *, had_work: bool) -> float:
        if had_work:
            self._worked_at = monotonic()
        is_idle = monotonic() - self._worked_at > _IDLE_AFTER
        return self._interval * 2 if is_idle else self._interval


class Wakeups:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._alarms: defaultdict[str, set[Alarm]] = defaultdict(set)
        self._unsent: set[str] = set()
        self._next_send: defaultdict[str, float] = defaultdict(float)
        self._work = Alarm()
        self._hearing = False

    @classmethod
    @asynccontextmanager
    async def open(cls, db: Database) -> AsyncIterator[Self]:
        wakeups = cls(db)
        async with in_background(wakeups._run()):
            yield wakeups

    def send(self, topic: str) -> None:
        """Call it after the commit, never inside the transaction."""
        self._ring(topic)
        if topic not in self._unsent:
            self._unsent.add(topic)
            self._work.ring()

    @contextmanager
    def listen(self, *topics: str) -> Iterator[Alarm]:
        alarm = Alarm()
        for topic in topics:
            if topic not in self._alarms:
                self._work.ring()
            self._alarms[topic].add(alarm)
        try:
            yield alarm
        finally:
            for topic in topics:
                self._alarms[topic].discard(alarm)

    def patience(self, poll_interval: float) -> float:
        """Seconds between polls for a change that always comes with a wake-up.

        While wake-ups arrive, such a poll is only a safety net. It is rarer than an idle relay's
        watermarks, so that a reader of the log does not look just before each of them too.
        """
        return poll_interval * 20 if self._hearing else poll_interval

    def _ring(self, topic: str) -> None:
        for alarm in self._alarms.get(topic, ()):
            alarm.ring()

    async def _run(self) -> None:
        while not (self._alarms or self._unsent):
            await self._work.wait(3600)
        while True:
            with suppress(Unavailable, *CONNECTION_ERRORS):
                connection = await self._db.connect()
                try:
                    await self._exchange(connection)
                finally:
                    self._hearing = False
                    connection.terminate()
            await asyncio.sleep(0.5)

    async def _exchange(self, connection: OwnConnection) -> None:
        # Asked now, because a notice can be delivered after its connection has closed.
        own = connection.get_server_pid()

        def heard(_: object, sender: int, channel: str, __: object) -> None:
            if sender != own:
                self._ring(channel.removeprefix(_PREFIX))

        # Behind a pooler LISTEN succeeds and hears nothing.
        self._hearing = connection.is_direct
        listening: set[str] = set()
        while not connection.is_closed():
            for topic in self._alarms.keys() - listening:
                await connection.add_listener(_PREFIX + topic, heard)
                listening.add(topic)
                self._ring(topic)
            now = monotonic()
            if any(self._next_send[topic] <= now for topic in self._unsent):
                # Once one topic is due, send all that wait. Busy topics then share a statement.
                due, self._unsent = self._unsent, set()
                # Topics are constants of this package, never users' text.
                notices = ";".join(f'NOTIFY "{_PREFIX}{topic}"' for topic in due)
                await connection.execute(notices)
                rest = gathering_time(monotonic() - now, at_least=_SPACING)
                self._next_send.update(dict.fromkeys(due, monotonic() + rest))
            elif now - connection.asked_at > _LONGEST_QUIET:
                # Only a connection that waits for an answer can be found to have gone silent.
                await connection.execute("SELECT")
            soonest = min((self._next_send[topic] for topic in self._unsent), default=now + 1)
            await self._work.wait(max(soonest - monotonic(), 0.001))
