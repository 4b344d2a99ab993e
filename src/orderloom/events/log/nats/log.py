"""The log on NATS JetStream. A message's position is its stream sequence less one."""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256

from nats.aio.msg import Msg
from nats.js.errors import NoStreamResponseError
from pydantic_core import from_json

from orderloom.errors import Unavailable
from orderloom.events import cloudevents
from orderloom.events.envelope import Event
from orderloom.events.log.access import Access
from orderloom.events.log.broker import BrokerLog
from orderloom.events.log.nats.link import NatsLink, jetstream
from orderloom.events.log.nats.receiver import NatsReceiver
from orderloom.events.log.nats.streams import Streams, identity_of, messages_at
from orderloom.events.log.protocol import APPEND_TIMEOUT, Bookmarks, Bounds, Offsets
from orderloom.events.log.stream import Message
from orderloom.events.log.watermarks import OwnOutbox

# There is no Nats-Msg-Id: repeats are harmless, and after a purge the server would acknowledge a
# message that is sent again without storing it.
_HEADERS = {"Content-Type": cloudevents.STRUCTURED}
_HEADER_BYTES = 100


class NatsLog(BrokerLog):
    def __init__(self, access: Access, outbox: OwnOutbox) -> None:
        super().__init__(outbox)
        self._link = NatsLink(access)
        self._streams = Streams(access)

    async def bounds(self) -> Bounds:
        async with self._link.client() as client:
            info = await self._streams.describe_events(client)
        start, end = max(info.state.first_seq - 1, 0), info.state.last_seq
        return Bounds(identity_of(info), {0: start}, {0: end})

    async def subscribe(self, offsets: dict[int, int], last_read: Bookmarks | None) -> NatsReceiver:
        async with self._link.client() as client:
            return await NatsReceiver(client, self._streams.events, offsets[0]).start()

    async def messages_at(self, positions: Offsets) -> list[Message]:
        async with self._link.client() as client:
            return await messages_at(client, self._streams.events, positions)

    async def aclose(self) -> None:
        await self._link.close()

    async def _send(self, events: Sequence[Event]) -> None:
        async with self._link.client() as client:
            info = await self._streams.describe_events(client)
            await self._streams.check_watermarks(client)
            # The limit counts the headers, and the server hangs up on a client that exceeds it.
            limits = [client.max_payload, info.config.max_msg_size or 0]
            room = min(limit for limit in limits if limit > 0) - _HEADER_BYTES
            inbox = client.new_inbox()
            answers: asyncio.Queue[Msg] = asyncio.Queue()
            subscription = await client.subscribe(inbox, cb=answers.put)
            try:
                for event in events:
                    if len(body := cloudevents.write(event)) > room:
                        body = cloudevents.write(event.too_large_for("the broker"))
                    subject = f"{self._streams.events}.{_subject_of(event.type)}"
                    await client.publish(subject, body, inbox, _HEADERS)
                await _await_acknowledgements(answers, len(events))
            finally:
                if client.is_connected:
                    await subscription.unsubscribe()

    async def _store_watermark(self, relay: str, body: bytes) -> None:
        subject = f"{self._streams.watermarks}.{sha256(relay.encode()).hexdigest()[:32]}"
        async with self._link.client() as client:
            await self._streams.check_watermarks(client)
            js = jetstream(client)
            try:
                await js.publish(subject, body)
            except NoStreamResponseError:
                await self._streams.latest_watermarks(client)
                await js.publish(subject, body)

    async def _load_watermarks(self) -> list[bytes]:
        async with self._link.client() as client:
            messages = await self._streams.latest_watermarks(client)
        return [message.data for message in messages if message.data]


async def _await_acknowledgements(answers: asyncio.Queue[Msg], count: int) -> None:
    """When a leader dies, its acknowledgements never come, and no error does either."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(APPEND_TIMEOUT) as patience:
        for number in range(count):
            answer = await answers.get()
            if not answer.data:
                raise Unavailable("No NATS stream took the events")
            if error := from_json(answer.data).get("error"):
                raise Unavailable(f"NATS did not store the events: {error.get('description')}")
            if number % 100 == 99:
                patience.reschedule(loop.time() + APPEND_TIMEOUT)


@lru_cache(maxsize=1024)
def _subject_of(event_type: str) -> str:
    """So that other consumers can filter by type."""
    return ".".join(re.findall(r"[A-Za-z0-9_-]+", event_type)[:8]) or "_"
