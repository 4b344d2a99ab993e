"""A Debezium input, against a loop that only fetches and parses the same messages."""

import json
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from nats import connect
from nats.js.api import AckPolicy, ConsumerConfig

from benchmarks.apps.lines import TOPIC
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import nats_server, serving

MESSAGES = 60_000
_CHANGES_PER_ROW = 3


async def debezium(lab: Lab) -> list[Figure]:
    count = lab.size(MESSAGES)
    async with nats_server() as broker:
        async with await connect(broker) as client:
            js = client.jetstream()
            await js.add_stream(name="shop", subjects=[TOPIC])
            for message in _messages(count):
                await js.publish_async(TOPIC, message)
            await js.publish_async_completed()
        bare = "a bare loop that parses them"
        rates = await lab.medians(
            {"input": partial(_copy, lab, broker, count), bare: partial(_parse, broker, count)}
        )
    work = f"Copying {count:,} Debezium messages with schemas from NATS"
    baseline = Baseline(bare, rates[bare])
    return [Figure(work, rates["input"], "messages/s", baseline, Target("at least", 0.5))]


async def _copy(lab: Lab, broker: str, count: int) -> float:
    """From the start of its subscription until the last events reach the log."""
    done = "SELECT applied >= $1 FROM orderloom.subscriptions"
    async with lab.database() as url, connected(url) as db:
        async with serving(
            "benchmarks.apps.lines:app", url, "relay", test_input_url=broker
        ) as relay:
            await relay.until(lambda: db.fetchval(done, count))
        totals = await db.fetchrow(
            """SELECT count(*), sum((payload::jsonb->>'unit_price')::numeric),
                      extract(epoch FROM max(appended_at) - min(created_at))
               FROM orderloom.log, orderloom.subscriptions"""
        )
    assert totals
    expect("Events and their prices", tuple(totals)[:2], (count, _total(count)))
    return count / float(totals[2])


async def _parse(broker: str, count: int) -> float:
    total = Decimal()
    async with await connect(broker) as client:
        config = ConsumerConfig(ack_policy=AckPolicy.NONE)
        messages = await client.jetstream().pull_subscribe(TOPIC, stream="shop", config=config)
        began = time.perf_counter()
        for done in range(0, count, 1000):
            for message in await messages.fetch(min(1000, count - done), timeout=30):
                price = json.loads(message.data)["payload"]["after"]["unit_price"]
                total += Decimal(int.from_bytes(b64decode(price), signed=True)).scaleb(-2)
        seconds = time.perf_counter() - began
    expect("The prices", total, _total(count))
    return count / seconds


def _total(count: int) -> Decimal:
    return Decimal(sum(number % 5000 for number in range(count))).scaleb(-2)


def _messages(count: int) -> Iterator[bytes]:
    """With the fields that Debezium 3's PostgreSQL connector writes by default."""
    price = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    columns = _fields(order_id="int32", product_id="int32", quantity="int32")
    columns.append({"type": "bytes", "optional": True, **price, "field": "unit_price"})
    texts = dict.fromkeys(["version", "name", "db", "sequence", "schema", "table"], "shop")
    numbers = dict.fromkeys(["ts_ms", "ts_us", "ts_ns", "txId", "xmin"], 1_700_000_000_000)
    origin = texts | numbers | {"connector": "postgresql", "snapshot": "false", "lsn": 0}
    parts = {
        "before": columns,
        "after": columns,
        "source": _fields(**{k: "int64" if k in numbers else "string" for k in origin}),
        "transaction": _fields(id="string", total_order="int64", data_collection_order="int64"),
    }
    fields = [
        {"type": "struct", "fields": inner, "optional": True, "name": TOPIC, "field": name}
        for name, inner in parts.items()
    ]
    schema = {"type": "struct", "fields": fields + _fields(op="string", ts_ms="int64")}
    rows = count // _CHANGES_PER_ROW
    for number in range(count):
        order, product = divmod(number % rows, 5)
        cents = b64encode((number % 5000).to_bytes(2)).decode()
        payload = {
            "before": None,
            "after": {"order_id": order, "product_id": product, "quantity": 1, "unit_price": cents},
            "source": origin | {"lsn": 1000 + 100 * number},
            "op": "c" if number < rows else "u",
            "ts_ms": origin["ts_ms"],
        }
        yield json.dumps({"schema": schema, "payload": payload}, separators=(",", ":")).encode()


def _fields(**types: str) -> list[dict[str, Any]]:
    return [{"type": kind, "optional": True, "field": name} for name, kind in types.items()]
