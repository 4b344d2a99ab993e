"""Calling users' pure functions, such as a view's. Each runs once, in place, for a limited time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import TypeVar

from orderloom.calls.interruption import Watch, interrupter, watched

T = TypeVar("T")
R = TypeVar("R")

_TURN = 0.003
"""Seconds of quick calls between turns of the event loop."""
_LONGEST_PAUSE = 0.25
"""Seconds that are left to other work after a slow call. Leases are renewed in far less."""


class Overrun(Exception):
    """A user's function did not end in time."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"took over {seconds:g} s, and was stopped")


class Guard:
    _paused_until = 0.0
    """Shared, so that the slow functions of several views do not take the loop in turns."""

    def __init__(self, seconds: float) -> None:
        """`seconds` is the most that one call may take."""
        self._seconds = seconds

    async def map(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        alive: Callable[[], Awaitable[object]] | None = None,
    ) -> list[R | Overrun]:
        """The result for each item.

        While calls are slow, `alive` is awaited between them, to keep a lease or a transaction.
        """
        results: list[R | Overrun] = []
        shown_alive = monotonic()
        while len(results) < len(items):
            while (pause := Guard._paused_until - monotonic()) > 0:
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
        watch, began = Watch(None, self._seconds), monotonic()
        token = watched.set(watch)
        try:
            with interrupter.armed():
                while len(results) < len(items) and monotonic() - began < _TURN:
                    results.append(self._call(function, items[len(results)], watch))
        finally:
            watched.reset(token)
        if watch.blocked and (took := monotonic() - began) > _LONGEST_PAUSE:
            Guard._paused_until = monotonic() + min(took / 4, _LONGEST_PAUSE)

    def _call(self, function: Callable[[T], R], item: T, watch: Watch) -> R | Overrun:
        try:
            watch.is_running = True
            result = function(item)
        except BaseException:
            if not watch.was_interrupted:
                raise
        finally:
            watch.is_running = False
        return Overrun(self._seconds) if watch.was_interrupted else result
