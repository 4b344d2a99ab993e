"""An export is run under the same rules as all other functions of a user."""

import asyncio
import itertools
import json
import pickle
import threading
import time
from contextlib import aclosing, suppress

import pytest

from orderloom import Entity
from orderloom.calls.runner import runner
from orderloom.db.pool import Database
from orderloom.events.sources.exports import ExportFailed
from tests.events.test_exports import export_of
from tests.support.waiting import eventually


async def keys_of(export, db=None):
    return [each.key async for each in export.events(db)]


async def test_one_that_awaits_for_ever_fails_and_gives_its_connection_back(database_url):
    async def stuck(db):
        yield Entity("a", 1, None)
        await db.execute("SELECT pg_sleep(600)")

    async with Database.open(database_url, size=1) as db:
        with pytest.raises(ExportFailed, match=r"item failed.*0.5 s.*_EXPORT_TIMEOUT") as failure:
            await keys_of(export_of(stuck, export_timeout=0.5), db)
        assert await db.fetchval("SELECT 1") == 1
    # It may have to be passed from one of the server's processes to another.
    assert str(pickle.loads(pickle.dumps(failure.value))) == str(failure.value)


@pytest.mark.parametrize("is_generator", [True, False])
async def test_a_plain_one_that_hangs_is_given_up_and_counted(is_generator):
    freed = threading.Event()

    def generator():
        freed.wait()
        yield Entity("a", 1, None)

    function = generator if is_generator else lambda: list(generator())
    try:
        with pytest.raises(ExportFailed, match="ORDERLOOM_EXPORT_TIMEOUT"):
            await keys_of(export_of(function, export_timeout=0.2))
        assert [call.kind[:2] for call in runner().given_up] == [("export", "item")]
    finally:
        freed.set()

    async def has_ended():
        return not runner().given_up

    await eventually(has_ended)


async def test_an_async_one_that_blocks_the_event_loop_is_interrupted():
    async def blocking():
        time.sleep(600)
        yield Entity("a", 1, None)

    with pytest.raises(ExportFailed, match="blocked the event loop"):
        await keys_of(export_of(blocking, node_timeout=1))


async def test_the_timeout_is_for_each_entity():
    def plain():
        for key in range(30):
            time.sleep(0.05)
            yield Entity(key, 1, None)

    async def blocking_briefly():
        for entity in plain():
            yield entity

    for function in (plain, blocking_briefly):
        assert len(await keys_of(export_of(function, export_timeout=1, node_timeout=2))) == 30


async def test_a_slow_reader_spends_none_of_the_timeout_and_bounds_what_is_read_ahead():
    made = []

    async def endless():
        try:
            while True:
                made.append(len(made))
                yield Entity(made[-1], 1, None)
        finally:
            made.append("closed")

    async with aclosing(export_of(endless, export_timeout=0.3).events(None)) as events:
        await anext(events)
        await asyncio.sleep(0.6)
        assert len(made) < 1000
        assert [(await anext(events)).key for _ in range(1000)][-1] == "1000"
    assert made[-1] == "closed" and not runner().given_up


async def test_a_state_is_taken_as_it_was_when_it_was_yielded():
    def plain():
        state = {}
        for name in "abc":
            state["name"] = name
            yield Entity(name, 1, state)

    async def awaiting():
        for entity in plain():
            yield entity

    for function in (plain, awaiting):
        states = [json.loads(each.data) async for each in export_of(function).events(None)]
        assert states == [{"name": name} for name in "abc"]


async def test_one_that_has_blocked_for_a_while_may_run_again_after_a_rest():
    async def blocking():
        time.sleep(1.3)
        yield Entity("a", 1, None)

    assert [await keys_of(export_of(blocking)) for _ in range(2)] == [["a"], ["a"]]


async def test_one_that_swallows_its_cancellation_ends_with_its_reader():
    async def stubborn():
        for key in itertools.count():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.001 * key)
            yield Entity(key, 1, None)

    async with aclosing(export_of(stubborn).events(None)) as events:
        await anext(events)
    assert not runner().given_up


async def test_a_plain_one_that_is_left_early_is_closed_in_its_own_thread():
    threads = []

    def plain():
        threads.append(threading.get_ident())
        try:
            yield from (Entity(key, 1, None) for key in itertools.count())
        finally:
            threads.append(threading.get_ident())

    async def is_closed():
        return len(threads) == 2

    async with aclosing(export_of(plain).events(None)) as events:
        await anext(events)
    await eventually(is_closed)
    assert threads[0] == threads[1]


async def test_waiting_for_a_connection_spends_none_of_the_timeout(database_url):
    async def one(db):
        yield Entity("a", 1, None)

    async with Database.open(database_url, size=1) as db:
        async with db.connection():
            reading = asyncio.create_task(keys_of(export_of(one, export_timeout=0.3), db))
            await asyncio.sleep(0.6)
        assert await reading == ["a"]
