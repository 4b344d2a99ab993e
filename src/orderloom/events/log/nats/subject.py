"""A subject in somebody else's stream, which is read and never changed."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from nats.aio.client import Client
from nats.js.errors import NotFoundError

from orderloom.errors import Unavailable
from orderloom.events.log.access import Access
from orderloom.events.log.nats.link import NatsLink, request
from orderloom.events.log.nats.receiver import NatsReceiver
from orderloom.events.log.nats.streams import messages_at
from orderloom.events.log.protocol import Bookmarks, Bounds, LogBroken, Offsets
from orderloom.events.log.stream import Message


class NatsSubject:
    """Positions are those of the whole stream, so they have holes where other subjects are."""

    def __init__(self, access: Access, subject: str) -> None:
        self._link = NatsLink(access)
        self._subject = subject
        self._stream = ""
        self._has_wildcards = not {"*", ">"}.isdisjoint(subject.split("."))
        self._has_ttls = False

    async def bounds(self) -> Bounds:
        async with self._link.client() as client:
            state = await self._state(client)
        return Bounds(self._stream, {0: _start(state)}, {0: state["last_seq"]})

    async def subscribe(self, offsets: dict[int, int], last_read: Bookmarks | None) -> "_Receiver":
        position = last_read[0].position if last_read else None
        if last_read is not None:
            await self.check_for_purge(position, lambda each: each >= offsets[0])
        async with self._link.client() as client:
            receiver = _Receiver(client, self._stream, offsets[0], self._subject)
            receiver.source, receiver.from_oldest = self, last_read is None
            receiver.last_read = position
            return await receiver.start()

    async def messages_at(self, positions: Offsets | str) -> list[Message]:
        """A subject stands for the position of its last message."""
        async with self._link.client() as client:
            if not self._stream:
                await self._state(client)
            return await messages_at(client, self._stream, positions)

    async def newest(self) -> Message | None:
        return next(iter(await self.messages_at(self._subject)), None)

    async def has_lost_its_start(self) -> bool:
        """The purge of one subject leaves holes, and the stream's start where it was."""
        async with self._link.client() as client:
            state = await self._state(client)
        return bool(_start(state) or state.get("num_deleted"))

    async def keeps_deletions_for(self) -> None:
        """NATS has no tombstones."""

    async def check_for_purge(self, last_read: int | None, unread: Callable[[int], bool]) -> None:
        """A purge, a limit of one subject or a message's own TTL leaves holes, and moves no bound.

        Nothing says which subject a hole was of, so one that may be of ours counts as a loss.
        """
        async with self._link.client() as client:
            if not (await self._state(client)).get("num_deleted"):
                return
            # A single subject loses its oldest message first.
            in_order = last_read is not None and not (self._has_wildcards or self._has_ttls)
            if in_order and await messages_at(client, self._stream, {0: last_read or 0}):
                return
            state = await self._state(client, deleted_details=True)
            if lost := [each for each in state.get("deleted") or () if unread(each - 1)]:
                raise LogBroken.lost(0, min(lost) - 1, max(lost))

    async def aclose(self) -> None:
        await self._link.close()

    async def _state(self, client: Client, **asking: object) -> dict[str, Any]:
        if not self._stream:
            names = (await request(client, "STREAM.NAMES", subject=self._subject))["streams"]
            if len(names or ()) != 1:
                many = "Several NATS streams hold" if names else "No NATS stream holds"
                raise Unavailable(f"{many} the subject {self._subject}")
            self._stream = names[0]
        try:
            info = await request(client, f"STREAM.INFO.{self._stream}", **asking)
        except NotFoundError:
            self._stream = ""
            raise
        if (retention := info["config"]["retention"]) != "limits":
            raise Unavailable(
                f"The NATS stream {self._stream} has retention={retention}, so it drops what "
                "others have read, and reading it would take messages from them. Give this "
                "subject a stream with retention=limits."
            )
        state: dict[str, Any] = info["state"]
        self._has_ttls = bool(info["config"].get("allow_msg_ttl"))
        kept = info["config"].get("max_msgs_per_subject", 0)
        if (kept == 1 or (kept > 0 and self._has_wildcards)) and not self._has_ttls:
            # Such a stream is compacted: a message goes because a later one has its subject.
            start = state["first_seq"] if _may_have_overflowed(info) else 0
            return state | {"first_seq": start, "num_deleted": 0}
        return state


class _Receiver(NatsReceiver):
    source: NatsSubject
    from_oldest: bool
    last_read: int | None

    async def take(self, limit: int, wait: float) -> list[Message]:
        before = self.offsets[0]
        messages = await super().take(limit, wait)
        if not messages:
            await self._pass_other_subjects()
        elif self.offsets[0] - before > len(messages) and not self.from_oldest:
            await self._check_holes(before, messages)
        if self.offsets[0] - before > len(messages) and not self.from_oldest:
            passed, read = range(before, self.offsets[0]), {each.position for each in messages}
            await self.source.check_for_purge(
                self.last_read, lambda each: each in passed and each not in read
            )
        if messages:
            self.last_read = messages[-1].position
        self.from_oldest = False
        return messages

    async def _pass_other_subjects(self) -> None:
        """Otherwise a quiet subject's offset would fall behind the stream's retention."""
        bounds = await self.source.bounds()
        nothing_is_lost = self.from_oldest or bounds.start[0] <= self.offsets[0]
        if nothing_is_lost and self.offsets[0] < bounds.end[0]:
            newest = await self.source.newest()
            if newest is None or newest.position < self.offsets[0]:
                self.offsets[0] = bounds.end[0]

    async def _check_holes(self, offset: int, messages: list[Message]) -> None:
        """Only a hole that the stream still covers is known to be another subject's."""
        start = (await self.source.bounds()).start[0]
        for message in messages:
            if offset < min(message.position, start):
                raise LogBroken.lost(0, offset, min(message.position, start))
            offset = message.position + 1


def _may_have_overflowed(info: dict[str, Any]) -> bool:
    """Whether the stream's limits of age and size may have removed any message."""
    config, state = info["config"], info["state"]
    age = datetime.now(UTC) - datetime.fromisoformat(info["created"])
    return bool(
        0 < config["max_age"] < age.total_seconds() * 1e9
        or 0 < config["max_msgs"] <= state["messages"] * 1.1
        or 0 < config["max_bytes"] <= state["bytes"] * 1.1
    )


def _start(state: dict[str, Any]) -> int:
    return max(int(state["first_seq"]) - 1, 0)
