import asyncio
import json
import random
import subprocess

import pytest
from pydantic import BaseModel

from orderloom import App, Conflict, Invalid, NotFound
from orderloom.db.embedded import binaries, throwaway_server
from orderloom.events.log.postgres import log as postgres
from orderloom.events.producers import relay as relaying
from orderloom.events.producers.relays import expect_relay, list_relays, retire_relay
from orderloom.events.sources.source import Source
from tests.events.helpers import (
    INSERT,
    NOON,
    background,
    everything,
    keys,
    patiently,
    tail,
)
from tests.support.waiting import eventually

WAITING = "SELECT count(*) FROM orderloom.outbox"


class Paid(BaseModel):
    note: str = ""


async def test_a_row_written_in_plain_sql_becomes_an_event(runtime):
    await runtime.db.execute(
        """INSERT INTO orderloom.outbox
               (event_type, entity_key, entity_version, payload, event_id, event_time, source)
           VALUES ('Paid.v1', 'pay-7', 3, '{"amount": "45.99"}', 'e-1', $1, '/payments'),
                  ('Paid.v1', 'pay-8', 4, NULL, NULL, NULL, NULL)""",
        NOON,
    )
    await patiently(runtime.new_relay().drain)

    full, bare = sorted(await everything(runtime.log), key=lambda each: each.key)
    assert json.loads(full.data) == {"amount": "45.99"}
    assert (full.version, full.id, full.time, full.source) == (3, "e-1", NOON, "/payments")
    assert bare.data is None and bare.id and bare.source and bare.time > NOON
    assert await runtime.db.fetchval(WAITING) == 0


async def test_no_row_can_stall_the_relay_and_each_bad_one_says_why(runtime):
    bad = {
        "('Paid.v1', 'a', jsonb_build_object('note', repeat('x', 2000000)), now())": "512 KiB",
        "('Paid.v1', 'b', jsonb_build_object('note', repeat('x', 600000)), now())": "512 KiB",
        "('Paid.v1', 'c' || repeat('é', 5000), '{}', now())": "over 512 characters",
        "('Paid.v1', 'd', '{}', 'infinity')": "event_time",
        "('Paid.v1', 'e', '{}', '4000-01-01 BC')": "event_time",
        "('Paid.v1', 'f', '[1]', now())": "should be an object",
        "('Paid.v1', 'g', (repeat('[', 300) || repeat(']', 300))::jsonb, now())": "limit",
        "('Paid.v1', 'h', '{\"note\": 1e100000}', now())": "range|limits",
        "(repeat('*', 9000), 'i', '{}', now())": "event_type",
        "('Paid.v1', '', '{}', now())": "no entity key",
    }
    await runtime.db.execute(
        "INSERT INTO orderloom.outbox (event_type, entity_key, payload, event_time) VALUES "
        + ",".join([*bad, "('Paid.v1', 'good', '{}', now())"])
    )
    await runtime.db.execute("UPDATE orderloom.outbox SET entity_version = 1")
    await patiently(runtime.new_relay().drain)

    events = await everything(runtime.log)
    assert all(hasattr(each, "key") for each in events), "each can be named in its dead letter"
    source = Source("paid", Paid, ("Paid.v1",))
    *refused, good = sorted(events, key=lambda each: int(each.id.rpartition("-")[2]))
    assert source.decode(good) == Paid()
    for each, cause in zip(refused, bad.values(), strict=True):
        with pytest.raises(Invalid, match=cause):
            source.decode(each)


@pytest.mark.slow
async def test_later_events_pass_a_slow_transaction_which_arrives_when_it_commits(
    runtime, monkeypatch
):
    monkeypatch.setattr(relaying, "_LOOK_BACK", 0.01)
    monkeypatch.setattr(relaying, "_IDLE_WATERMARKS", 0.05)
    async with background(runtime.new_relay().run()), tail(runtime.log) as seen:
        async with runtime.db.transaction() as slow:
            await slow.execute(INSERT, ["slow"])
            for key in keys(2):
                await runtime.db.execute(INSERT, [key])
                await seen.fresh()
            assert seen.keys == keys(2)
        await seen.fresh()
    assert seen.keys == [*keys(2), "slow"]


async def test_rival_relays_and_writers_give_each_event_once_and_honest_watermarks(runtime):
    committed = {}

    async def write(writer):
        for key in keys(12, writer):
            async with runtime.app.transaction() as connection:
                await connection.execute(INSERT, [key])
                await asyncio.sleep(random.Random(key).uniform(0, 0.02))
            committed[key] = await runtime.db.fetchval("SELECT clock_timestamp()")

    def check_and_count():
        due = {key for key, time in committed.items() if seen.as_of and time < seen.as_of}
        assert due <= set(seen.keys)
        return len(due) == 72

    await patiently(runtime.new_relay().drain)
    relays = [runtime.new_relay().run() for _ in range(3)]
    async with background(*relays, *map(write, "abcdef")), tail(runtime.log) as seen:
        await seen.until(check_and_count, limit=5)
    assert sorted(seen.keys) == sorted(committed)


async def test_an_event_stays_in_the_outbox_until_the_log_has_acknowledged_it(
    database_url, new_database
):
    async with App().connect(database_url=database_url, broker_url=await new_database()) as runtime:
        await runtime.db.execute(INSERT, keys(3))
        await runtime.log.db.execute("ALTER TABLE orderloom.log ADD CONSTRAINT down CHECK (false)")
        with pytest.raises(Exception, match="down"):
            await runtime.new_relay().drain()
        assert await runtime.db.fetchval(WAITING) == 3
        assert [each.as_of for each in await list_relays(runtime.log)] == [None]

        await runtime.log.db.execute("ALTER TABLE orderloom.log DROP CONSTRAINT down")
        assert await runtime.new_relay().drain() == 3


