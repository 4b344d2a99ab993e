"""Reading every partition of a Kafka topic from given offsets."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from orderloom.events.log.kafka.link import ClientThread, KafkaLink, concerns_the_group
from orderloom.events.log.protocol import BATCH_BYTES, Bounds, LogBroken
from orderloom.events.log.stream import EPOCH, Message

_AT_ONCE = 100
_LOST_ITS_PLACE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION
_YEAR_9000 = 221_845_392_000_000


class KafkaReceiver:
    """Offsets have holes where transactions end, so only the broker can say that some are lost."""

    def __init__(
        self,
        link: KafkaLink,
        topic: str,
        offsets: dict[int, int],
        bounds: Callable[[], Awaitable[Bounds]],
    ) -> None:
        self.offsets = dict(offsets)
        self.ended = False
        self.unproven = True
        self._link = link
        self._topic = topic
        self._bounds = bounds
        self._worker = ClientThread(link, self._connect)

    async def take(self, limit: int, wait: float) -> list[Message]:
        messages = []
        for each in await self._worker.run(lambda consumer: _consume(consumer, limit, wait)):
            error, partition = each.error(), each.partition()
            if not error:
                messages.append(message_of(each))
                self.offsets[partition] = each.offset() + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                self.offsets[partition] = max(self.offsets[partition], each.offset())
            elif error.code() in _LOST_ITS_PLACE:
                offset = self.offsets.get(partition, 0)
                if offset >= (await self._bounds()).start.get(partition, 0):
                    raise LogBroken.truncated(partition, offset)
                # The reader now checks the bounds, which name what is lost.
                self.ended = True
                break
            elif not concerns_the_group(error):
                raise self._link.unavailable(error)
        return messages

    async def close(self) -> None:
        self._worker.close()

    def _connect(self, link: KafkaLink) -> Consumer:
        consumer = link.consumer(when_lost="error", error_cb=self._note)
        consumer.assign([TopicPartition(self._topic, *place) for place in self.offsets.items()])
        return consumer

    def _note(self, error: KafkaError) -> None:
        """The client reconnects by itself, and reads on in whatever it then finds."""
        self.unproven |= not concerns_the_group(error)
        self._link.note(error)


def _consume(consumer: Consumer, limit: int, wait: float) -> list[Any]:
    # `consume` alone would wait for a full batch.
    first = consumer.poll(wait)
    if first is None:
        return []
    messages, size, largest = [first], _size(first), _size(first)
    while len(messages) < limit and size < BATCH_BYTES:
        # The client's own limit in bytes is soft, and counts compressed ones. The notice of a
        # partition's end has no size, so it says nothing of the messages that follow.
        fitting = (BATCH_BYTES - size) // largest + 1 if largest else 1
        more = consumer.consume(min(limit - len(messages), fitting, _AT_ONCE), 0)
        if not more:
            break
        messages += more
        sizes = list(map(_size, more))
        size, largest = size + sum(sizes), max(largest, *sizes)
    return messages


def _size(message: Any) -> int:
    """A notice has its text for a value."""
    return 0 if message.error() else len(message)


def message_of(message: Any) -> Message:
    pairs = message.headers() or ()
    headers = {name: value.decode(errors="replace") for name, value in pairs if value}
    place = _time(message.timestamp()[1]), message.partition(), message.offset()
    return Message(message.topic(), message.key(), headers, message.value() or b"", *place)


@lru_cache(maxsize=16)
def _time(milliseconds: int) -> datetime:
    """Neighbours on a busy topic mostly have the same."""
    return EPOCH + timedelta(milliseconds=min(max(milliseconds, 0), _YEAR_9000))
