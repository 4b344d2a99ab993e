"""Views on each log, and what can go wrong with a broker."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import nats
import pytest
from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from orderloom import App, Invalid
from orderloom.events.envelope import Event, Unreadable
from orderloom.events.log.protocol import LogBroken
from orderloom.events.producers import posted
from orderloom.roles.node import running_node
from tests.events.helpers import (
    INSERT,
    NOON,
    event,
    everything,
    keys,
    patiently,
    tail,
)
from tests.support import northwind
from tests.support.brokers import KAFKA, broker_settings, nats_cluster, nats_server
from tests.support.kafka import empty_kafka, kafka_cluster
from tests.support.waiting import eventually

STREAM = "orderloom"


class Nats:
    """What another program can do to the broker."""

    def __init__(self, server, client):
        self.server, self.js = server, client.jetstream()
        self.settings = {"broker_url": server.url}

    async def put(self, write, cloud_event):
        message = getattr(http, write)(cloud_event)
        await self.js.publish(f"{STREAM}.foreign", message.body, headers=message.headers)

    async def put_bytes(self, body):
        await self.js.publish(f"{STREAM}.foreign", body)

    async def get(self):
        message = await self.js.get_msg(STREAM, 1)
        return http.from_http_event(http.HTTPMessage(message.headers, message.data))

    async def recreate(self):
        await self.js.delete_stream(STREAM)
        await self.js.add_stream(name=STREAM, subjects=[f"{STREAM}.>"])

    async def expire_before(self, position):
        await self.js.purge_stream(STREAM, seq=position + 1)

    async def stop(self):
        self.server.kill()

    async def start(self):
        await self.server.start()


class Kafka:
    def __init__(self, cluster):
        self.cluster, self.settings = cluster, cluster.settings

    async def put(self, write, cloud_event):
        message = getattr(kafka, write)(cloud_event)
        await self.put_bytes(message.value, message.headers)

    async def put_bytes(self, body, headers=None):
        self.cluster.send(STREAM, body, headers=headers or {})

    async def get(self):
        with Consumer(self.cluster.config | {"group.id": "tests"}) as consumer:
            consumer.assign([TopicPartition(STREAM, 0, OFFSET_BEGINNING)])
            message = consumer.poll(30)
        assert message.key() == b"pay-7"
        headers = dict(message.headers())
        return kafka.from_kafka_event(kafka.KafkaMessage(headers, None, message.value()))

    async def recreate(self):
        await self.cluster.delete(STREAM)
        await self.cluster.create(STREAM)

    async def expire_before(self, position):
        await self.cluster.delete_records(STREAM, position)

    async def stop(self):
        self.cluster.kill()

    async def start(self):
        await self.cluster.start()


@pytest.fixture(params=["nats", KAFKA])
async def broker(request, tmp_path):
    if request.param == "kafka":
        cluster = await empty_kafka()
        await cluster.create(STREAM)
        yield Kafka(cluster)
    else:
        async with nats_server(tmp_path) as server:
            client = await nats.connect(server.url, allow_reconnect=False)
            yield Nats(server, client)
            await client.close()


@pytest.fixture
async def on_broker(broker, database_url):
    async with northwind.app.connect(database_url=database_url, **broker.settings) as runtime:
        await patiently(runtime.log.watermarks)
        yield runtime


async def status_of(runtime):
    [status] = await runtime.views.statuses()
    return status


async def until_status(runtime, condition):
    async def holds():
        status = await status_of(runtime)
        return condition(status) and status

    return await eventually(holds, timeout=60)


def orders(names):
    data = json.dumps({"customer_id": "c", "ordered_at": NOON.isoformat()})
    return [event(key, data=data, type="OrderPlaced.v1") for key in names]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres", "nats", KAFKA])
async def test_northwind_gives_the_same_rows_on_every_log(kind, database_url, tmp_path):
    events = northwind.shuffled_events()
    async with (
        broker_settings(kind, tmp_path) as settings,
        northwind.app.connect(database_url=database_url, **settings) as runtime,
    ):
        await posted.store(runtime.db, events)
        async with running_node(runtime, ["relay", "projector"]):
            await until_status(runtime, lambda status: status.as_of)
            rows = await northwind.view_rows(runtime)
        assert sorted(rows, key=lambda row: row["key"]) == await northwind.joined_rows(runtime.db)
        assert len(rows) == 830


async def test_the_official_sdk_reads_what_is_written(broker, on_broker):
    await on_broker.log.append([event("pay-7", 3)])
    read = await broker.get()
    assert (read.get_type(), read.get_subject(), read.get_time()) == ("Paid.v1", "pay-7", NOON)
    assert (read.get_extension("entityversion"), read.get_data()) == ("3", {"n": 1})


async def test_what_other_producers_put_on_the_stream_is_read_too(broker, on_broker):
    attributes = {
        "type": "Paid.v1",
        "id": "1",
        "source": "/a b",
        "subject": "Zoë 50%",
        "time": NOON,
    }
    for write in ("to_structured_event", "to_binary_event"):
        await broker.put(write, CloudEvent(attributes | {"entityversion": 3}, {"n": 1}))
    await broker.put_bytes(b"\xff not an event")
    await broker.put_bytes(b'{"specversion": "1.0", "type": "Paid.v1", "id": "2", "source": "s"}')

    structured, binary, junk, timeless = await everything(on_broker.log)
    assert structured == binary == Event("Paid.v1", "Zoë 50%", 3, '{"n":1}', NOON, "/a b", "1")
    assert junk == Unreadable(junk.cause, b"\xff not an event") and "specversion" in junk.cause
    assert timeless.time > NOON


async def test_an_event_too_large_for_the_broker_becomes_a_dead_letter(on_broker):
    large, small = orders(["large", "small"])
    await on_broker.log.append([replace(large, data=json.dumps({"n": "x" * 1_048_400})), small])
    stand_in, after = sorted(await everything(on_broker.log), key=lambda each: each.key)
    assert after.key == "small"
    with pytest.raises(Invalid, match="too large for the broker"):
        on_broker.app.sources.named("order").decode(stand_in)


async def test_a_view_stops_when_its_stream_is_made_anew_and_refilled(broker, on_broker):
    await on_broker.log.append(orders(keys(5)))
    async with running_node(on_broker, ["projector"]):
        await until_status(on_broker, lambda status: status.generations[0].behind == 0)
        await broker.recreate()
        await patiently(lambda: on_broker.log.append(orders(keys(20, "new"))))
        status = await until_status(on_broker, lambda status: "made anew" in (status.stopped or ""))
    assert "views rebuild northwind_orders --snapshot" in status.stopped and not status.fresh


async def test_a_view_that_retention_overtakes_stops_with_the_lost_range(broker, on_broker):
    await on_broker.log.append(orders(keys(5)))
    async with running_node(on_broker, ["projector"]):
        await until_status(on_broker, lambda status: status.generations[0].behind == 0)
    async with tail(on_broker.log, {0: 5}) as already_open:
        await on_broker.log.append(orders(keys(20, "later")))
        await broker.expire_before(15)
        with pytest.raises(LogBroken, match="positions 5 to 14"):
            await already_open.count(1)

    async with running_node(on_broker, ["projector"]):
        status = await until_status(on_broker, lambda status: status.stopped)
    assert "positions 5 to 14" in status.stopped and "--snapshot" in status.stopped
    assert len(await northwind.view_rows(on_broker)) == 5, "it must not jump ahead"


async def test_a_purge_under_a_running_nats_consumer_is_not_jumped_over(tmp_path, database_url):
    async with (
        nats_server(tmp_path) as server,
        App().connect(database_url=database_url, broker_url=server.url) as runtime,
        await nats.connect(server.url) as client,
    ):
        await runtime.log.append(orders(keys(50)))
        async with tail(runtime.log) as seen:
            await seen.count(2, limit=2)
            await client.jetstream().purge_stream(STREAM, seq=41)
            with pytest.raises(LogBroken, match=r"positions [24] to 39"):
                await seen.count(10, limit=2)
        assert seen.keys == keys(len(seen.keys))


@pytest.mark.parametrize("subject", ["orderloom.", "$JS.API.CONSUMER.MSG.NEXT."])
async def test_a_cancellation_while_nats_sends_is_not_lost(
    tmp_path, database_url, monkeypatch, subject
):
    publish = nats.NATS.publish

    async def cancelled_in_its_flush(client, to, *arguments, **options):
        await publish(client, to, *arguments, **options)
        if to.startswith(subject):
            asyncio.current_task().cancel()
            await client._flush_pending(force_flush=True)

    async def append_and_read(log):
        await log.append([event("a")])
        await everything(log)

    async with (
        broker_settings("nats", tmp_path) as settings,
        App().connect(database_url=database_url, **settings) as runtime,
    ):
        await patiently(runtime.log.bounds)
        monkeypatch.setattr(nats.NATS, "publish", cancelled_in_its_flush)
        working = asyncio.create_task(append_and_read(runtime.log))
        await asyncio.wait([working])
        assert working.cancelled()


@pytest.mark.parametrize("refilled", [0, 20])
async def test_a_nats_stream_keeps_its_identity_over_a_restart_but_not_in_a_copy(
    tmp_path, database_url, refilled
):
    async def identity():
        async with App().connect(database_url=database_url, broker_url=server.url) as runtime:
            await runtime.db.execute(INSERT, keys(5))
            await runtime.new_relay().drain()
            return (await runtime.log.bounds()).identity

    async with nats_server(tmp_path) as server:
        original = await identity()
        server.kill()
        await server.start()
        assert await identity() == original

        async with await nats.connect(server.url) as client:
            js = client.jetstream()
            config = (await js.stream_info(STREAM)).config
            await js.delete_stream(STREAM)
            await js.add_stream(config)
            for _ in range(refilled):
                await js.publish(f"{STREAM}.foreign", b"{}")
        assert original != await identity() == await identity()


@asynccontextmanager
async def under_load(runtime):
    """Orders flow during the block. Afterwards the view must have them all, and no dead letter."""
    written, stop = [], asyncio.Event()

    async def write():
        while not stop.is_set():
            batch = keys(10, f"{len(written)}-")
            await posted.store(runtime.db, orders(batch))
            written.extend(batch)
            await asyncio.sleep(0.05)

    async with running_node(runtime, ["relay", "projector"]):
        writing = asyncio.create_task(write())
        await eventually(lambda: northwind.view_rows(runtime), timeout=60)
        yield
        stop.set()
        await writing
        now = await runtime.db.fetchval("SELECT now()")
        status = await until_status(runtime, lambda status: status.as_of and status.as_of > now)
    assert {row["key"] for row in await northwind.view_rows(runtime)} == set(written)
    assert (status.dead_letters, status.stopped) == (0, None)
    assert await runtime.db.fetchval("SELECT count(*) FROM orderloom.outbox") == 0


@pytest.mark.slow
async def test_nothing_is_lost_when_the_broker_dies_under_load(broker, on_broker):
    async with under_load(on_broker):
        await broker.stop()
        await eventually(
            lambda: on_broker.db.fetchval("SELECT count(*) > 100 FROM orderloom.outbox")
        )
        await broker.start()


@pytest.mark.slow
async def test_nothing_is_lost_when_the_leader_of_three_nats_servers_dies(tmp_path, database_url):
    async with nats_cluster(tmp_path) as servers:
        url = ",".join(server.url for server in servers.values())
        async with (
            northwind.app.connect(database_url=database_url, broker_url=url) as runtime,
            under_load(runtime),
        ):
            async with await nats.connect(servers["a"].url) as client:
                stream = await client.jetstream().stream_info(STREAM)
            config = stream.config
            assert (config.num_replicas, config.storage, config.max_age) == (3, "file", 0)
            assert config.max_msgs == config.max_bytes == -1
            servers[stream.cluster.leader].kill()


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_nothing_is_lost_when_a_leader_of_three_kafka_brokers_dies(tmp_path, database_url):
    def leader():
        return cluster.topics()[f"{STREAM}-watermarks"].partitions[0].leader

    async with (
        kafka_cluster(tmp_path, 3) as cluster,
        northwind.app.connect(database_url=database_url, broker_url=cluster.url) as runtime,
        under_load(runtime),
    ):
        partitions, dead = cluster.topics()[STREAM].partitions.values(), leader()
        assert [len(each.replicas) for each in partitions] == [3] * 6
        assert (await cluster.config_of(STREAM))["min.insync.replicas"] == "2"
        assert dead in {each.leader for each in partitions}
        cluster.brokers[dead].kill()
        await eventually(lambda: leader() != dead, timeout=90)
