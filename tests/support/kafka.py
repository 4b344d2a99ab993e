"""Apache Kafka on loopback."""

import asyncio
import atexit
import shutil
import tempfile
import warnings
from base64 import urlsafe_b64encode
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from tests.support.certificates import certificate
from tests.support.java import QUICK_START, JavaProcess, jars, write_properties
from tests.support.ports import free_ports
from tests.support.waiting import eventually

_SECURITY = "org.apache.kafka.common.security"
_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "OPEN",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,OPEN:PLAINTEXT,SECURE:SASL_SSL",
    # Whoever comes through the open port may do anything. Whoever logs in needs ACLs.
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "ssl.keystore.type": "PEM",
    "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.secure.scram-sha-512.sasl.jaas.config": (
        f"{_SECURITY}.scram.ScramLoginModule required;"
    ),
    "listener.name.secure.oauthbearer.sasl.jaas.config": (
        f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";'
    ),
    # What takes minutes by default takes a moment.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 5000,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.backoff.ms": 200,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 300,
    "log.segment.delete.delay.ms": 1000,
    # And it is small.
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 18,
    "num.io.threads": 2,
    "num.network.threads": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
}


class KafkaCluster:
    """`url` needs no login. `secure_url` has TLS by `ca_file`, and SCRAM or an unsigned token."""

    def __init__(self, folder, size=1, flags=QUICK_START):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._classes = folder, ["-cp", f"{jars('kafka')}/*"]
        ports = iter(free_ports(3 * size))
        addresses = {
            node: {name: f"127.0.0.1:{next(ports)}" for name in ("OPEN", "SECURE", "CONTROLLER")}
            for node in range(1, size + 1)
        }
        self.servers = ",".join(each["OPEN"] for each in addresses.values())
        self.url = f"kafka://{self.servers}"
        self.secure_url = f"kafka://{','.join(each['SECURE'] for each in addresses.values())}"
        self.settings = {"broker_url": self.url, "broker_replicas": size}
        self.config = {"bootstrap.servers": self.servers, "log_level": 0}
        self.config["reconnect.backoff.max.ms"] = 200
        self.ca_file, key = certificate(folder, "kafka")
        (folder / "keys.pem").write_text(key.read_text() + self.ca_file.read_text())
        self.brokers = {}
        for node in addresses:
            home = folder / str(node)
            self.brokers[node] = JavaProcess(
                home, *self._classes, "kafka.Kafka", home / "properties", flags=flags
            )
            write_properties(home / "properties", self._settings_of(node, addresses))
        self.admin = self._producer = None

    def _settings_of(self, node, addresses):
        voters = (f"{each}@{own['CONTROLLER']}" for each, own in addresses.items())
        return _SETTINGS | {
            "node.id": node,
            "log.dirs": self.data_of(node),
            "listeners": ",".join(f"{name}://{at}" for name, at in addresses[node].items()),
            "controller.quorum.voters": ",".join(voters),
            "ssl.keystore.location": self._folder / "keys.pem",
            "default.replication.factor": len(addresses),
            "offsets.topic.replication.factor": len(addresses),
            "transaction.state.log.replication.factor": len(addresses),
        }

    def data_of(self, node):
        return self._folder / str(node) / "data"

    async def format(self):
        cluster_id = urlsafe_b64encode(b"a" + uuid4().bytes[1:]).decode().rstrip("=")
        for broker in self.brokers.values():
            arguments = ["format", "-t", cluster_id, "-c", broker.folder / "properties"]
            tool = JavaProcess(broker.folder, *self._classes, "kafka.tools.StorageTool", *arguments)
            tool.launch()
            await tool.finish()

    async def start(self):
        """Start the brokers that are not running, and wait until all of them serve."""
        down = [broker for broker in self.brokers.values() if not broker.running]
        for broker in down:
            broker.launch()
        if down:
            self.admin, self._producer = AdminClient(self.config), None
        for broker in down:
            await broker.until(self._is_whole)

    def _is_whole(self):
        with suppress(KafkaException):
            found = self.admin.list_topics(timeout=2)
            partitions = [p for each in found.topics.values() for p in each.partitions.values()]
            in_sync = all(p.leader > 0 and len(p.isrs) == len(p.replicas) for p in partitions)
            return in_sync and len(found.brokers) == len(self.brokers)
        return False

    def kill(self):
        for broker in self.brokers.values():
            broker.kill()
        self.admin = self._producer = None

    def topics(self):
        found = self.admin.list_topics(timeout=30).topics
        return {name: each for name, each in found.items() if not name.startswith("__c")}

    async def create(self, *names, partitions=1, config=None):
        topics = [NewTopic(name, partitions, config=config or {}) for name in names]
        await done(self.admin.create_topics(topics))
        for name in names:
            await eventually(lambda name=name: self._is_served(name))

    async def _is_served(self, name):
        with suppress(KafkaException, KeyError):
            return await self.offsets(name, OffsetSpec.latest())
        return False

    async def delete(self, *names):
        if names:
            # A broker that restarts would give their settings to later topics of the same names.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                # Only this older call resets every setting without being told their names.
                resets = self.admin.alter_configs([ConfigResource("topic", each) for each in names])
            await done(resets)
            await done(self.admin.delete_topics(list(names)))
            await eventually(lambda: self.topics().keys().isdisjoint(names))
        # It remembers the topics' ids and its sequence numbers in them.
        self._producer = None

    async def config_of(self, topic):
        [entries] = (
            await done(self.admin.describe_configs([ConfigResource("topic", topic)]))
        ).values()
        return {name: entry.value for name, entry in entries.items()}

    async def offsets(self, topic, which):
        asked = {TopicPartition(topic, each): which for each in self.topics()[topic].partitions}
        found = await done(self.admin.list_offsets(asked))
        return {place.partition: answer.offset for place, answer in found.items()}

    async def delete_records(self, topic, before=-1):
        """By default all of them."""
        partitions = self.topics()[topic].partitions
        await done(
            self.admin.delete_records([TopicPartition(topic, p, before) for p in partitions])
        )

    def send(self, topic, *values, key=None, **options):
        """Returns once the broker has them."""
        if self._producer is None:
            self._producer = Producer(self.config | {"linger.ms": 0, "enable.idempotence": True})
        errors = []
        for value in values:
            self._producer.produce(
                topic, value, key, on_delivery=lambda error, _: errors.append(error), **options
            )
        assert self._producer.flush(60) == 0 and not any(errors), errors


async def done(futures):
    """The results of a request to the admin client."""
    return {name: await asyncio.wrap_future(future) for name, future in futures.items()}


@asynccontextmanager
async def kafka_cluster(folder, size=1, **options):
    cluster = KafkaCluster(folder / "kafka", size, **options)
    try:
        await cluster.format()
        await cluster.start()
        yield cluster
    finally:
        cluster.kill()


_shared = None


async def empty_kafka():
    """This process's one broker, without topics. A test may kill it."""
    global _shared
    if _shared is None:
        folder = Path(tempfile.mkdtemp(prefix="orderloom-kafka-"))
        atexit.register(shutil.rmtree, folder)
        cluster = KafkaCluster(folder)
        atexit.register(cluster.kill)
        await cluster.format()
        _shared = cluster
    await _shared.start()
    await _shared.delete(*(name for name in _shared.topics() if name != "__transaction_state"))
    return _shared
