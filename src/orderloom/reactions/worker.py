"""A reaction's work while this process holds its lease: from the log to its queue, and on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from time import monotonic

from orderloom.cluster.wakeups import Alarm, Wakeups
from orderloom.db.pacing import sleep_about
from orderloom.db.pool import Connection
from orderloom.errors import Unavailable
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Batch, Log
from orderloom.events.producers import outbox
from orderloom.events.subscriptions.leases import Counts, Fenced, Term
from orderloom.events.subscriptions.subscription import reached
from orderloom.orders import topics
from orderloom.reactions.attempts import ReactionAttempts
from orderloom.reactions.queue import QueuedEvent, ReactionQueue, Setback
from orderloom.reactions.registry import Rule
from orderloom.reactions.starts import Starts
from orderloom.settings import Settings
from orderloom.telemetry.logs import log

QUEUED = "reactions"
"""The wake-up that follows when an operator has let a key's events go on."""

_BATCH = 1000
_GATHERING = 0.02
"""Seconds of rest between reads, so that a steady stream of events costs few commits."""


class Worker:
    """Lives for one term of the lease. Queued events still run while the log is unreachable."""

    def __init__(
        self,
        rule: Rule,
        term: Term,
        queue: ReactionQueue,
        attempts: ReactionAttempts,
        starts: Starts,
        log: Log,
        wakeups: Wakeups,
        settings: Settings,
    ) -> None:
        self._rule = rule
        self._term = term
        self._queue = queue
        self._attempts = attempts
        self._starts = starts
        self._log = log
        self._wakeups = wakeups
        self._lease = settings.node_timeout
        self._poll_interval = settings.poll_interval
        self._writing = asyncio.Lock()
        self._running: dict[asyncio.Task[Setback | None], QueuedEvent] = {}

    async def run(self) -> None:
        with self._wakeups.listen(QUEUED) as alarm:
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._keep_reading(alarm))
                    group.create_task(self._keep_running(alarm))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            except asyncio.CancelledError:
                await self._finish_what_is_running()
                raise
            finally:
                for task in self._running:
                    task.cancel()

    # From the log to the queue

    async def _keep_reading(self, alarm: Alarm) -> None:
        reported_at = -float("inf")
        while True:
            try:
                await self._read(alarm)
            except Unavailable as outage:
                if monotonic() - reported_at > 10:
                    reported_at, name = monotonic(), self._rule.name
                    log.warning("waiting for an outage to end", reaction=name, cause=str(outage))
                await sleep_about(min(self._lease / 4, 1))

    async def _read(self, alarm: Alarm) -> None:
        term, starts, subscription = self._term, self._starts, self._term.subscription
        skip_before = await starts.skip_before(subscription)
        bounds = await self._log.bounds()
        if term.log is None:
            async with self._writing:
                await term.adopt(bounds.identity, bounds.start)
        held, held_at, advanced_at = None, -float("inf"), -float("inf")
        async with term.reading(self._log, types=self._rule.source.families) as reader:
            while True:
                if held != term.offsets and monotonic() - held_at > self._lease / 4:
                    await starts.hold(subscription, held := term.offsets)
                    held_at = monotonic()
                batch = await reader.read(_BATCH, self._lease / 4)
                if batch.offsets != term.offsets or monotonic() - advanced_at > 0.5:
                    if await self._take(batch, skip_before):
                        alarm.ring()
                    advanced_at = monotonic()
                if skip_before and reached(term.offsets, bounds.end):
                    await starts.found(subscription)
                    skip_before = None
                if len(batch.records) < _BATCH:
                    await asyncio.sleep(_GATHERING)

    async def _take(self, batch: Batch, skip_before: datetime | None) -> bool:
        events = [
            event
            for _, _, event in batch.records
            if isinstance(event, Event) and self._rule.source.claims(event.type)
            # What a backfill publishes is no change.
            if event.epoch is None
            if not (skip_before and event.time and event.time < skip_before)
        ]
        verdicts = await self._attempts.judge(events) if events else []
        wanted = [event for event, verdict in zip(events, verdicts, strict=True) if verdict.wanted]
        async with self._transaction() as connection:
            if wanted:
                await self._term.renew(connection)
                await self._queue.add(connection, self._rule, wanted)
                await self._queue.note(connection)
            await self._term.advance(
                connection, batch.offsets, batch.as_of, bookmarks=batch.bookmarks
            )
        return bool(wanted)

    # From the queue to the function

    async def _keep_running(self, alarm: Alarm) -> None:
        while True:
            if self._term.asked and self._running:
                # No call is cut short for a hand-over, and a slow one holds up the others briefly.
                await asyncio.wait(self._running, timeout=self._lease / 4)
            await self._settle()
            if not self._running:
                self._term.give_way()
            room = self._attempts.at_once - len(self._running)
            if room:
                taken = [entry.id for entry in self._running.values()]
                for entry in await self._queue.due(taken, room):
                    task = asyncio.create_task(self._attempts.run(entry))
                    task.add_done_callback(lambda _: alarm.ring())
                    self._running[task] = entry
            await alarm.wait(min(self._poll_interval if self._term.queued else 1, self._lease / 4))

    async def _settle(self) -> None:
        """Record the attempts that have ended. One that was cancelled is simply due again."""
        term, queue = self._term, self._queue
        over = {task: entry for task, entry in self._running.items() if task.done()}
        ends = [(entry, task.result()) for task, entry in over.items() if not task.cancelled()]
        if ends:
            committed = await queue.committed([entry for entry, setback in ends if setback])
            done = [entry for entry, setback in ends if setback is None or entry.id in committed]
            async with self._transaction() as connection:
                await term.renew(connection)
                await queue.remove(connection, done)
                for entry, setback in ends:
                    if setback and entry.id not in committed:
                        await queue.set_back(connection, entry, setback)
                term.queued = await queue.note(connection)
                if done:
                    await term.advance(connection, term.offsets, counts=Counts(applied=len(done)))
            if done and self._rule.transactional:
                self._wakeups.send(topics.DISPATCH)
                self._wakeups.send(outbox.WRITTEN)
        elif monotonic() - term.renewed_at > self._lease / 3:
            await term.renew()
        for task in over:
            del self._running[task]

    async def _finish_what_is_running(self) -> None:
        """A stop that comes with a deployment should repeat as few calls as it can."""
        if self._running:
            with suppress(Unavailable, Fenced, TimeoutError):
                async with asyncio.timeout(self._lease / 2):
                    await asyncio.wait(self._running, timeout=self._lease / 4)
                    await self._settle()

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Connection]:
        async with (
            self._writing,
            self._queue.db.transaction(idle_timeout=self._lease) as connection,
        ):
            yield connection
