"""The two streams of a log: making them, and asking about them."""

import re
from copy import deepcopy
from hashlib import sha256
from typing import Any, cast

from nats.aio.client import Client
from nats.js.api import RawStreamMsg, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError

from orderloom.errors import Misconfigured, Unavailable
from orderloom.events.log.access import Access
from orderloom.events.log.broker import Absences, StoredWatermark, unsafe
from orderloom.events.log.nats.link import jetstream, request
from orderloom.events.log.nats.safety import dangers
from orderloom.events.log.protocol import Offsets
from orderloom.events.log.stream import EPOCH, Message

_STAMP = re.compile(r"Orderloom log (\w+)")
_NAME_IN_USE, _NOT_CLUSTERED = 10058, 10074
_NO_MESSAGE = 10037


def identity_of(info: StreamInfo) -> str:
    """A stream's time of creation changes with a restart, so its description has an id."""
    found = _STAMP.search(info.config.description or "")
    return found[1] if found else ""


async def messages_at(client: Client, stream: str, which: Offsets | str) -> list[Message]:
    """The one at a position, or the last of a subject. Empty if the stream has no such message."""
    js = jetstream(client)
    try:
        if isinstance(which, str):
            found = await js.get_last_msg(stream, which)
        else:
            found = await js.get_msg(stream, which[0] + 1)
    except NotFoundError as error:
        if error.err_code == _NO_MESSAGE:
            return []
        raise
    subject, headers, value = found.subject or "", found.headers or {}, found.data or b""
    return [Message(subject, None, headers, value, found.time or EPOCH, 0, (found.seq or 1) - 1)]


class Streams:
    def __init__(self, access: Access) -> None:
        if "." in access.stream:
            raise Misconfigured("ORDERLOOM_BROKER_STREAM may not have a dot with NATS")
        self.events = access.stream
        self.watermarks = access.watermarks
        self._access = access
        self._checked: set[str] = set()
        self._absences = Absences()
        self._trusted: object = None
        self._latest: tuple[object, list[RawStreamMsg]] = None, []

    async def describe_events(self, client: Client) -> StreamInfo:
        info = await self._describe(client, self.events)
        if not identity_of(info) or (
            info.created != self._trusted and await self._is_a_copy(client)
        ):
            info = await self._stamp(client)
        self._trusted = info.created
        return info

    async def latest_watermarks(self, client: Client) -> list[RawStreamMsg]:
        info = await self._describe(client, self.watermarks, ">", max_msgs_per_subject=1)
        if (state := (info.created, info.state.last_seq)) != self._latest[0]:
            js, subjects = jetstream(client), info.state.subjects or {}
            self._latest = state, [await js.get_last_msg(self.watermarks, s) for s in subjects]
        return self._latest[1]

    async def check_watermarks(self, client: Client) -> None:
        """So that a process that only writes refuses an unsafe stream too."""
        if self.watermarks not in self._checked:
            await self.latest_watermarks(client)

    async def _stamp(self, client: Client) -> StreamInfo:
        """Give the stream its id. Processes that do so at once must agree on it."""

        async def update(config: dict[str, Any]) -> StreamInfo:
            answer = await request(client, f"STREAM.UPDATE.{self.events}", **config)
            return cast(StreamInfo, StreamInfo.from_response(answer))

        answer = await request(client, f"STREAM.INFO.{self.events}")
        config = deepcopy(answer["config"])
        info = StreamInfo.from_response(answer)
        if not identity_of(info):
            # A cluster may accept several creations at once, each with its own time. An update is
            # carried out after them all, so its answer has the time that stays.
            info = await update(config)
        stamp = f"Orderloom log {sha256(str(info.created).encode()).hexdigest()[:32]}"
        description = f"{_STAMP.sub('', info.config.description or '')} {stamp}".strip()
        return await update(config | {"description": description})

    async def _is_a_copy(self, client: Client) -> bool:
        """Whether the stream was deleted and made again with its old configuration and id.

        In such a stream, the messages before the last watermark are missing or newer than it.
        """
        js, messages = jetstream(client), await self.latest_watermarks(client)
        info = await js.stream_info(self.events)
        stored = [(m.time, StoredWatermark.model_validate_json(m.data or b"")) for m in messages]
        marks = [
            (at, s.watermark.offsets[0]) for at, s in stored if at and s.log == identity_of(info)
        ]
        if not marks:
            return False
        marked_at, end = max(marks)
        if not (info.state.messages and info.state.first_seq <= end):
            return info.state.last_seq == 0 < end
        first = await js.get_msg(self.events, info.state.first_seq)
        return bool(first.time and first.time > marked_at)

    async def _describe(
        self, client: Client, name: str, subjects: str | None = None, **config: Any
    ) -> StreamInfo:
        """A stream that is missing is made: on disk, replicated, and without limits."""
        try:
            info = await jetstream(client).stream_info(name, subjects)
        except NotFoundError:
            self._absences.missing(name)
            await self._create(client, name, config, self._access.replicas)
            info = await jetstream(client).stream_info(name, subjects)
        self._absences.present(name)
        self._check(name, info.config)
        self._checked.add(name)
        if info.cluster and info.cluster.replicas and not info.cluster.leader:
            raise Unavailable(f"The NATS stream {name} has no leader")
        return info

    def _check(self, name: str, config: StreamConfig) -> None:
        if found := list(dangers(config, for_watermarks=name == self.watermarks)):
            raise unsafe(f"The NATS stream {name}", found, at_first_use=name not in self._checked)

    async def _create(
        self, client: Client, name: str, config: dict[str, Any], replicas: int | None
    ) -> None:
        wanted = {
            "subjects": [f"{name}.>"],
            "retention": "limits",
            "storage": "file",
            "discard": "new",
            "num_replicas": replicas or 3,
            **config,
            **self._access.config_of(name),
            "name": name,
        }
        self._check(name, StreamConfig.from_response(dict(wanted)))
        try:
            await request(client, f"STREAM.CREATE.{name}", **wanted)
        except APIError as error:
            if error.err_code == _NOT_CLUSTERED and not replicas:
                await self._create(client, name, config, 1)
            elif error.err_code != _NAME_IN_USE:
                raise
