"""Copying an input's topics into the log, for as long as this process holds its lease."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json, to_json

from orderloom.cluster.loops import cancel, in_background, keep_running
from orderloom.errors import Unavailable
from orderloom.events.log.protocol import LogBroken
from orderloom.events.log.stream import LOOK_INTERVAL, Cursor, Message, bookmark_of
from orderloom.events.producers.inputs import rewinds
from orderloom.events.producers.inputs.debezium import rows
from orderloom.events.producers.inputs.definition import Input
from orderloom.events.producers.inputs.delivery import Delivery
from orderloom.events.producers.inputs.format_watch import FormatWatch
from orderloom.events.producers.inputs.rewinds import Rewind
from orderloom.events.producers.inputs.tombstones import TombstoneWatch
from orderloom.events.producers.inputs.topics import Topics
from orderloom.events.producers.inputs.translation import Translation, Translator
from orderloom.events.sources.epochs import Ending, Loss, epoch_at
from orderloom.events.subscriptions.leases import Counts, Term
from orderloom.events.subscriptions.progress import Position
from orderloom.events.subscriptions.subscription import reached

T = TypeVar("T")

_BATCH = 2000
_SIGHTINGS = 0.5
"""Seconds between looks at the heartbeat and at the topics' ends."""
_EMPTY_FOR = timedelta(minutes=1)
"""Nothing says when an empty topic lost its last message. A backfill this recent has that."""


class _Sighting(NamedTuple):
    """A sign of life from the producer, and where its topics ended just after.

    Once the input has read up to `ends`, it has all that the producer sent before `sign`.
    """

    sign: Message | datetime | None
    ends: dict[str, int]
    began: datetime


