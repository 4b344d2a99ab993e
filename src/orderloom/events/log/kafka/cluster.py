"""Asking a Kafka cluster about its topics. Every call here blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)

from orderloom.events.log.kafka.link import KafkaLink, concerns_the_group
from orderloom.events.log.kafka.receiver import message_of
from orderloom.events.log.protocol import Bounds, Offsets
from orderloom.events.log.stream import Message

TIMEOUT = 4
EARLIEST, LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]


class Cluster:
    def __init__(self, link: KafkaLink) -> None:
        self._link = link
        self._fetcher: Consumer | None = None

    def bounds(self, topic: str) -> Bounds:
        with self._explaining():
            cluster = self._describe(topic)
            start = self._offsets(cluster, topic, EARLIEST)
            end = self._offsets(cluster, topic, LATEST)
            return Bounds(self._identity(cluster, topic), start, end)

    def messages_at(self, topic: str, positions: Offsets) -> list[Message]:
        bounds = self.bounds(topic)
        wanted = {
            partition: position
            for partition, position in positions.items()
            if bounds.start.get(partition, 0) <= position < bounds.end.get(partition, 0)
        }
        consumer = self._fetcher = self._fetcher or self._link.consumer(when_lost="latest")
        consumer.assign([TopicPartition(topic, *place) for place in wanted.items()])
        found = []
        try:
            while wanted:
                message = self._poll(consumer)
                position = wanted.pop(message.partition(), None)
                if not message.error() and message.offset() == position:
                    found.append(message_of(message))
        finally:
            consumer.unassign()
        return found

    def config_of(self, topic: str) -> dict[str, str | None]:
        """Empty if the login may not ask."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        try:
            entries = self._admin.describe_configs([resource], request_timeout=TIMEOUT)[resource]
            return {name: entry.value for name, entry in entries.result().items()}
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise
        return {}

    def close(self) -> None:
        fetcher, self._fetcher = self._fetcher, None
        if fetcher is not None:
            fetcher.close()

    @cached_property
    def _admin(self) -> AdminClient:
        return self._link.admin()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        finally:
            # Delivers the client's own errors, which say why a request timed out.
            self._admin.poll(0)

    def _poll(self, consumer: Consumer) -> Any:
        """The next message or end of a partition, where one is known to come."""
        while (message := consumer.poll(TIMEOUT)) is not None:
            error = message.error()
            if not error or error.code() == KafkaError._PARTITION_EOF:
                return message
            if not concerns_the_group(error):
                raise self._link.unavailable(error)
        raise self._link.unavailable("its messages do not arrive")

    def _describe(self, topic: str) -> ClusterMetadata:
        cluster = self._admin.list_topics(topic, timeout=TIMEOUT)
        error = cluster.topics[topic].error
        if error and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            cluster = self._when_missing(cluster, topic)
        if error := cluster.topics[topic].error:
            raise self._link.unavailable(f"the topic {topic}: {error.str()}")
        return cluster

    def _when_missing(self, cluster: ClusterMetadata, topic: str) -> ClusterMetadata:
        return cluster

    def _identity(self, cluster: ClusterMetadata, topic: str) -> str:
        """Only the topic's id tells one that was made anew from the old."""
        described = self._admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT)
        return f"{cluster.cluster_id}/{described[topic].result().topic_id}"

    def _offsets(self, cluster: ClusterMetadata, topic: str, which: OffsetSpec) -> dict[int, int]:
        # Ask for the uncommitted end. The committed one stops at any producer's open transaction,
        # and acknowledged events may come after that.
        answers = self._admin.list_offsets(
            {TopicPartition(topic, each): which for each in cluster.topics[topic].partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=TIMEOUT,
        )
        return {place.partition: answer.result().offset for place, answer in answers.items()}
