"""What every background loop needs: riding out outages, and pacing what is costly."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from time import monotonic
from typing import Any, NoReturn

from orderloom.errors import Misconfigured, Unavailable
from orderloom.telemetry.logs import log


async def keep_running(name: str, work: Callable[[], Awaitable[object]]) -> NoReturn:
    """Call `work` again and again until cancelled. `work` does its own waiting."""
    pause, reported_at = 0.0, -float("inf")
    while True:
        try:
            await work()
            pause = 0
        except Misconfigured:
            raise
        except Exception as error:
            if monotonic() - reported_at > 10:
                reported_at = monotonic()
                if isinstance(error, Unavailable):
                    log.warning("waiting for an outage to end", loop=name, cause=str(error))
                else:
                    log.error("a background loop failed and will go on", loop=name, exc_info=error)
            pause = min(pause * 2 + 0.05, 1)
            await asyncio.sleep(pause)


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `work` during the block, which ends only once it is cancelled and has stopped."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class Sweep:
    """Paces a scan from the start of an index to a tenth of the time.

    While an old snapshot is open such a scan walks every dead entry. A cursor avoids that but
    misses what commits out of order, so a queue needs both.
    """

    def __init__(self) -> None:
        self._due_at = 0.0

    @property
    def due_in(self) -> float:
        return max(self._due_at - monotonic(), 0)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = monotonic()
        yield
        self._due_at = monotonic() + min(10 * (monotonic() - started), 5)


class Pace:
    """Lets a short burst of writes through at once, and spaces out a steady stream.

    A statement costs more than a row, so under load a moment's wait for company saves much.
    """

    def __init__(self, spacing: float, burst: int = 10) -> None:
        self._spacing = spacing
        self._credit = spacing * burst
        self._next_at = 0.0

    async def wait(self) -> None:
        now = monotonic()
        at = max(self._next_at, now - self._credit)
        self._next_at = at + self._spacing
        if at > now:
            await asyncio.sleep(at - now)
