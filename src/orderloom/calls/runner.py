"""Running a user's function once, within its timeout: a step, a reaction or any other.

An `async def` that is out of time is cancelled, and one that blocks the event loop is interrupted.
What goes on all the same, as a thread does, is given up. Its caller has its outcome, and it stays
in `Runner.given_up` until it ends.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

from orderloom.calls.call import Call, note_what_calls_start
from orderloom.calls.interruption import interrupter, watched
from orderloom.calls.outcomes import Deferred, Outcome, Raised, Returned, TimedOut
from orderloom.calls.threads import IdleThreads
from orderloom.db.lending.django_connections import DjangoRequest, mend_djangos_async_connections
from orderloom.telemetry.logs import log

_TICK = 0.05
CANCEL_GRACE = 1.0
_MOMENTS_BEFORE_ALL_ARE_PUT_OFF = 3
BLOCKED = "It blocked the event loop: await, or make it a plain def"

_of_thread = threading.local()


def runner() -> "Runner":
    """That of the running event loop."""
    loop = asyncio.get_running_loop()
    own: Runner | None = getattr(_of_thread, "runner", None)
    if own is None or own.loop is not loop:
        own = _of_thread.runner = Runner(loop)
    return own


class Runner:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.given_up: set[Call] = set()
        """The calls that have been told to stop, and whose code still runs."""
        self._running: set[Call] = set()
        self._others_timed = 0
        self._threads = IdleThreads()
        self._ticker: asyncio.Task[None] | None = None
        self._overdue_at = monotonic() + 2 * _TICK
        self._stalled = 0.0
        note_what_calls_start(loop)

    def still_running(self, role: str, subject: str) -> list[asyncio.Future[None]]:
        """For each call about that subject which was given up: when it has stopped."""
        return [
            call.stopped
            for call in self.given_up
            if call.stopped and (call.kind.role, call.subject) == (role, subject)
        ]

    def clock(self) -> float:
        """Stands still while the loop does, so that no call times out for another's fault."""
        now = monotonic()
        return (now if now < self._overdue_at else self._overdue_at) - self._stalled

    async def run(self, call: Call) -> Outcome:
        if not self._ticker:
            self._start_ticking()
        began, call.started = monotonic(), self.clock()
        call.over = over = self.loop.create_future()
        call.task = asyncio.Task(self._perform(call), loop=self.loop, name=call.kind.name)
        self._running.add(call)
        try:
            if not await over and call.stopped:
                await asyncio.wait([call.stopped], timeout=CANCEL_GRACE if call.is_async else 0.01)
        except BaseException:
            self._stop(call, Deferred(0))
            raise
        call.seconds = monotonic() - began
        if call.stopped and not call.stopped.done():
            log.warning("a call cannot be stopped, and is given up", call=" ".join(call.kind))
            if call.django:
                call.stopped.add_done_callback(call.django.make_up_for_connections())
        # An error's traceback refers to its call, and a cycle would wait for the collector.
        outcome, call.outcome = call.outcome, None
        assert outcome
        return outcome

    async def run_when_rested(self, call: Call) -> Outcome:
        """For a caller that cannot put off a call whose function has lately blocked the loop."""
        while rest := interrupter.rest_for(call.kind):
            await asyncio.sleep(rest)
        return await self.run(call)

    # Time

    @contextmanager
    def ticking(self) -> Iterator[None]:
        """Tell the interrupter of the loop's turns during the block, as while a call runs."""
        if not self._ticker:
            self._start_ticking()
        self._others_timed += 1
        try:
            yield
        finally:
            self._others_timed -= 1

    def _start_ticking(self) -> None:
        self._tick()
        self._ticker = asyncio.Task(self._keep_ticking(), context=contextvars.Context())

    async def _keep_ticking(self) -> None:
        try:
            with interrupter:
                while self._running or self._others_timed:
                    await asyncio.sleep(_TICK)
                    self._tick()
        finally:
            self._ticker = None

    def _tick(self) -> None:
        interrupter.note_turn()
        now = self.clock()
        self._overdue_at = monotonic() + 2 * _TICK
        self._stalled = monotonic() - now
        for call in self._running:
            waited = call.django.seconds_waited() if call.django else 0
            if now - call.started - waited >= call.timeout:
                self._stop(call, TimedOut(f"No result within {call.timeout:g} s"))

    def _stop(self, call: Call, outcome: Outcome) -> None:
        """Cancel the call and give it up. If it already has an outcome, that outcome is kept."""
        if call.stopped or not call.task:
            return
        call.outcome = call.outcome or outcome
        call.stopped, call.given_up_at = self.loop.create_future(), monotonic()
        self.given_up.add(call)
        call.task.cancel()
        call.task.add_done_callback(lambda _: self._finish_after_its_threads(call))
        if call.over and not call.over.done():
            call.over.set_result(False)

    # The call's own task

    async def _perform(self, call: Call) -> None:
        outcome: Outcome
        try:
            if rest := interrupter.rest_for(call.kind):
                outcome = Deferred(rest)
            else:
                watched.set(call)
                call.is_running = True
                if call.span:
                    with call.span:
                        outcome = Returned(await self._value_of(call))
                else:
                    outcome = Returned(await self._value_of(call))
        except BaseException as error:
            outcome = self._outcome_of(error, call)
            call.outcome = call.outcome or outcome
            del outcome  # The traceback keeps this frame.
            mend_djangos_async_connections()
            await _outlast_its_tasks(call)
            self._finish_after_its_threads(call)
        else:
            if not call.stopped:
                call.outcome = outcome
                self._finish(call)

    async def _value_of(self, call: Call) -> Any:
        value = await (call.function() if call.is_async else self._in_thread(call))
        while value is not None and inspect.isawaitable(value):
            value = await value
        return call.read(value) if call.read else value

    async def _in_thread(self, call: Call) -> Any:
        thread = call.thread or self._threads.take()
        call.django = DjangoRequest.if_used(in_transaction=bool(call.thread))
        job = thread.submit(partial(contextvars.copy_context().run, _caught, call))
        call.note_thread(job)
        value, error = await asyncio.wrap_future(job)
        if not call.thread:
            self._threads.append(thread)
        if error:
            raise error
        return value

    def _outcome_of(self, error: BaseException, call: Call) -> Outcome:
        if call.was_interrupted:
            return self._outcome_of_block(error, call)
        if call.django and call.django.lacked_a_connection:
            log.warning("a call got no connection from Django's pool, and will be tried again")
            return Deferred(1)
        return Raised(error)

    def _outcome_of_block(self, error: BaseException, call: Call) -> Outcome:
        """The running calls of its function may all be about to block, one after another.

        So each now gets only a moment, and is put off without blame if it needs more. Once a few
        have, all the rest are put off too.
        """
        deferred = Deferred(max(interrupter.rest_for(call.kind), 1))
        for other in self._running:
            if other.kind == call.kind and other is not call:
                other.blocks_seen += 1
                if call.blocks_seen >= _MOMENTS_BEFORE_ALL_ARE_PUT_OFF:
                    self._stop(other, deferred)
        return deferred if call.blocks_seen else TimedOut(BLOCKED, error)

    def _finish_after_its_threads(self, call: Call) -> None:
        """Nothing of a call that has failed may land after its retry or its undo."""

        def look_again(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self._finish_after_its_threads, call)

        if busy := [job for job in call.threads if not job.done()]:
            busy[0].add_done_callback(look_again)
        else:
            self._finish(call)

    def _finish(self, call: Call) -> None:
        call.is_running, call.task = False, None
        self._running.discard(call)
        if call.stopped and not call.stopped.done():
            self.given_up.discard(call)
            call.stopped.set_result(None)
        if call.over and not call.over.done():
            call.over.set_result(True)


async def wait_out(role: str, subject: str, report: Callable[[], Awaitable[object]]) -> None:
    """For a caller that must not go on while a call of its own still runs, and reports that."""
    if calls := runner().still_running(role, subject):
        await report()
        await asyncio.wait(calls)


def _caught(call: Call) -> tuple[Any, BaseException | None]:
    """The error is handed over as a value, because a future cannot carry StopIteration."""
    try:
        return (call.django.run(call.function) if call.django else call.function()), None
    except BaseException as error:
        return None, error


async def _outlast_its_tasks(call: Call) -> None:
    """A task may be a library's, and run for ever. So it is waited for only until the timeout."""
    with suppress(asyncio.CancelledError, TimeoutError):
        async with asyncio.timeout(CANCEL_GRACE / 2 if call.stopped else None):
            while call.tasks:
                await asyncio.wait(call.tasks)