async def test_a_view_waits_for_every_relay_that_is_known_or_expected(new_database):
    hub = await new_database()
    async with (
        App().connect(database_url=hub, service_name="orders") as orders,
        App().connect(
            database_url=await new_database(), broker_url=hub, service_name="payments"
        ) as payments,
        tail(orders.log) as seen,
    ):
        await orders.db.execute(INSERT, ["unsent"])
        await payments.new_relay().drain()
        assert (await seen.read()).as_of is None, "its own outbox has never been relayed"
        await orders.new_relay().drain()
        stopped_at = (await seen.read()).as_of
        await orders.new_relay().drain()
        assert (await seen.read()).as_of == stopped_at, "the relay of payments has stopped"

        await retire_relay(orders.log, "payments")
        assert (await seen.read()).as_of > stopped_at
        await expect_relay(orders.log, "shipping")
        assert (await seen.read()).as_of is None
        for _ in range(2):
            settings = {"database_url": await new_database(), "broker_url": hub}
            async with App().connect(service_name="shipping", **settings) as shipping:
                await shipping.new_relay().drain()
        assert (await seen.read()).as_of > stopped_at

        listed = [(each.name, each.retired) for each in await list_relays(orders.log)]
        assert listed == [("orders", False), ("payments", True), *[("shipping", False)] * 2]
        with pytest.raises(Conflict, match="one of their ids"):
            await retire_relay(orders.log, "shipping")
        with pytest.raises(NotFound):
            await retire_relay(orders.log, "nobody")


@pytest.mark.slow
async def test_a_service_that_publishes_without_ever_running_its_relay_holds_views_back(
    local, new_database
):
    await local.new_relay().drain()
    settings = {"database_url": await new_database(), "broker_url": local.db.url}
    async with App().connect(**settings) as payments, tail(local.log) as seen:
        assert (await seen.read()).as_of
        await payments.db.execute(INSERT, ["stuck"])
        await seen.until(lambda: seen.as_of is None)


@pytest.mark.slow
async def test_events_keep_flowing_after_a_dump_and_restore_into_a_new_cluster(local):
    programs = next(binaries.installed()).folder
    await local.db.execute(INSERT, keys(50, "relayed"))
    await local.new_relay().drain()
    await local.db.execute(INSERT, keys(5, "waiting"))
    async with tail(local.log) as before:
        await before.count(20, limit=20)
    dump = subprocess.check_output([programs / "pg_dump", local.db.url])

    with throwaway_server(settings=("fsync=off",)) as url:
        restore = [programs / "psql", "-qv", "ON_ERROR_STOP=1", url]
        subprocess.run(restore, input=dump, check=True, capture_output=True)
        async with App().connect(database_url=url) as restored:
            assert await restored.log.bounds() == await local.log.bounds()
            await restored.db.execute(INSERT, keys(5, "new"))
            async with (
                background(restored.new_relay().run()),
                tail(restored.log, before.offsets) as after,
            ):
                await after.fresh()
    assert before.keys + after.keys == keys(50, "relayed") + keys(5, "waiting") + keys(5, "new")
    assert len({each.id for each in before.events + after.events}) == 60


async def test_an_old_snapshot_does_not_make_a_turn_cost_more_as_moved_rows_pile_up(local):
    """Counts index entries visited, which is what would grow, instead of timing anything."""
    relay = local.new_relay()
    visited = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class
                 WHERE relnamespace = 'orderloom'::regnamespace"""

    async def cost_of_a_turn(cursor):
        await local.db.execute(INSERT, keys(10))
        async with local.db.transaction() as connection:
            before = await connection.fetchval(visited)
            await connection.execute(relaying._sql.find, cursor)
            move = postgres._sql.take_over.format(call=relaying._sql.take)
            assert await connection.fetchval(move, cursor, 100, "p", "s") == 10
            return await connection.fetchval(visited) - before

    async def pile_up(count):
        await local.db.execute(INSERT, keys(count))
        await relay.drain()
        last = await local.db.fetchval("SELECT last_value FROM orderloom.outbox_id_seq")
        await eventually(lambda: relay._recent_cursor() == last)

    async with local.db.connection() as old, old.transaction(isolation="repeatable_read"):
        await old.execute("SELECT FROM orderloom.outbox")
        await pile_up(20_000)
        assert await cost_of_a_turn(relay._recent_cursor()) < 200 < 20_000 < await cost_of_a_turn(0)
        async with background(relay.run()), tail(local.log, {0: 20_020}) as seen:
            await local.db.execute(INSERT, ["live"])
            assert (await seen.fresh()).keys == ["live"]


async def test_writers_send_no_notification_so_none_waits_for_the_notify_lock(local):
    """Only a transaction that notifies takes that lock, and one connection does all of that."""
    listener, senders, writers = await local.db.connect(), set(), set()
    await listener.add_listener("orderloom_outbox", lambda _, pid, *__: senders.add(pid))

    async def write(writer):
        for version in range(5):
            async with local.app.transaction() as db:
                writers.add(db.get_server_pid())
                await local.app.publish(Paid(), type="Paid.v1", key=writer, version=version, db=db)

    await asyncio.gather(*map(write, keys(32)))
    await eventually(lambda: senders)
    await listener.close()
    assert len(senders) == 1 and not senders & writers
    assert await local.new_relay().drain() == 160


async def test_an_outbox_whose_ids_go_back_with_a_restore_gives_no_event_id_twice(local):
    for _ in range(2):
        await local.db.execute("ALTER TABLE orderloom.outbox ALTER id RESTART")
        await local.db.execute(INSERT, ["click"])
        await local.new_relay().drain()
    assert len({each.id for each in await everything(local.log)}) == 2