class Copier:
    """Offsets are stored as `TOPIC/PARTITION`, and move only once the log has the events."""

    def __init__(
        self, input: Input, topics: Topics, translator: Translator, delivery: Delivery, term: Term
    ) -> None:
        self._input = input
        self._topics = topics
        self._translator = translator
        self._delivery = delivery
        self._term = term
        self._formats = FormatWatch()
        self._tombstones = TombstoneWatch(delivery.db, input, topics)
        self._rewind: Rewind | None = None
        self._cursors: dict[str, Cursor] = {}
        self._storing: asyncio.Task[None] | None = None
        self._sightings: deque[_Sighting] = deque(maxlen=1000)

    async def run(self) -> None:
        await self._delivery.promise.take_up()
        try:
            await self._open()
            async with in_background(keep_running(f"input {self._input.name}", self._sight)):
                busy = False
                while True:
                    busy = await self._copy(0 if busy else LOOK_INTERVAL / len(self._cursors))
                    await self._vouch()
        except Exception:
            await self._finish_storing()
            raise
        finally:
            await cancel(self._storing)
            for cursor in self._cursors.values():
                await cursor.close()

    async def _open(self) -> None:
        term = self._term
        identities: dict[str, str] = from_json(term.log or "{}")
        self._rewind = await Rewind.of(self._delivery.db, self._input.name)
        await self._tombstones.take_up(has_read=bool(term.offsets))
        for topic in self._input.topics:
            offsets = _of_topic(term.offsets, topic) or None
            if offsets is None:
                identities[topic] = (await self._topics.look(topic, 0)).identity
                await self._check_start(topic)
            self._translator.begin(offsets or {})
            look, bookmarks = partial(self._topics.look, topic), _of_topic(term.bookmarks, topic)
            self._cursors[topic] = Cursor(
                self._topics[topic], look, identities[topic], offsets, bookmarks
            )
        await term.adopt(to_json(identities).decode(), term.offsets)

    async def _check_start(self, topic: str) -> None:
        """Before the oldest message of a topic is read."""
        if not await self._topics[topic].has_lost_its_start():
            return
        delivery, name = self._delivery, self._input.name
        now, start = await delivery.db.now(), (await self._topics.look(topic, 0)).start
        oldest = [each.time for each in await self._topics[topic].messages_at(start)]
        epoch = epoch_at(min(max(oldest, default=now - _EMPTY_FOR), now))
        cause = f"the topic {topic} no longer had its first messages when {name} began to read it"
        types = sorted(self._input.families)
        await delivery.herald.tell(
            Loss(types=types, epoch=epoch, producer=name, cause=cause, at_start=True)
        )
        async with self._term.transaction() as connection:
            await rows.note_gap(connection, name, epoch // 1000)

    async def _copy(self, wait: float) -> bool:
        """One batch of each topic. False if there was no message."""
        busy = False
        for topic, cursor in self._cursors.items():
            before = dict(cursor.offsets)
            if messages := await self._take(topic, wait):
                busy = True
                await self._copy_batch(topic, messages, self._offsets_taken())
            elif cursor.offsets != before or self._renewal_is_due():
                await self._commit(Translation())
        if not busy:
            await self._finish_storing()
        return busy

    async def _take(self, topic: str, wait: float) -> Sequence[Message]:
        delivery, input, cursor = self._delivery, self._input, self._cursors[topic]
        passed = sum(cursor.offsets.values())
        try:
            with _naming(topic):
                messages = await cursor.take(_BATCH, wait)
        except LogBroken as error:
            if not (await Position.of(delivery.db, self._term.subscription)).stopped:
                await delivery.herald.lose(input.families, input.name, f"the {error.what}")
            raise
        has_hole = sum(cursor.offsets.values()) - passed > len(messages)
        if has_hole and (cause := await self._tombstones.loss_in_hole(topic)):
            await delivery.herald.lose(input.families, input.name, cause)
        with _naming(topic):
            return await self._topics.with_schemas(messages)

    async def _copy_batch(
        self, topic: str, messages: Sequence[Message], offsets: Mapping[str, int]
    ) -> None:
        """Copy a batch. Halve it if it mixes repeats with new messages, or if one has to wait."""
        repeats = {bool(self._rewind and self._rewind.repeats(topic, each)) for each in messages}
        translation = None
        try:
            if len(repeats) == 1:
                translation = await self._translator.translate(messages, self._term.renew)
        except Unavailable:
            if len(messages) == 1:
                raise
        if translation is None:
            first, rest = messages[: len(messages) // 2], messages[len(messages) // 2 :]
            unread = _by_topic({each.partition: each.position for each in reversed(rest)}, topic)
            await self._copy_batch(topic, first, {**offsets, **unread})
            await self._copy_batch(topic, rest, offsets)
            return
        with _naming(topic):
            self._formats.check(messages, translation)
        if rewind := self._rewind:
            for event in translation.events:
                if repeats == {True} or event.epoch is not None:
                    event.epoch = max(rewind.epoch, event.epoch or 0)
        await self._finish_storing()
        bookmarks = {each.partition: each for each in messages}
        self._term.bookmarks |= _by_topic({p: bookmark_of(m) for p, m in bookmarks.items()}, topic)
        self._storing = asyncio.create_task(self._store(translation, offsets, topic))
        # The next batch is translated meanwhile, unless the translator has to remember this one.
        if translation.write:
            await self._finish_storing()
        if translation.leaves_work:
            self._sightings.clear()

    async def _end_rewind(self, rewind: Rewind) -> None:
        name, types = self._input.name, sorted(self._input.families)
        cause = f"the rewind of {name} may have undone what a backfill or a repair had mended"
        await self._delivery.herald.ask_for_backfills(types, cause)
        ending = Ending(types=types, epoch=rewind.epoch, producers=[Rewind.producer(name)])
        done = Translation(markers=[ending], write=partial(rewinds.save, input=name, rewind=None))
        await self._commit(done)
        self._rewind = None

    def _renewal_is_due(self) -> bool:
        return monotonic() - self._term.renewed_at > min(self._term.seconds / 3, 1)

    def _offsets_taken(self) -> dict[str, int]:
        """Ahead of the term's while a batch is being translated or stored."""
        offsets = dict(self._term.offsets)
        for topic, cursor in self._cursors.items():
            offsets |= _by_topic(cursor.offsets, topic)
        return offsets

    async def _commit(self, translation: Translation) -> None:
        """Between batches, when all that was taken has been translated."""
        await self._finish_storing()
        await self._store(translation, self._offsets_taken(), None)

    async def _finish_storing(self) -> None:
        storing, self._storing = self._storing, None
        if storing:
            await storing

    async def _store(
        self, translation: Translation, offsets: Mapping[str, int], topic: str | None
    ) -> None:
        delivery, term = self._delivery, self._term
        await delivery.publish(translation)
        counts = Counts(applied=len(translation.events))
        async with term.transaction() as connection:
            await term.advance(connection, offsets, delivery.promise.time, counts, term.bookmarks)
            await delivery.record(connection, translation, topic)

    async def _sight(self) -> None:
        """Read the heartbeat before the topics' ends, so that they cover all that preceded it."""
        began = datetime.now(UTC)
        sign: Message | datetime | None = None
        try:
            if self._input.heartbeat:
                sign = await self._topics.newest(self._input.heartbeat)
            elif self._input.direct:
                sign = await self._delivery.db.now()
        except Unavailable:
            # What waits for the topics' ends need not wait for the heartbeat too.
            self._sightings.append(_Sighting(None, await self._ends(), began))
            raise
        self._sightings.append(_Sighting(sign, await self._ends(), began))
        await asyncio.sleep(_SIGHTINGS)

    async def _ends(self) -> dict[str, int]:
        ends: dict[str, int] = {}
        for topic in self._input.topics:
            ends |= _by_topic((await self._topics.look(topic, 0)).end, topic)
        return ends

    async def _vouch(self) -> None:
        passed = None
        while self._sightings and reached(self._term.offsets, self._sightings[0].ends):
            passed = self._sightings.popleft()
        if passed is None:
            return
        await self._tombstones.has_all_up_to(passed.began)
        if translation := await self._translator.at_the_end():
            await self._commit(translation)
        if self._rewind:
            await self._end_rewind(self._rewind)
        time = passed.sign
        if isinstance(time, Message):
            # A producer's clock may be ahead, and must not vouch for what has yet to happen.
            time = min(self._translator.vouched_by(time), await self._delivery.db.now())
        await self._delivery.promise.renew(time)


@contextmanager
def _naming(topic: str) -> Iterator[None]:
    try:
        yield
    except LogBroken as error:
        raise LogBroken(f"topic {topic} {error.what}") from None


def _by_topic(values: Mapping[int, T], topic: str) -> dict[str, T]:
    return {f"{topic}/{partition}": value for partition, value in values.items()}


def _of_topic(values: Mapping[Any, T], topic: str) -> dict[int, T]:
    named = ((key.rpartition("/"), value) for key, value in values.items())
    return {int(partition): value for (name, _, partition), value in named if name == topic}
