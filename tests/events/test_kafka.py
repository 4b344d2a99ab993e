"""The log on a real Kafka: its topics, and what else goes on in them."""

import asyncio
import shutil
import threading

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions, OffsetSpec

from orderloom import App, Misconfigured, Unavailable
from orderloom.events import cloudevents
from orderloom.events.envelope import Watermark
from orderloom.events.log import protocol
from orderloom.events.log.kafka.cluster import Cluster
from orderloom.events.log.protocol import LogBroken
from tests.events.helpers import NOON, event, everything, keys, patiently, tail
from tests.support.kafka import done
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

TOPIC, WATERMARKS = "orderloom", "orderloom-watermarks"


@pytest.fixture
def connect(kafka, database_url):
    return lambda **more: App().connect(database_url=database_url, **kafka.settings | more)


@pytest.fixture
async def log(connect):
    async with connect() as runtime:
        yield runtime.log


async def test_the_first_use_makes_topics_that_forget_nothing(kafka, log):
    await log.append([event("a")], Watermark("1", "orders", NOON))
    assert {name: len(each.partitions) for name, each in kafka.topics().items()}.items() >= {
        (TOPIC, 6),
        (WATERMARKS, 1),
    }
    config = await kafka.config_of(TOPIC)
    assert config["retention.ms"] == config["retention.bytes"] == "-1"
    assert (await kafka.config_of(WATERMARKS))["cleanup.policy"] == "compact"


async def test_a_new_topic_takes_overrides_that_are_safe(kafka, connect):
    async with connect(broker_stream_config='{"cleanup.policy": "compact"}') as runtime:
        with pytest.raises(Misconfigured, match="use delete"):
            await runtime.log.bounds()
    async with connect(broker_stream_config='{"num.partitions": 2, "retention.ms": null}') as it:
        assert (await it.log.bounds()).end == {0: 0, 1: 0}
    assert (await kafka.config_of(TOPIC))["retention.ms"] == "604800000"


async def test_a_topic_is_not_made_with_fewer_copies_than_are_wanted(kafka, connect):
    async with connect(broker_replicas=None) as runtime:
        with pytest.raises(Unavailable, match=r"needs 3 brokers.*ORDERLOOM_BROKER_REPLICAS"):
            await runtime.log.append([event("a")])
    assert TOPIC not in kafka.topics()


@pytest.mark.parametrize(
    ("topic", "config", "remedy"),
    [
        (TOPIC, {"cleanup.policy": "compact"}, "use delete"),
        (TOPIC, {"retention.bytes": "1000000"}, "set it to -1"),
        (TOPIC, {"unclean.leader.election.enable": "true"}, "set it to false"),
        (WATERMARKS, {}, "use compact"),
    ],
)
async def test_a_topic_that_would_lose_messages_is_refused(kafka, log, topic, config, remedy):
    await kafka.create(topic, config=config)
    with pytest.raises(Misconfigured, match=f"{topic} is not safe.*{remedy}"):
        await patiently(lambda: log.append([event("a")]))


async def test_partitions_that_are_added_are_read_from_their_start(kafka, log):
    await kafka.create(TOPIC)
    await log.append([event("first")])
    async with tail(log) as seen:
        await seen.count(1)
        await done(kafka.admin.create_partitions([NewPartitions(TOPIC, 3)]))
        await eventually(lambda: len(kafka.topics()[TOPIC].partitions) == 3)
        await patiently(log.bounds)
        producer = Producer(kafka.config)
        for partition in (1, 2):
            producer.produce(
                TOPIC, cloudevents.write(event(f"in {partition}")), partition=partition
            )
        assert producer.flush(30) == 0
        await log.append([event(key) for key in keys(20)])
        await seen.count(23)
    assert sorted(seen.keys) == sorted(["first", "in 1", "in 2", *keys(20)])


async def test_retention_stops_only_a_reader_that_it_overtakes(kafka, log):
    async def has_expired():
        return await kafka.offsets(TOPIC, OffsetSpec.earliest()) == {0: 5}

    await kafka.create(TOPIC, config={"retention.ms": "60000"})
    kafka.send(TOPIC, *(cloudevents.write(event(key)) for key in keys(5)), timestamp=1000)
    await eventually(has_expired)
    await log.append([event("new")])
    with pytest.raises(LogBroken, match="positions 2 to 4"):
        await log.reader({0: 2}, (await log.bounds()).identity)
    async with tail(log, {0: 5}) as seen:
        assert (await seen.count(1)).keys == ["new"]


async def test_a_quiet_relays_watermark_outlives_compaction(kafka, connect):
    async def is_compacted():
        await log.append([], Watermark("busy", "orders", NOON))
        return list(kafka.data_of(1).glob(f"{WATERMARKS}-0/*.deleted"))

    often = '{"segment.ms": 100, "min.cleanable.dirty.ratio": 0}'
    async with connect(broker_watermarks_config=often) as runtime:
        log = runtime.log
        await log.append([], Watermark("quiet", "payments", NOON))
        await eventually(is_compacted)
    async with connect() as runtime:
        assert {each.relay for each in await runtime.log.watermarks()} == {"busy", "quiet"}


async def test_only_what_a_producer_commits_is_read_and_an_open_transaction_holds_as_of(kafka, log):
    def begin(key):
        producer.begin_transaction()
        producer.produce(TOPIC, cloudevents.write(event(key)))
        assert producer.flush(30) == 0

    await kafka.create(TOPIC)
    producer = Producer(kafka.config | {"transactional.id": "theirs"})
    producer.init_transactions(60)
    begin("committed")
    producer.commit_transaction(30)
    begin("aborted")
    await log.append([event("ours")], Watermark("1", "orders", NOON))
    async with tail(log) as seen:
        await seen.count(1)
        await seen.read(wait=1)
        assert (seen.keys, seen.as_of) == (["committed"], None)
        producer.abort_transaction(30)
        await seen.until(lambda: seen.as_of)
        begin("aborted at the end")
        producer.abort_transaction(30)
        await seen.until(lambda: seen.offsets == {0: 7})
    assert seen.keys == [each.key for each in await everything(log)] == ["committed", "ours"]


@pytest.mark.timeout(400)
async def test_readers_stop_at_a_restored_topic_that_has_grown_again(kafka, log, tmp_path):
    await kafka.create(TOPIC)
    await log.append([event("kept")])
    partition = kafka.data_of(1) / f"{TOPIC}-0"
    shutil.copytree(partition, tmp_path / "backup")
    await log.append([event(key) for key in keys(4)])
    identity = (await log.bounds()).identity
    async with tail(log) as connected:
        await connected.count(5)
        read = await connected.read()

        kafka.kill()
        await asyncio.to_thread(shutil.rmtree, partition)
        shutil.copytree(tmp_path / "backup", partition)
        await kafka.start()
        kafka.send(TOPIC, *[b"{}"] * 20)

        with pytest.raises(LogBroken, match=r"truncated|another message|has lost"):
            await connected.count(6)
    reader = await patiently(lambda: log.reader(read.offsets, identity, bookmarks=read.bookmarks))
    with pytest.raises(LogBroken, match="another message at position 4"):
        await patiently(lambda: reader.read(10, 0))


async def test_a_call_that_hangs_ends_at_its_deadline_and_holds_up_no_other(log, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(protocol, "CALL_DEADLINE", 0.2)
    monkeypatch.setattr(Cluster, "bounds", lambda *_: released.wait())
    try:
        with pytest.raises(Unavailable, match="no answer"):
            await log.bounds()
        monkeypatch.undo()
        assert (await patiently(log.bounds)).end
    finally:
        released.set()
