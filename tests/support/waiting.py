import asyncio
import inspect
import time

from orderloom import Unavailable


async def eventually(check, timeout=30, every=0.05):
    """Return `check()`'s first true answer. It may be async, and may assert instead."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            answer = check()
            answer = await answer if inspect.isawaitable(answer) else answer
            assert answer, f"still {answer!r} after {timeout} s"
            return answer
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(every)


async def persist(call):
    """Await `call()`, again and again while the database is away."""
    while True:
        try:
            return await call()
        except Unavailable:
            await asyncio.sleep(0.1)
