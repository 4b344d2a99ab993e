"""Users' pure functions that are slow, or never end."""

import asyncio
import re
import time
from contextlib import suppress

import pytest

from orderloom.calls.guard import Guard, Overrun


def spin():
    while True:
        pass


def sleep():
    time.sleep(600)


def swallow_it_once():
    with suppress(BaseException):
        spin()
    spin()


def backtrack():
    re.fullmatch(r"(a+)+b", "a" * 100)


@pytest.mark.parametrize("endless", [spin, sleep, swallow_it_once, backtrack])
async def test_an_endless_call_is_stopped_and_the_others_are_made(endless):
    first, stopped, last = await Guard(0.3).map(lambda each: each(), [int, endless, str])
    assert (first, last) == (0, "") and isinstance(stopped, Overrun)


async def test_a_slow_call_runs_once_and_other_work_goes_on_before_the_next():
    happened = []

    def slow(number):
        happened.append(number)
        time.sleep(0.35)
        return number

    async def other_work():
        for _ in range(5):
            await asyncio.sleep(0)
        happened.append("other")

    results, _ = await asyncio.gather(Guard(60).map(slow, [1, 2]), other_work())
    assert results == [1, 2] and happened == [1, "other", 2]


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
async def test_a_call_ends_only_itself_whatever_it_raises(error):
    def end():
        raise error

    first, ended, last = await Guard(60).map(lambda each: each(), [int, end, str])
    assert (first, str(ended), last) == (0, f"raised {error.__name__}", "")


async def test_a_request_may_wait_for_longer_than_it_may_block_and_is_cleaned_up_after():
    seen = []

    async def request():
        try:
            await asyncio.sleep(0.5)
            seen.append("waited")
            time.sleep(600)
        finally:
            await asyncio.sleep(0)
            seen.append("cleaned up")

    with pytest.raises(Overrun, match="blocked the event loop"):
        await Guard(0.3).over(request())
    assert seen == ["waited", "cleaned up"]


async def test_a_requests_own_timeout_and_its_cancellation_still_reach_it():
    timed_out = asyncio.Event()

    async def request():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        timed_out.set()
        await asyncio.Event().wait()

    task = asyncio.ensure_future(Guard(5).over(request()))
    await timed_out.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_request_is_interrupted_in_the_tasks_that_it_starts():
    async def block():
        await asyncio.sleep(0.5)
        sleep()

    async def request():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(block())

    with pytest.raises(Overrun, match="blocked the event loop"):
        await Guard(0.3).over(request())


async def test_a_request_whose_tasks_are_busy_between_awaits_goes_on():
    async def work():
        for _ in range(50):
            time.sleep(0.02)
            await asyncio.sleep(0)
        done.append(True)

    async def request():
        await asyncio.gather(work())

    done = []
    await Guard(0.5).over(request())
    assert done


async def test_the_tasks_of_several_requests_do_not_each_block_for_the_whole_limit():
    naps = []

    async def block(number):
        while True:
            naps.append(number)
            time.sleep(0.05)

    async def request(number):
        await asyncio.gather(block(number))

    requests = [Guard(2).over(request(number)) for number in range(3)]
    ends = await asyncio.gather(*requests, return_exceptions=True)
    assert [type(end) for end in ends] == [Overrun] * 3
    assert naps.count(1) + naps.count(2) < naps.count(0)


async def test_a_request_that_ignores_its_interrupted_task_is_still_reported():
    async def block():
        sleep()

    async def request():
        await asyncio.gather(block(), return_exceptions=True)

    with pytest.raises(Overrun):
        await Guard(0.3).over(request())
