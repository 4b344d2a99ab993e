import asyncio
import json
import random

import pytest

from orderloom.events.envelope import Watermark, columns
from orderloom.events.log import BATCH_BYTES, LogBroken
from orderloom.events.logs import postgres
from tests.events.helpers import NOON, event, everything, keys, tail
from tests.support.waiting import eventually


async def test_an_append_waits_for_an_earlier_one_so_positions_appear_in_order(local):
    blocked = """SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event = 'advisory'"""
    async with local.db.transaction() as slow:
        await slow.execute(postgres._sql.append, *columns([event("first")]))
        second = asyncio.create_task(local.log.append([event("second")]))
        await eventually(lambda: local.db.fetchval(blocked))
        assert await everything(local.log) == []
    await second
    assert [each.key for each in await everything(local.log)] == ["first", "second"]


async def test_compaction_keeps_the_highest_version_per_type_and_all_unversioned(
    local, monkeypatch
):
    monkeypatch.setattr(postgres, "_COMPACTION_STEP", 37)
    chance = random.Random(3)
    events = [
        event(
            chance.choice(keys(9)),
            chance.choice([*range(12), None]),
            chance.choice([None, json.dumps({"n": number})]),
            chance.choice(["Paid.v1", "Refunded.v1"]),
        )
        for number in range(300)
    ]
    await local.log.append(events[:200])
    assert await local.log.compact(retention=3600) == 0
    await local.log.compact(retention=0)
    await local.log.append(events[200:])
    before = await local.log.bounds()
    await local.log.compact(retention=0)

    def highest(like):
        same = [each for each in events if (each.type, each.key) == (like.type, like.key)]
        return max(each.version or 0 for each in same)

    kept = [each for each in events if each.version in (None, highest(each))]
    assert await everything(local.log) == kept and len(kept) < 100
    assert await local.log.bounds() == before and before.start == {0: 0}


async def test_young_events_and_dead_letters_supersede_nothing(local):
    await local.log.append([event("a", 1), event("a", 2), event("b", 1), event("b", 2, '"junk"')])
    await local.db.execute("UPDATE orderloom.log SET appended_at = now() - interval '2 hours'")
    await local.log.append([event("a", 3), event("a", 4)])
    assert await local.log.compact(retention=3600) == 1
    assert [each.id for each in await everything(local.log)] == ["a/2", "b/1", "b/2", "a/3", "a/4"]


async def test_a_position_is_never_given_twice_when_the_last_events_are_gone(local):
    await local.log.append([event("a", 2), event("a", 1)])
    await local.log.compact(retention=0)
    await local.log.append([event("b")], Watermark("1", "orders", NOON))
    await local.db.execute("TRUNCATE orderloom.log")
    assert (await local.log.bounds()).end == {0: 3}


async def test_events_deleted_by_hand_stop_a_reader_with_the_lost_range(local):
    await local.log.append([event(key) for key in keys(10)])
    await local.db.execute("DELETE FROM orderloom.log WHERE position IN (0, 1, 2, 6, 7)")
    await local.log.compact(retention=0)
    with pytest.raises(LogBroken, match="positions 0 to 2"):
        await everything(local.log)
    async with tail(local.log, {0: 3}) as seen:
        with pytest.raises(LogBroken, match="positions 6 to 7"):
            await seen.count(5)


async def test_a_read_visits_only_its_batch_even_without_statistics(local):
    await local.log.append([event(key) for key in keys(5000)])
    visited = "SELECT pg_stat_get_xact_tuples_returned('orderloom.log_pkey'::regclass)"
    async with local.db.transaction() as connection:
        before = await connection.fetchval(visited)
        assert len(await connection.fetch(postgres._sql.read, 0, 5000, 100, BATCH_BYTES)) == 100
        assert 100 <= await connection.fetchval(visited) - before < 110
