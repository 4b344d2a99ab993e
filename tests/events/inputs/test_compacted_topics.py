import asyncio
import json

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from orderloom import Event
from tests.events.inputs.helpers import caught_up, running, states
from tests.events.inputs.test_inputs import payments
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

EAGERLY = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}


def read(message):
    data = message.record()
    return Event(type="Paid.v1", key=message.key, version=message.position, data=data)


@pytest.mark.parametrize(("retention", "is_lost"), [(500, True), (3_600_000, False)])
async def test_an_absence_that_outlasts_the_tombstones_leaves_the_source_not_whole(
    kafka, database_url, retention, is_lost
):
    def pay(key):
        kafka.send("payments", json.dumps({"amount": 1}), key=key)

    async def values_of_a_are(expected):
        pay("filler")
        with Consumer(kafka.config | {"group.id": "tests"}) as consumer:
            consumer.assign([TopicPartition("payments", 0, OFFSET_BEGINNING)])
            found = await asyncio.to_thread(consumer.consume, 1000, 0.5)
        return found and [each.value() for each in found if each.key() == b"a"] == expected

    async def source():
        return next(each for each in await app.list_sources() if each.name == "payment")

    await kafka.create("payments", config=EAGERLY | {"delete.retention.ms": str(retention)})
    app = payments(kafka.url, read, direct=True, types=["Paid.v1"])
    pay("a")
    async with running(app, database_url) as runtime:
        await caught_up(runtime)
        assert (await source()).whole

    pay("filler")
    kafka.send("payments", None, key="a")
    await eventually(lambda: values_of_a_are([] if is_lost else [None]), timeout=90)
    pay("b")
    async with running(app, database_url, ["relay", "projector"]) as runtime:
        await caught_up(runtime)
        assert (await states(runtime, "Paid.v1")).keys() - {"filler"} == {
            "b",
            "a" if is_lost else "b",
        }
        assert (await source()).whole is not is_lost
        assert ("delete.retention.ms" in repr(await source())) is is_lost

        async def says_so():
            return (await app.rows("paid")).stale_because == ("not_whole" if is_lost else None)

        await eventually(says_so)
