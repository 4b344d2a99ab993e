"""Spacing out costly statements, and a process's chores."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_BURST = 10
"""How many writes a `Pace` lets through at once after a quiet spell."""
_LONGEST_GATHERING = 0.05


async def sleep_about(seconds: float) -> None:
    """A pause between chores. One of a second or more ends at the nearest whole second.

    The chores of a process then wake it together, and waking is most of what they cost.
    """
    now = monotonic()
    await asyncio.sleep(round(now + seconds) - now if seconds >= 1 else seconds)


class Sweep:
    """Paces a scan from the start of an index to a small share of the time.

    While an old snapshot is open such a scan walks every dead entry. A cursor avoids that but
    misses what commits out of order, so a queue needs both.
    """

    def __init__(self, rest: float = 10) -> None:
        """`rest` is the pause after a scan, as a multiple of the time that the scan took."""
        self._rest = rest
        self._due_at = 0.0

    @property
    def due_in(self) -> float:
        return max(self._due_at - monotonic(), 0)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = monotonic()
        yield
        self._due_at = monotonic() + min(self._rest * (monotonic() - started), 5)


def gathering_time(took: float, *, at_least: float) -> float:
    """Seconds to rest after a small batch that `took` that long, so that the next is larger.

    A batch is slow when the machine is busy. Fewer, larger ones then leave more time for orders.
    """
    return max(at_least - took, min(2 * took, _LONGEST_GATHERING))


class Pace:
    """Lets a short burst of writes through at once, and spaces out a steady stream.

    A statement costs more than a row. Under load, a short pause lets more rows share a statement.
    """

    def __init__(self, spacing: float) -> None:
        self._spacing = spacing
        self._credit = spacing * _BURST
        self._next_at = 0.0

    async def wait(self) -> None:
        now = monotonic()
        at = max(self._next_at, now - self._credit)
        self._next_at = at + self._spacing
        if at > now:
            await asyncio.sleep(at - now)
