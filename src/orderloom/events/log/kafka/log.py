"""The log on Kafka. A message's position is its offset."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from orderloom.errors import Unavailable
from orderloom.events import cloudevents
from orderloom.events.envelope import BEGINNING, Event
from orderloom.events.log.access import Access
from orderloom.events.log.broker import BrokerLog
from orderloom.events.log.kafka.cluster import TIMEOUT
from orderloom.events.log.kafka.link import ClientThread, KafkaLink
from orderloom.events.log.kafka.topic import KafkaTopic
from orderloom.events.log.kafka.topics import LogTopics
from orderloom.events.log.protocol import APPEND_TIMEOUT, Bookmarks, Bounds, Offsets
from orderloom.events.log.stream import Message, Receiver
from orderloom.events.log.watermarks import OwnOutbox

_HEADERS: Any = [("content-type", cloudevents.STRUCTURED.encode())]
_BY_KEY = (-1,)


class KafkaLog(BrokerLog):
    def __init__(self, access: Access, outbox: OwnOutbox) -> None:
        super().__init__(outbox)
        link = KafkaLink(access)
        self._access = access
        self._topic = KafkaTopic(link, access.stream, partial(LogTopics, access=access))
        self._sending = ClientThread(link, _Sender)
        self._prepared = False

    async def bounds(self) -> Bounds:
        return await self._topic.bounds()

    async def subscribe(self, offsets: dict[int, int], last_read: Bookmarks | None) -> Receiver:
        return await self._topic.subscribe(offsets, last_read)

    async def messages_at(self, positions: Offsets) -> list[Message]:
        return await self._topic.messages_at(positions)

    async def aclose(self) -> None:
        await self._topic.aclose()
        self._sending.close()

    async def _send(self, events: Sequence[Event]) -> None:
        await self._with_sender(lambda sender: sender.send_events(self._access.stream, events))

    async def _store_watermark(self, relay: str, body: bytes) -> None:
        topic = self._access.watermarks
        await self._with_sender(
            lambda sender: sender.produce(topic, [(relay, body, *_BY_KEY)], None)
        )

    async def _load_watermarks(self) -> list[bytes]:
        return await self._topic.asking.run(LogTopics.read_watermarks)

    async def _with_sender(self, send: Callable[["_Sender"], object]) -> None:
        if not self._prepared:
            await self._topic.asking.run(LogTopics.prepare)
            self._prepared = True
        try:
            await self._sending.run(send)
        except Unavailable:
            self._prepared = False
            raise


class _Sender:
    """Every call here blocks."""

    def __init__(self, link: KafkaLink) -> None:
        self._link = link
        self._producer: Producer | None = None

    def send_events(self, topic: str, events: Sequence[Event]) -> None:
        def send(batch: Sequence[Event]) -> list[int]:
            messages, places = [], []
            for place, event in enumerate(batch):
                for partition in self._partitions_for(event, topic):
                    messages.append((event.key or event.id, cloudevents.write(event), partition))
                    places.append(place)
            return [places[each] for each in self.produce(topic, messages, _HEADERS)]

        # The broker refuses a whole batch for its size, so each gets a chance of its own.
        for event in [events[place] for place in send(events)]:
            if send([event]) and send([event.too_large_for("the broker")]):
                raise self._link.unavailable("the topic's max.message.bytes is too small")

    def _partitions_for(self, event: Event, topic: str) -> Sequence[int]:
        """Each partition has to show where in it an epoch begins."""
        if event.type != BEGINNING:
            return _BY_KEY
        found = self._connected().list_topics(topic, timeout=TIMEOUT).topics[topic]
        if found.error:
            raise self._link.unavailable(found.error)
        return list(found.partitions)

    def _connected(self) -> Producer:
        if self._producer is None:
            self._producer = self._link.producer()
        return self._producer

    def produce(
        self, topic: str, messages: list[tuple[str, bytes, int]], headers: Any
    ) -> list[int]:
        """Wait for every acknowledgement. Returns the places of the messages that are too large."""
        producer = self._connected()
        errors: dict[int, KafkaError | None] = {}

        def note(place: int, error: KafkaError | None, _: object = None) -> None:
            errors[place] = error

        for place, (key, body, partition) in enumerate(messages):
            try:
                producer.produce(
                    topic, body, key, partition, on_delivery=partial(note, place), headers=headers
                )
            except KafkaException as error:
                note(place, error.args[0])
        producer.flush(APPEND_TIMEOUT + 1)
        failed = {place: error for place, error in errors.items() if error}
        others = [
            error for error in failed.values() if error.code() != KafkaError.MSG_SIZE_TOO_LARGE
        ]
        if others or len(errors) < len(messages):
            # After some errors an idempotent producer is of no more use.
            self.close()
            raise self._link.unavailable(others[0] if others else "no acknowledgement")
        return list(failed)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge(blocking=False)
            producer.poll(0)
