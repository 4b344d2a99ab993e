import asyncio
import gc
import re
import threading
import time

import pytest

from orderloom.calls.call import Call, Kind
from orderloom.calls.outcomes import Deferred, Raised, Returned, TimedOut
from orderloom.calls.runner import runner
from tests.support.waiting import eventually


def run(function, timeout=30):
    kind, is_async = Kind("flow", function.__qualname__), asyncio.iscoroutinefunction(function)
    call = Call(kind, "subject", function, is_async=is_async, timeout=timeout, lease=60)
    return runner().run(call)


@pytest.mark.parametrize("error", [SystemExit(), StopIteration(), asyncio.CancelledError()])
async def test_whatever_a_function_raises_ends_only_its_own_call(error):
    def fail():
        raise error

    assert isinstance(await run(fail), Raised)
    assert await run(lambda: 7) == Returned(7)


@pytest.mark.parametrize("where", ["plain", "to_thread"])
async def test_a_thread_that_is_out_of_time_is_given_up_and_never_interrupted(where):
    released, ended = threading.Event(), []

    def hang():
        ended.append(released.wait())

    async def hang_in_a_thread():
        await asyncio.to_thread(hang)

    outcome = await run(hang if where == "plain" else hang_in_a_thread, timeout=0.1)
    assert isinstance(outcome, TimedOut) and len(runner().given_up) == 1
    [stopped] = runner().still_running("flow", "subject")
    released.set()
    await stopped
    assert ended == [True] and not runner().given_up


async def test_a_regular_expression_that_keeps_the_gil_is_interrupted():
    async def backtrack():
        re.fullmatch(r"(a+)+b", "a" * 100)

    assert "blocked the event loop" in (await run(backtrack, timeout=0.3)).message


@pytest.mark.slow
async def test_many_calls_that_would_all_block_cost_the_loop_a_few_moments_and_one_attempt():
    go_on, blocked = asyncio.Event(), []

    async def block():
        await go_on.wait()
        blocked.append(True)
        time.sleep(600)

    calls = asyncio.gather(*(run(block, timeout=0.5) for _ in range(30)))
    asyncio.get_running_loop().call_later(0.01, go_on.set)
    assert [type(each) for each in await calls] == [TimedOut] + [Deferred] * 29
    assert len(blocked) == 4


async def test_threads_end_with_their_event_loop():
    def count():
        return sum(each.name == "orderloom-call" for each in threading.enumerate())

    async def in_another_loop():
        await asyncio.gather(*(run(lambda: time.sleep(0.05)) for _ in range(5)))

    before = count()
    other = threading.Thread(target=lambda: asyncio.run(in_another_loop()))
    other.start()
    await asyncio.to_thread(other.join)
    await eventually(lambda: gc.collect() >= 0 and count() <= before)
