"""The two topics of a log: making them, checking them, and reading the watermarks."""

import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ClusterMetadata  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from orderloom.errors import Unavailable
from orderloom.events.log.access import Access
from orderloom.events.log.broker import Absences, unsafe
from orderloom.events.log.kafka.cluster import LATEST, TIMEOUT, Cluster
from orderloom.events.log.kafka.link import KafkaLink
from orderloom.events.log.kafka.safety import dangers
from orderloom.telemetry.logs import log

_KEEP_ALL = {
    "num.partitions": 6,
    "cleanup.policy": "delete",
    "retention.ms": -1,
    "retention.bytes": -1,
}
# Only a closed segment is compacted.
_KEEP_LATEST = {"num.partitions": 1, "cleanup.policy": "compact", "segment.ms": 600_000}


class LogTopics(Cluster):
    def __init__(self, link: KafkaLink, access: Access) -> None:
        super().__init__(link)
        self._access = access
        self._absences = Absences()
        self._checked: set[str] = set()
        self._consumer: Consumer | None = None
        self._read_to: dict[int, int] = {}
        self._latest: dict[object, bytes] = {}

    def prepare(self) -> None:
        with self._explaining():
            self._describe(self._access.stream)
            self._describe(self._access.watermarks)

    def read_watermarks(self) -> list[bytes]:
        """The latest of each relay, from a consumer that stays at the topic's end."""
        topic = self._access.watermarks
        with self._explaining():
            ends = self._offsets(self._describe(topic), topic, LATEST)
        if ends.keys() != self._read_to.keys() or any(ends[p] < self._read_to[p] for p in ends):
            self.close()
        if self._consumer is None:
            self._consumer = self._link.consumer(when_lost="earliest")
            self._consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in ends])
            self._read_to = dict.fromkeys(ends, 0)
        while any(self._read_to[partition] < end for partition, end in ends.items()):
            try:
                message = self._poll(self._consumer)
            except Unavailable:
                self.close()
                raise
            if not message.error():
                self._latest[message.key()] = message.value()
            self._read_to[message.partition()] = message.offset() + (not message.error())
        return list(filter(None, self._latest.values()))

    def close(self) -> None:
        super().close()
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def _describe(self, topic: str) -> ClusterMetadata:
        cluster = super()._describe(topic)
        self._absences.present(topic)
        if topic not in self._checked:
            if not (config := self.config_of(topic)):
                log.warning("a topic's settings go unchecked without DescribeConfigs", topic=topic)
            if found := list(dangers(config, for_watermarks=topic == self._access.watermarks)):
                raise unsafe(f"The Kafka topic {topic}", found, at_first_use=True)
            self._checked.add(topic)
        return cluster

    def _when_missing(self, cluster: ClusterMetadata, topic: str) -> ClusterMetadata:
        self._absences.missing(topic)
        self._checked.discard(topic)
        self._create(topic)
        # The controller answers before the brokers have heard of the topic and opened its files.
        deadline = time.monotonic() + TIMEOUT
        while True:
            cluster = self._admin.list_topics(topic, timeout=TIMEOUT)
            if self._is_served(cluster, topic) or time.monotonic() > deadline:
                return cluster
            time.sleep(0.05)

    def _is_served(self, cluster: ClusterMetadata, topic: str) -> bool:
        try:
            return not cluster.topics[topic].error and bool(self._offsets(cluster, topic, LATEST))
        except KafkaException:
            return False

    def _create(self, topic: str) -> None:
        # Do not go by the number of brokers. Those that are down are not listed, and the topic
        # would keep too few copies for good.
        replicas = self._access.replicas or 3
        for_watermarks = topic == self._access.watermarks
        wanted = new_topic(topic, replicas, for_watermarks, self._access.config_of(topic))
        try:
            self._admin.create_topics([wanted], request_timeout=TIMEOUT)[topic].result()
        except KafkaException as error:
            code = error.args[0].code()
            if code == KafkaError.INVALID_REPLICATION_FACTOR:
                raise self._link.unavailable(
                    f"the topic {topic} needs {replicas} brokers for its copies. Start the others, "
                    "or set ORDERLOOM_BROKER_REPLICAS to the number that the cluster has"
                ) from None
            if code != KafkaError.TOPIC_ALREADY_EXISTS:
                raise


def new_topic(
    name: str, replicas: int, for_watermarks: bool, overrides: Mapping[str, Any]
) -> NewTopic:
    """One that forgets no event, and loses none with a broker. An override of None is left out."""
    config: dict[str, Any] = {
        "min.insync.replicas": replicas // 2 + 1 if replicas > 2 else 1,
        "unclean.leader.election.enable": False,
        **(_KEEP_LATEST if for_watermarks else _KEEP_ALL),
        **overrides,
    }
    partitions = int(config.pop("num.partitions") or -1)
    texts = {
        setting: str(value).lower() if isinstance(value, bool) else str(value)
        for setting, value in config.items()
        if value is not None
    }
    if found := list(dangers(texts, for_watermarks=for_watermarks)):
        raise unsafe(f"The Kafka topic {name}", found, at_first_use=True)
    return NewTopic(name, partitions, replicas, config=texts)
