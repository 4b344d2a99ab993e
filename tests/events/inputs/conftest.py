import nats
import pytest

from tests.support.brokers import KAFKA, nats_server

SUBJECTS = ["shop.>", "outbox.>", "__debezium-heartbeat.>", "payments", "beats", "others"]


class ForeignNats:
    """Another team's broker. All its subjects share one stream."""

    def __init__(self, server, client):
        self.url, self.server, self.js = server.url, server, client.jetstream()

    async def make(self):
        await self.js.add_stream(name="theirs", subjects=SUBJECTS)

    async def send(self, topic, value, key=None, headers=None):
        await self.js.publish(topic, (value or "").encode(), headers=headers)

    async def purge(self, topic):
        await self.js.purge_stream("theirs")

    async def remake(self, topic):
        await self.js.delete_stream("theirs")
        await self.make()


class ForeignKafka:
    def __init__(self, cluster):
        self.url, self.cluster = cluster.url, cluster
        self._made = set()

    async def make(self, *topics):
        if new := set(topics) - self._made:
            await self.cluster.create(*new, partitions=4)
            self._made |= new

    async def send(self, topic, value, key=None, headers=None):
        await self.make(topic)
        self.cluster.send(topic, value, key=key, headers=headers or {})

    async def purge(self, topic):
        await self.cluster.delete_records(topic)

    async def remake(self, topic):
        await self.cluster.delete(topic)
        await self.cluster.create(topic, partitions=4)


@pytest.fixture
async def their_nats(tmp_path):
    async with nats_server(tmp_path) as server:
        client = await nats.connect(server.url, allow_reconnect=False)
        broker = ForeignNats(server, client)
        await broker.make()
        yield broker
        await client.close()


@pytest.fixture
async def their_kafka(kafka):
    broker = ForeignKafka(kafka)
    await broker.make("payments", "beats")
    return broker


@pytest.fixture(params=["nats", KAFKA])
def theirs(request):
    return request.getfixturevalue(f"their_{request.param}")
