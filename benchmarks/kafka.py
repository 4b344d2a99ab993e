"""Reading from a real Kafka, against loops that only fetch and parse the same messages."""

import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext
from fastavro import parse_schema, schemaless_reader, schemaless_writer

from benchmarks import history
from benchmarks.apps.payments import SCHEMA, TOPIC
from benchmarks.figures import Baseline, Figure, Target, Unmeasurable, expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import serving
from benchmarks.projection import ORDERS, project
from tests.support import java
from tests.support.kafka import KafkaCluster, kafka_cluster
from tests.support.stand_in_registry import stand_in_registry

PAYMENTS = 90_000

_TARGET = Target("at least", 0.7)
_START = datetime(2026, 1, 1, tzinfo=UTC)


async def kafka(lab: Lab) -> list[Figure]:
    orders = lab.size(ORDERS)
    async with _broker() as broker, lab.database() as empty:
        await history.append(empty, orders, **broker.settings)

        async def project_from_kafka() -> float:
            async with lab.database(empty) as url:
                return (await project(url, orders, **broker.settings)).rate

        bare = "a bare loop that parses them"
        fetch = partial(_fetch, broker, "orderloom", history.count_events(orders), json.loads)
        rates = await lab.medians({"projector": project_from_kafka, bare: fetch})
    baseline = Baseline(bare, rates[bare])
    return [Figure("Projecting from Kafka", rates["projector"], "events/s", baseline, _TARGET)]


async def avro(lab: Lab) -> list[Figure]:
    """The registry is a stand-in, which each reader asks once."""
    count, schema = lab.size(PAYMENTS), parse_schema(SCHEMA)
    async with _broker() as broker:
        with stand_in_registry() as registry:
            prefix = registry.add(SCHEMA)
            await broker.create(TOPIC, partitions=6)
            broker.send(TOPIC, *(prefix + _payment(schema, number) for number in range(count)))
            client = SchemaRegistryClient({"url": registry.url})
            confluents = AvroDeserializer(client, conf={"subject.name.strategy.type": "TOPIC"})
            parsers = {
                "Confluent's deserializer": partial(
                    confluents, ctx=SerializationContext(TOPIC, "value")
                ),
                "fastavro alone": lambda value: schemaless_reader(BytesIO(value[5:]), schema),
            }
            loops = {
                f"a bare loop with {name}": partial(_fetch, broker, TOPIC, count, parse)
                for name, parse in parsers.items()
            }
            copy = partial(_copy, lab, broker, registry.url, count)
            rates = await lab.medians({"input": copy, **loops})
    work = f"Copying {count:,} Avro messages from Kafka"
    return [
        Figure(work, rates["input"], "messages/s", Baseline(name, rates[name]), _TARGET)
        for name in loops
    ]


@asynccontextmanager
async def _broker() -> AsyncIterator[KafkaCluster]:
    if not (java.HOME / "installed").exists():
        raise Unmeasurable("it needs Kafka's jars, which .ci/kafka installs")
    with TemporaryDirectory() as folder:
        async with kafka_cluster(Path(folder)) as broker:
            yield broker


async def _fetch(
    broker: KafkaCluster, topic: str, count: int, parse: Callable[[bytes], Any]
) -> float:
    """Messages a second, from the client's start."""
    partitions = broker.topics()[topic].partitions
    identities, read = set(), 0
    began = time.perf_counter()
    config = {"group.id": "bare", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    with Consumer(broker.config | config) as consumer:
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
        while read < count and (batch := consumer.consume(min(1000, count - read), 30)):
            identities.update(parse(message.value())["id"] for message in batch)
            read += len(batch)
        seconds = time.perf_counter() - began
    expect("Messages fetched", len(identities), count)
    return count / seconds


async def _copy(lab: Lab, broker: KafkaCluster, registry: str, count: int) -> float:
    """From the start of its subscription until the last events reach the log."""
    done = "SELECT applied >= $1 FROM orderloom.subscriptions WHERE name = 'payments'"
    places = {"test_input_url": broker.url, "test_registry_url": registry}
    async with lab.database() as url, connected(url) as db:
        async with serving("benchmarks.apps.payments:app", url, "relay", **places) as relay:
            await relay.until(lambda: db.fetchval(done, count))
        totals = await db.fetchrow(
            """SELECT count(*), sum((payload::jsonb->>'amount')::numeric),
                      extract(epoch FROM max(appended_at) - min(created_at))
               FROM orderloom.log, orderloom.subscriptions
               WHERE name = 'payments' AND event_type = 'Paid.v1'"""
        )
    assert totals
    expect("Events and their amounts", tuple(totals)[:2], (count, sum(map(_amount, range(count)))))
    return count / float(totals[2])


def _amount(number: int) -> Decimal:
    return Decimal(number % 5000).scaleb(-2)


def _payment(schema: Any, number: int) -> bytes:
    payment = {
        "id": f"pay-{number:07}",
        "seq": 1,
        "order_id": f"order-{number:07}",
        "status": "captured",
        "amount": _amount(number),
        "paid_at": _START + timedelta(seconds=number),
    }
    schemaless_writer(body := BytesIO(), schema, payment)
    return body.getvalue()
