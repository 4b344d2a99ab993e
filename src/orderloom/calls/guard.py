"""Users' code that runs in place, for a limited time: a view's function, or a request's."""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator, Hashable, Sequence
from time import monotonic
from typing import Any, TypeVar

from orderloom.calls.interruption import Watch, interrupter, watched
from orderloom.calls.quarantine import KILLS_ITS_PROCESS, Alive, contain_each
from orderloom.calls.runner import runner

T = TypeVar("T")
R = TypeVar("R")

_TURN = 0.003
"""Seconds of quick calls between turns of the event loop."""
_LONGEST_PAUSE = 0.25
"""Seconds that are left to other work after a slow call. Leases are renewed in far less."""


class Overrun(Exception):
    """A user's function did not end in time, or ended more than itself, such as its process."""


class _Limited(Watch):
    seconds: float
    kind: Hashable = None

    def longest_block(self) -> float:
        return self.seconds

    def blame(self) -> Hashable:
        return self.kind


class _Request(_Limited):
    def longest_block(self) -> float:
        """Its tasks cannot be paused. So those that are next after a blocker get only a moment."""
        return 0 if interrupter.has_just_interrupted else self.seconds


class Guard:
    _paused_until = 0.0
    """Shared, so that the slow functions of several views do not take the loop in turns."""

    def __init__(self, seconds: float, kind: Hashable = None) -> None:
        """`seconds` is the most that one call may take.

        With a `kind`, its calls rest after a long block as steps do. That is for a process that
        runs orders.
        """
        self._seconds = seconds
        self._kind = kind

    async def map(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        alive: Alive | None = None,
        *,
        work: str = "",
        subject: Callable[[T], object] | None = None,
    ) -> list[R | Overrun]:
        """The result for each item.

        While calls are slow, `alive` is awaited between them, to keep a lease or a transaction.
        `work` and `subject` say which call is which, in case one of them kills the process.
        """
        if subject is None:
            return await self._map(function, items, alive)
        results: list[R | Overrun] = [Overrun(KILLS_ITS_PROCESS)] * len(items)

        async def call(places: Sequence[int]) -> None:
            made = await self._map(function, [items[place] for place in places], alive)
            for place, result in zip(places, made, strict=True):
                results[place] = result

        await contain_each(work, range(len(items)), lambda at: subject(items[at]), call, alive)
        return results

    async def over(self, work: Awaitable[None]) -> None:
        """Await `work`, which may call users' code anywhere, also in tasks that it starts.

        The limit is on how long it and its tasks keep the event loop from other work.
        """
        watch = _Request(self._seconds, is_running=True)
        cause: BaseException | None = None
        watched.set(watch)
        try:
            with interrupter, runner().ticking():
                await self._with_pauses(work, watch)
        except BaseException as error:
            if not watch.was_interrupted:
                raise
            cause = error
        finally:
            watch.is_running = False
        if watch.was_interrupted:
            raise Overrun("blocked the event loop, and was stopped") from cause

    @types.coroutine
    def _with_pauses(self, work: Awaitable[None], watch: Watch) -> Generator[Any, None, None]:
        """Otherwise requests that wake together would block the loop one after another."""
        steps = work.__await__()
        thrown: BaseException | None = None
        while True:
            try:
                while not thrown and (pause := self._pause()) > 0:
                    yield from asyncio.sleep(pause).__await__()
            except BaseException as error:
                thrown = error
            began = monotonic()
            try:
                awaited = steps.throw(thrown) if thrown else steps.send(None)
            except StopIteration:
                return
            finally:
                thrown = None
                _pause_if_slow(watch, began)
            try:
                yield awaited
            except BaseException as error:
                thrown = error

    def _pause(self) -> float:
        rest = interrupter.rest_for(self._kind) if self._kind else 0
        return rest or Guard._paused_until - monotonic()

    async def _map(
        self, function: Callable[[T], R], items: Sequence[T], alive: Alive | None
    ) -> list[R | Overrun]:
        results: list[R | Overrun] = []
        shown_alive = monotonic()
        while len(results) < len(items):
            while (pause := self._pause()) > 0:
                await asyncio.sleep(pause)
            if alive and monotonic() - shown_alive > self._seconds / 4:
                await alive()
                shown_alive = monotonic()
            self._take_turn(function, items, results)
            if len(results) < len(items):
                await asyncio.sleep(0)
        return results

    def _take_turn(
        self, function: Callable[[T], R], items: Sequence[T], results: list[R | Overrun]
    ) -> None:
        watch, began = _Limited(self._seconds, self._kind), monotonic()
        token = watched.set(watch)
        try:
            with interrupter:
                for place in range(len(results), len(items)):
                    results.append(self._call(function, items[place], watch))
                    if monotonic() - began > _TURN:
                        break
        finally:
            watched.reset(token)
        _pause_if_slow(watch, began)

    def _call(self, function: Callable[[T], R], item: T, watch: Watch) -> R | Overrun:
        try:
            watch.is_running = True
            result = function(item)
        except Exception:
            if not watch.was_interrupted:
                raise
        except BaseException as error:
            # SystemExit would end the process, and CancelledError the caller's task.
            if not watch.was_interrupted:
                return Overrun(f"raised {type(error).__name__}")
        finally:
            watch.is_running = False
        if watch.was_interrupted:
            return Overrun(f"took over {self._seconds:g} s, and was stopped")
        return result


def _pause_if_slow(watch: Watch, began: float) -> None:
    if watch.blocked and (took := monotonic() - began) > _LONGEST_PAUSE:
        Guard._paused_until = monotonic() + min(took / 4, _LONGEST_PAUSE)
