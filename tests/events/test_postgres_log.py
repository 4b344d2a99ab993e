import asyncio
import json
import random
import subprocess

import pytest

from orderloom import App
from orderloom.db.embedded import binaries
from orderloom.events.envelope import Watermark, columns
from orderloom.events.log.postgres import log as postgres
from orderloom.events.log.protocol import BATCH_BYTES, LogBroken, TypeRule
from tests.events.helpers import NOON, event, everything, keys, tail
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def _declared(local):
    await local.log.declare([TypeRule("Paid.v1"), TypeRule("Refunded.v1")])


async def test_an_append_waits_for_an_earlier_one_so_positions_appear_in_order(local):
    blocked = """SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event = 'advisory'"""
    async with local.db.transaction() as slow:
        await slow.execute(postgres._sql.append, *columns([event("first")]), [None])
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


def restored_from(dump, url):
    psql = [next(binaries.installed()).folder / "psql", "-qv", "ON_ERROR_STOP=1", url]
    subprocess.run(psql, input=dump, check=True, capture_output=True)
    return App().connect(database_url=url)


@pytest.mark.slow
async def test_a_restored_log_stops_whoever_had_read_on_however_far_it_has_grown_since(
    local, new_database
):
    await local.log.append([event(key) for key in keys(3, "kept")])
    at_backup = await local.log.bounds()
    dump = subprocess.check_output([next(binaries.installed()).folder / "pg_dump", local.db.url])
    await local.log.append([event(key) for key in keys(2, "lost")])
    ahead = [(await local.log.bounds()).end]

    # The second time, one reader has been in an epoch that the backup does not have.
    for _ in range(2):
        async with restored_from(dump, await new_database(empty=True)) as restored:
            log = restored.log
            async with tail(log, at_backup.end) as level:
                await log.append([event(key) for key in keys(9, "new")])
                assert (await level.count(9)).keys == keys(9, "new")
            async with tail(log, level.offsets) as resumed:
                await log.append([event("next")])
                assert (await resumed.count(1)).keys == ["next"]
            assert resumed.offsets == (await log.bounds()).end
            assert sum(resumed.offsets.values()) == len(await everything(log)) == 13

            for offsets in ahead:
                with pytest.raises(LogBroken, match=f"positions 3 to {offsets[0] - 1} .*backup"):
                    await log.reader(offsets, at_backup.identity)
            ahead.append(level.offsets)
