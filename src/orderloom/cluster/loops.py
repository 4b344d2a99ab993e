"""Background loops that ride out outages."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any, NoReturn

from orderloom.errors import Misconfigured, Unavailable
from orderloom.telemetry.logs import log


async def keep_running(name: str, work: Callable[[], Awaitable[object]]) -> NoReturn:
    """Call `work` again and again until cancelled. `work` does its own waiting."""
    reported_at = -float("inf")
    while True:
        reported_at = await _retry(name, work, reported_at)


async def until_done(name: str, work: Callable[[], Awaitable[object]]) -> None:
    """Call `work` until it returns without an error."""
    await _retry(name, work, -float("inf"))


async def _retry(name: str, work: Callable[[], Awaitable[object]], reported_at: float) -> float:
    """Returns when an error was last reported."""
    pause = 0.0
    while True:
        try:
            await work()
            return reported_at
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


async def cancel(*tasks: asyncio.Task[Any] | None) -> None:
    """Return once they have stopped, however they end."""
    for task in filter(None, tasks):
        task.cancel()
    await asyncio.gather(*filter(None, tasks), return_exceptions=True)
