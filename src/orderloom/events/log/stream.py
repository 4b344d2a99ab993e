"""Reading a broker's messages in order, with none skipped. Logs and inputs both do it."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from orderloom.codec.exact import load_value
from orderloom.events.formats.framing import (
    Schemas,
    Undecodable,
    record_of,
    record_type_of,
    schema_id,
)
from orderloom.events.log.protocol import Bookmark, Bookmarks, Bounds, LogBroken, Offsets

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

LOOK_INTERVAL = 0.25
"""Seconds between a process's looks at a stream's bounds, while it reads."""
_SETTLING = 0.5
"""Seconds that a newly elected leader gets to learn where the stream ends."""


class Message(NamedTuple):
    """A message as it stands on a broker."""

    topic: str
    """On NATS, its subject."""
    key: bytes | None
    """NATS has none."""
    headers: Mapping[str, str]
    value: bytes
    """Empty for a tombstone."""
    time: datetime
    """The broker's timestamp."""
    partition: int = 0
    position: int = 0
    """Kafka's offset, or NATS's stream sequence less one."""
    schemas: Schemas | None = None
    """Those that it names, if the input has a registry."""

    def record(self) -> Any:
        """The value as a dict, from Avro, Protobuf or JSON. None for a tombstone."""
        return record_of(self.value, self.schemas)

    def key_record(self) -> Any:
        """The key, read as `record` reads the value."""
        return record_of(self.key, self.schemas, "key")

    def record_type(self) -> str | None:
        """The full name of the value's Avro record or Protobuf message. None for JSON."""
        return record_type_of(self.value, self.schemas)

    def json(self) -> Any:
        """The value, without the wrappings that Kafka Connect and Debezium's outbox router add."""
        if schema_id(self.value) is not None:
            raise Undecodable("It names a schema in a registry. Read it with message.record().")
        value = load_value(self.value, "The value")
        if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
            value = value["payload"]
        return load_value(value.encode(), "The value") if isinstance(value, str) else value


def bookmark_of(message: Message) -> Bookmark:
    microseconds = (message.time - EPOCH) // timedelta(microseconds=1)
    return Bookmark(message.position, f"{microseconds:x}-{zlib.crc32(message.value):x}")


class Receiver(Protocol):
    """Messages from given offsets on."""

    offsets: dict[int, int]
    """Where the next `take` starts."""
    ended: bool
    """It will deliver no more, and a new one has to take over."""
    unproven: bool
    """It has connected since the bookmarks were checked, perhaps to a restored stream."""

    async def take(self, limit: int, wait: float) -> list[Message]: ...

    async def close(self) -> None: ...


class Stream(Protocol):
    """A Kafka topic, a NATS stream, or some subjects of one. Outages raise `Unavailable`."""

    async def bounds(self) -> Bounds: ...

    async def subscribe(self, offsets: dict[int, int], last_read: Bookmarks | None) -> Receiver:
        """`last_read` is None for a reader that starts with whatever is the oldest."""

    async def messages_at(self, positions: Offsets) -> list[Message]:
        """At most one from each partition. Those that the broker no longer has are left out."""

    async def aclose(self) -> None: ...


class Cursor:
    """One reader's place in a stream. It raises `LogBroken` rather than miss a message."""

    def __init__(
        self,
        stream: Stream,
        look: Callable[[float], Awaitable[Bounds]],
        identity: str,
        offsets: Offsets | None,
        bookmarks: Bookmarks,
    ) -> None:
        """`look(seconds)` gives bounds no older than that. No `offsets` means the oldest."""
        self.offsets = dict(offsets or {})
        self.bookmarks = dict(bookmarks)
        self._from_oldest = offsets is None
        self._stream = stream
        self._look = look
        self._identity = identity
        self._receiver: Receiver | None = None

    async def take(self, limit: int, wait: float) -> list[Message]:
        try:
            return await self._take(limit, wait)
        except BaseException:
            # The receiver may have handed over messages that nobody got.
            await self.close()
            raise

    async def check(self, offsets: Offsets, tolerance: float) -> Bounds:
        """The bounds of at most `tolerance` seconds ago, if `offsets` are good in them."""
        bounds = await self._look(tolerance)
        # To be past the end may only mean that the look is older than the last message.
        for pause in (0, _SETTLING):
            if any(offsets.get(partition, 0) > end for partition, end in bounds.end.items()):
                await asyncio.sleep(pause)
                bounds = await self._look(0)
        if self._from_oldest:
            offsets = {each: max(offsets.get(each, 0), at) for each, at in bounds.start.items()}
        bounds.check(offsets, self._identity)
        return bounds

    async def close(self) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver:
            await receiver.close()

    async def _take(self, limit: int, wait: float) -> list[Message]:
        receiver = self._receiver = self._receiver or await self._subscribe()
        try:
            messages = await receiver.take(limit, wait)
        except LogBroken:
            # A check of the bounds can name the cause more exactly, such as a replaced log.
            await self.check(self.offsets, 0)
            raise
        bounds = await self.check(receiver.offsets, LOOK_INTERVAL)
        if receiver.unproven:
            await self._check_bookmarks()
            receiver.unproven = False
        self._from_oldest &= receiver.ended and not messages
        if receiver.ended or receiver.offsets.keys() != bounds.end.keys():
            await self.close()
        self.offsets = dict.fromkeys(bounds.end, 0) | receiver.offsets
        for partition, last in {message.partition: message for message in messages}.items():
            self.bookmarks[partition] = bookmark_of(last)
        return messages

    async def _subscribe(self) -> Receiver:
        bounds = await self.check(self.offsets, 0)
        if self._from_oldest:
            return await self._stream.subscribe(bounds.start, None)
        offsets = dict.fromkeys(bounds.end, 0) | self.offsets
        return await self._stream.subscribe(offsets, self.bookmarks)

    async def _check_bookmarks(self) -> None:
        """A stream that was restored and has grown again has bounds that look right."""
        positions = {partition: mark.position for partition, mark in self.bookmarks.items()}
        for message in await self._stream.messages_at(positions) if positions else ():
            if bookmark_of(message) != self.bookmarks[message.partition]:
                raise LogBroken.rewritten(message.partition, message.position)
