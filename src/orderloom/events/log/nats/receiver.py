"""Reading a JetStream stream in order, through a pull consumer that the server need not keep."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from typing import Self
from uuid import uuid4

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from pydantic_core import to_json

from orderloom.cluster.wakeups import Alarm
from orderloom.errors import Unavailable
from orderloom.events.log.nats.link import bounded, request
from orderloom.events.log.protocol import BATCH_BYTES, LogBroken
from orderloom.events.log.stream import EPOCH, Message

_PULL_NANOSECONDS = 10**9
_SILENCE = 3
"""Seconds without an answer to a pull, after which the consumer counts as gone with its server."""
_FIRST_ANSWER = 0.5
"""Seconds to wait for messages that are known to be there, even for a reader in a hurry."""


class NatsReceiver:
    """The client's `fetch` has no limit in bytes, and holds messages until its batch is full."""

    def __init__(self, client: Client, stream: str, offset: int, subject: str = "") -> None:
        """With a `subject`, it passes over the stream's other messages."""
        self.offsets = {0: offset}
        self.ended = False
        self.unproven = True
        self._client = client
        self._stream = stream
        self._subject = subject
        self._name = f"orderloom-{uuid4().hex}"
        self._inbox = client.new_inbox()
        self._messages: deque[Msg] = deque()
        self._ready = Alarm()
        self._outstanding = self._deliveries = 0
        self._heard_at = 0.0
        self._behind = False
        self._refusal = ""

    async def start(self) -> Self:
        config = {
            "name": self._name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.offsets[0] + 1,
            "filter_subject": self._subject,
            "ack_policy": "none",
            "inactive_threshold": 30 * 10**9,
            "mem_storage": True,
            "num_replicas": 1,
        }
        names = ".".join(filter(None, [self._stream, self._name, self._subject]))
        consumer = await request(
            self._client, f"CONSUMER.CREATE.{names}", stream_name=self._stream, config=config
        )
        self._behind = bool(consumer["num_pending"])
        # The server writes its own limits on pulls into the consumer's configuration.
        self._limits = consumer["config"]
        self._subscription = await self._client.subscribe(self._inbox, cb=self._receive)
        return self

    async def take(self, limit: int, wait: float) -> list[Message]:
        if not self._messages:
            await self._pull(limit)
        if self._outstanding and (self._behind or not self._messages):
            await self._ready.wait(_FIRST_ANSWER if self._behind else wait)
        if self._refusal:
            raise Unavailable(f"NATS refuses to deliver from {self._stream}: {self._refusal}")
        messages = self._unpack(limit)
        if self._client.is_closed or (
            self._outstanding and monotonic() - self._heard_at > _SILENCE
        ):
            self.ended = True
        elif not self._messages:
            # The next batch travels while the caller works on this one.
            await self._pull(limit)
        return messages

    async def close(self) -> None:
        with suppress(NatsError, OSError):
            async with bounded():
                await self._subscription.unsubscribe()
                subject = f"$JS.API.CONSUMER.DELETE.{self._stream}.{self._name}"
                await self._client.publish(subject, reply=self._inbox)

    async def _pull(self, limit: int) -> None:
        if self._outstanding:
            return
        pull = {
            "batch": self._within("max_batch", limit),
            "max_bytes": self._within("max_bytes", BATCH_BYTES + self._client.max_payload),
            "expires": self._within("max_expires", _PULL_NANOSECONDS),
        }
        self._outstanding, self._heard_at, self._ready = pull["batch"], monotonic(), Alarm()
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._name}"
        with suppress(NatsError, OSError):
            async with bounded():
                await self._client.publish(subject, to_json(pull), reply=self._inbox)

    def _within(self, limit: str, wanted: int) -> int:
        return min(wanted, self._limits.get(limit) or wanted)

    async def _receive(self, message: Msg) -> None:
        self._heard_at = monotonic()
        if message.reply:
            self._messages.append(message)
            self._outstanding = max(self._outstanding - 1, 0)
            self._behind = _metadata(message)[3] != "0"
        else:
            self._note_status(message.headers or {})
        if not (self._outstanding and self._behind):
            self._ready.ring()

    def _note_status(self, status: Mapping[str, str]) -> None:
        """A status ends a pull: its time or its bytes are used up, or the consumer is gone."""
        code, undelivered = status.get("Status"), status.get("Nats-Pending-Messages")
        if code == "409" and undelivered == "0":
            # Its last message has ended that pull already, and the next may be under way.
            return
        self._outstanding = 0
        if code == "408":
            self._behind = False
        elif code == "400":
            self._refusal = status.get("Description", code)
        elif undelivered is None:
            self.ended = True

    def _unpack(self, limit: int) -> list[Message]:
        messages: list[Message] = []
        offset, size = self.offsets[0], 0
        while self._messages and len(messages) < limit and size < BATCH_BYTES:
            message = self._messages.popleft()
            sequence, delivery, nanoseconds, _ = _metadata(message)
            position = int(sequence) - 1
            self._deliveries += 1
            if int(delivery) != self._deliveries or position < offset:
                # A message was dropped on its way here, or the stream has become shorter.
                self.ended = True
                break
            if position > offset and not self._subject:
                # The server jumps over what it has lost.
                raise LogBroken.lost(0, offset, position)
            time = EPOCH + timedelta(microseconds=int(nanoseconds) // 1000)
            headers = message.headers or {}
            messages.append(
                Message(message.subject, None, headers, message.data, time, 0, position)
            )
            offset, size = position + 1, size + len(message.data)
        self.offsets[0] = offset
        return messages


def _metadata(message: Msg) -> list[str]:
    """Stream sequence, consumer sequence, time and messages pending, without `Msg`'s objects."""
    tokens = message.reply.split(".")
    return tokens[5:9] if len(tokens) == 9 else tokens[7:11]
