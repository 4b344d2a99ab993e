"""Running a user's generator as one call, whose timeout starts again with each item."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from orderloom.calls.call import Call, noted
from orderloom.calls.outcomes import Outcome
from orderloom.calls.runner import CANCEL_GRACE, runner
from orderloom.calls.threads import Thread

T = TypeVar("T")

_AHEAD = 200
"""The most items by which a generator runs ahead of its reader."""
_MOMENT = 0.01


async def run_generator(call: Call) -> AsyncGenerator[Any, None]:
    """What the call's async generator yields, and last of all the call's `Outcome`."""
    generator, queue, clock = call.function, asyncio.Queue[Any](_AHEAD), runner().clock

    async def hand_on() -> None:
        turned_at = monotonic()
        async with aclosing(generator()) as items:
            async for item in items:
                if call.stopped:
                    return
                # A slow reader is not the generator's fault.
                call.started = inf
                await queue.put(item)
                if monotonic() - turned_at > _MOMENT:
                    await asyncio.sleep(0)
                    turned_at = monotonic()
                call.started = clock()

    async def run() -> None:
        await queue.put(await runner().run_when_rested(call))

    call.function = hand_on
    running = asyncio.create_task(run())
    try:
        while not isinstance(item := await queue.get(), Outcome):
            yield item
        yield item
    finally:
        running.cancel()
        await asyncio.wait([running])
        if call.stopped:
            await asyncio.wait([call.stopped], timeout=CANCEL_GRACE)


async def iterate(
    function: Callable[[], Any], read: Callable[[Any], Any] = lambda item: item
) -> AsyncGenerator[Any, None]:
    """The items that a function yields or returns, whether it is async or may block.

    Each is given to `read` before the function goes on, since that may use the same object again.
    """
    # One thread runs all that is plain, as drivers such as sqlite3 demand.
    thread = Thread()

    async def in_thread(work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(noted(thread.submit(work)))

    items = await in_thread(function)
    if inspect.isawaitable(items):
        items = await items
    if inspect.isasyncgen(items):
        async with aclosing(items):
            async for item in items:
                yield read(item)
        return
    iterator = await in_thread(partial(iter, items))
    try:
        while chunk := await in_thread(partial(_next_chunk, map(read, iterator))):
            for item in chunk:
                yield item
    finally:
        if inspect.isgenerator(iterator):
            thread.submit(iterator.close)


def _next_chunk(iterator: Iterator[T]) -> list[T]:
    chunk, until = [], monotonic() + _MOMENT
    for item in iterator:
        chunk.append(item)
        if len(chunk) == _AHEAD or monotonic() > until:
            break
    return chunk
