"""The log on NATS JetStream. A message's position is its stream sequence less one."""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any
from uuid import uuid4

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StorageType, StreamConfig, StreamInfo
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError
from pydantic_core import from_json

from orderloom.errors import Misconfigured, Unavailable
from orderloom.events import cloudevents
from orderloom.events.envelope import Event
from orderloom.events.log import APPEND_TIMEOUT, Bounds
from orderloom.events.logs.access import Access
from orderloom.events.logs.broker import BrokerLog
from orderloom.events.logs.nats_feed import NatsFeed
from orderloom.events.logs.nats_link import Link
from orderloom.events.producer import Producer

# There is no Nats-Msg-Id: repeats are harmless, and after a purge the server would acknowledge a
# message that is sent again without storing it.
_HEADERS = {"Content-Type": cloudevents.STRUCTURED}
_HEADER_BYTES = 100
_IDENTITY = re.compile(r"Orderloom log (\w+)")
_NAME_IN_USE, _NOT_CLUSTERED = 10058, 10074
_REQUEST_TIMEOUT = 3


class NatsLog(BrokerLog):
    def __init__(self, access: Access, producer: Producer) -> None:
        super().__init__(producer)
        if "." in access.stream:
            raise Misconfigured("ORDERLOOM_BROKER_STREAM may not have a dot with NATS")
        self._link = Link(access)
        self._replicas = access.replicas
        self._stream = access.stream
        self._marks_stream = f"{access.stream}-watermarks"
        self._marks: tuple[object, list[bytes]] = None, []

    async def bounds(self) -> Bounds:
        async with self._link.client() as client:
            info = await self._events_info(_jetstream(client))
        identity = _IDENTITY.findall(info.config.description or "")[0]
        return Bounds(identity, {0: max(info.state.first_seq - 1, 0)}, {0: info.state.last_seq})

    async def subscribe(self, offsets: dict[int, int]) -> NatsFeed:
        async with self._link.client() as client:
            return await NatsFeed(client, self._stream, offsets[0]).start()

    async def aclose(self) -> None:
        await self._link.close()

    async def _send(self, events: Sequence[Event]) -> None:
        async with self._link.client() as client:
            info = await self._events_info(_jetstream(client))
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
                    subject = f"{self._stream}.{_subject_of(event.type)}"
                    await client.publish(subject, body, inbox, _HEADERS)
                await _await_acknowledgements(answers, len(events))
            finally:
                if client.is_connected:
                    await subscription.unsubscribe()

    async def _store_watermark(self, relay: str, body: bytes) -> None:
        subject = f"{self._marks_stream}.{sha256(relay.encode()).hexdigest()[:32]}"
        async with self._link.client() as client:
            js = _jetstream(client)
            try:
                await js.publish(subject, body)
            except NoStreamResponseError:
                await self._marks_info(js)
                await js.publish(subject, body)

    async def _load_watermarks(self) -> list[bytes]:
        async with self._link.client() as client:
            js = _jetstream(client)
            info = await self._marks_info(js)
            if (state := (info.created, info.state.last_seq)) != self._marks[0]:
                subjects = info.state.subjects or {}
                latest = [await js.get_last_msg(self._marks_stream, each) for each in subjects]
                self._marks = state, [message.data for message in latest if message.data]
        return self._marks[1]

    async def _events_info(self, js: JetStreamContext) -> StreamInfo:
        """A stream's time of creation changes with a restart, so its description has an id."""
        stamp = f"Orderloom log {uuid4().hex}"
        info = await self._info(js, self._stream, description=stamp, discard=DiscardPolicy.NEW)
        if not _IDENTITY.search(info.config.description or ""):
            # Made by somebody else. Processes that find it at once must agree on the id.
            stamp = f"Orderloom log {sha256(str(info.created).encode()).hexdigest()[:32]}"
            description = f"{info.config.description or ''} {stamp}".strip()
            info = await js.update_stream(info.config, description=description)
        return info

    async def _marks_info(self, js: JetStreamContext) -> StreamInfo:
        return await self._info(js, self._marks_stream, ">", max_msgs_per_subject=1)

    async def _info(
        self, js: JetStreamContext, name: str, subjects: str | None = None, **config: Any
    ) -> StreamInfo:
        """Of a stream that is made first if need be: on disk, replicated, and without limits."""
        try:
            info = await js.stream_info(name, subjects)
        except NotFoundError:
            wanted = StreamConfig(name, subjects=[f"{name}.>"], storage=StorageType.FILE, **config)
            await _create(js, wanted, self._replicas)
            info = await js.stream_info(name, subjects)
        if info.cluster and info.cluster.replicas and not info.cluster.leader:
            raise Unavailable(f"The NATS stream {name} has no leader")
        return info


def _jetstream(client: Client) -> JetStreamContext:
    return client.jetstream(timeout=_REQUEST_TIMEOUT)


async def _create(js: JetStreamContext, config: StreamConfig, replicas: int | None) -> None:
    try:
        await js.add_stream(config, num_replicas=replicas or 3)
    except APIError as error:
        if error.err_code == _NOT_CLUSTERED and not replicas:
            await _create(js, config, 1)
        elif error.err_code != _NAME_IN_USE:
            raise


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
