"""What every log promises."""

import asyncio
import json
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pytest

from orderloom.events.envelope import Event, Watermark
from orderloom.events.log.protocol import BATCH_BYTES, LogBroken
from tests.events.helpers import NOON, event, everything, keys, patiently, tail


def parsed(each):
    return replace(each, data=each.data and json.loads(each.data))


async def test_events_come_back_as_they_went_in(runtime):
    awkward = ' "Zoë"\r\n%41 *.> 東京'
    events = [
        event("plain"),
        event("deleted", data=None),
        event("lowest", -(2**63)),
        event("highest", 2**63 - 1),
        event("large", data=json.dumps({"text": "é" * 250_000}, ensure_ascii=False)),
        Event(awkward, awkward, 0, json.dumps({awkward: [1.5, None]}), NOON, awkward, awkward),
        Event("Clicked", None, None, "{}", NOON, "tests", "unversioned"),
    ]
    await patiently(lambda: runtime.log.append(events))

    def by_id(some):
        return {each.id: parsed(each) for each in some}

    assert by_id(await everything(runtime.log)) == by_id(events)


async def test_a_reader_goes_on_from_its_offsets_and_keeps_each_entitys_order(runtime):
    log = runtime.log
    empty = await patiently(log.bounds)
    assert set(empty.start.values()) == set(empty.end.values()) == {0}
    await patiently(lambda: log.append([event(key, n) for n in range(30) for key in keys(10)]))

    async with tail(log) as first:
        await first.count(100, limit=7)
    async with tail(log, first.offsets) as second:
        await second.count(300 - len(first.records))

    for key in keys(10):
        versions = [each.version for each in first.events + second.events if each.key == key]
        assert versions == list(range(30))
    assert await log.bounds() == replace(empty, end=second.offsets)


async def test_a_waiting_reader_gets_the_events_of_racing_writers_once_each(runtime):
    async def write(writer):
        for key in keys(15, writer):
            await runtime.log.append([event(key, 1), event(key, 2)])

    async with tail(runtime.log) as seen:
        await patiently(runtime.log.watermarks)
        await asyncio.gather(seen.count(120), *map(write, "abcd"))
        assert not (await seen.read()).records
    assert len({each.id for each in seen.events}) == len(seen.events) == 120


async def test_as_of_is_the_least_watermark_that_the_reader_has_passed(runtime):
    log, later = runtime.log, NOON + timedelta(minutes=1)
    async with tail(log) as seen:
        await patiently(lambda: log.append([event(key) for key in keys(20)]))
        await seen.count(20)
        assert seen.as_of is None, "no relay has promised anything"

        await log.append([], Watermark("2", "payments", NOON))
        await log.append([event(key, 2) for key in keys(20)], Watermark("1", "orders", later))
        await seen.until(lambda: seen.as_of, limit=1)
        assert (seen.as_of, len(seen.records)) == (NOON, 40)

    # A reader that starts at the end, as after a snapshot, knows of the silent relay too.
    async with tail(log, seen.offsets) as late:
        await late.until(lambda: late.as_of)
        assert late.as_of == NOON
        await log.append([], Watermark("2", "payments", NOON, retired=True))
        await late.until(lambda: late.as_of == later)


async def test_a_relay_of_some_types_holds_back_only_their_readers(runtime):
    log = runtime.log
    await patiently(lambda: log.append([], Watermark("1", "orders", NOON)))
    await log.append([], Watermark("2", "payments", None, types=("Paid",)))
    for types, as_of in [(["Shipped"], NOON), (["Shipped", "Paid"], None), (None, None)]:
        reader = await log.reader({}, (await log.bounds()).identity, types=types)
        assert (await reader.read(1, 0)).as_of == as_of
        await reader.close()


async def test_watermarks_do_not_grow_an_idle_log(runtime):
    before = await patiently(runtime.log.bounds)
    await patiently(runtime.log.watermarks)
    for second in range(5):
        await runtime.log.append([], Watermark("1", "orders", NOON + timedelta(seconds=second)))
    assert await runtime.log.bounds() == before
    assert [mark.time.second for mark in await runtime.log.watermarks()] == [4]


async def test_offsets_from_another_log_or_past_the_end_are_refused(runtime):
    identity = (await patiently(runtime.log.bounds)).identity
    with pytest.raises(LogBroken, match=r"made anew"):
        await runtime.log.reader({}, "another")
    with pytest.raises(LogBroken, match=r"positions 0 to 4 "):
        await runtime.log.reader({0: 5}, identity)


async def test_a_read_is_bounded_in_bytes(runtime):
    data = json.dumps({"text": "x" * 400_000})
    await patiently(lambda: runtime.log.append([event(key, data=data) for key in keys(30)]))
    sizes = []
    async with tail(runtime.log) as seen:
        await seen.until(lambda: sizes.append(len(seen.records)) or sizes[-1] == 30)
    assert max(after - before for before, after in pairwise(sizes)) * len(data) < 1.25 * BATCH_BYTES


async def test_a_cancelled_read_loses_nothing(runtime):
    async with tail(runtime.log) as seen:
        await patiently(lambda: runtime.log.append([event(key) for key in keys(500)]))
        for delay in (0, 0.001, 0.003, 0.01, 0.03):
            reading = asyncio.create_task(seen.read(50))
            await asyncio.sleep(delay)
            reading.cancel()
            await asyncio.wait([reading])
        await seen.count(500)
    assert sorted(seen.keys) == sorted(keys(500))
