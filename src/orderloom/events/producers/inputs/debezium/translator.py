"""Giving Debezium's changes versions that rise, although the connector may repeat itself."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter

from pydantic_core import from_json, to_json

from orderloom.calls.guard import Guard
from orderloom.db.pool import Connection, Database
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Offsets
from orderloom.events.log.stream import EPOCH, Message
from orderloom.events.producers.herald import Herald
from orderloom.events.producers.inputs.debezium import rows
from orderloom.events.producers.inputs.debezium.changes import (
    Change,
    Row,
    read_change,
    read_key,
    sent_at,
)
from orderloom.events.producers.inputs.debezium.progress import TableState, TopicState
from orderloom.events.producers.inputs.debezium.rows import Published
from orderloom.events.producers.inputs.debezium.states import NeedsEarlierValues, States, left_out
from orderloom.events.producers.inputs.debezium.values import is_placeholder
from orderloom.events.producers.inputs.definition import DebeziumTable
from orderloom.events.producers.inputs.topics import place_of
from orderloom.events.producers.inputs.translation import Alive, Refused, Translation, Translator
from orderloom.events.sources.epochs import Beginning, epoch_at

Fetch = Callable[[str], Awaitable[Message | None]]
"""Gets the message at a place, if the broker still has it."""

_MILLISECOND = timedelta(milliseconds=1)


@dataclass(slots=True)
class _Update:
    """What one change does to one entity."""

    message: Message
    change: Change
    key: str
    after: Row | None
    """None deletes the entity."""
    version: int = 0
    known: Row = field(default_factory=dict)
    """For the columns that the message left out: their values, or stand-ins."""
    carried: str | None = None


class DebeziumTranslator(Translator):
    def __init__(
        self, table: DebeziumTable, db: Database, herald: Herald, guard: Guard, fetch: Fetch | None
    ) -> None:
        self._table = table
        self._name = table.source.name
        self._states = States(table)
        self._db = db
        self._herald = herald
        self._types = sorted(table.source.families)
        self._guard = guard
        self._fetch = fetch
        self._state = TopicState()
        self._lag = 0
        self._last_heartbeat = EPOCH, EPOCH
        self._last_positions: dict[int, int] = {}
        self._last_deleted: tuple[int, Published] | None = None

    def begin(self, offsets: Offsets) -> None:
        self._last_positions = {partition: offset - 1 for partition, offset in offsets.items()}

    async def translate(
        self, messages: Sequence[Message], alive: Alive | None = None, *, again: bool = False
    ) -> Translation:
        state = self._state = await rows.read_state(self._db, self._name)
        had_work, translation, updates = state.has_work, Translation(), []
        for message in messages:
            try:
                updates += self._updates_of(message, translation)
            except Refused as refusal:
                translation.add(message, refusal)
        published = await rows.read(self._db, self._name, {update.key for update in updates})
        updates = [update for update in updates if self._admit(update, published, again)]
        place = attrgetter("message.topic", "message.partition", "message.position", "key")
        run = partial(self._guard.map, alive=alive, work=f"input {self._name}", subject=place)
        outcomes = await run(self._event_of, updates)
        for update, outcome in zip(updates, outcomes, strict=True):
            if isinstance(outcome, NeedsEarlierValues) and await self._fetch_earlier(update, alive):
                [outcome] = await run(self._event_of, [update])
            translation.add(update.message, outcome)
        changed = {update.key: published[update.key] for update in updates}
        translation.write = partial(self._write, changed, None if again else state)
        translation.leaves_work = state.has_work and not had_work
        return translation

    async def at_the_end(self) -> Translation | None:
        state = await rows.read_state(self._db, self._name)
        if not state.has_work:
            return None
        label, now = await self._herald.label(), await self._herald.new_epoch()
        markers = state.take_due(self._name, label, self._types, now)
        return Translation(markers=markers, write=partial(self._write, {}, state))

    def vouched_by(self, heartbeat: Message) -> datetime:
        """A connector that is catching up sends heartbeats too, so its lag is taken off."""
        if heartbeat.time != self._last_heartbeat[0]:
            arrived = (heartbeat.time - EPOCH) // _MILLISECOND
            vouched = min(sent_at(heartbeat) or arrived, arrived) - max(self._lag, 0)
            self._last_heartbeat = heartbeat.time, EPOCH + max(vouched, 0) * _MILLISECOND
            self._lag = 0
        return self._last_heartbeat[1]

    async def _write(
        self, changed: dict[str, Published], state: TopicState | None, connection: Connection
    ) -> None:
        await rows.write(connection, self._name, changed)
        if state:
            await rows.write_state(connection, self._name, state)

    def _updates_of(self, message: Message, translation: Translation) -> list[_Update]:
        previous = self._last_positions.get(message.partition)
        self._last_positions[message.partition] = message.position
        change = read_change(message)
        if change is None:
            # A tombstone follows its deletion, unless compaction has left a hole there.
            stands_alone = message.key and not message.value and previous != message.position - 1
            return self._updates_of_tombstone(message) if stands_alone else []
        self._lag = change.lag
        whole = not self._table.partial_snapshots
        if epoch := self._state.note(change, message.topic, message.partition, whole=whole):
            translation.markers.append(Beginning(types=self._types, epoch=epoch))
        if change.op == "t" or self._state.tables[change.table].is_superseded(
            change, message.partition
        ):
            return []
        key_of, updates = self._states.key_of, []
        key = key_of((change.before if change.op == "d" else change.after) or {}, change.converters)
        if key is None:
            raise Refused(
                f"The message has no value for the key {self._table.key}. If that is not the "
                "table's primary key, give the table REPLICA IDENTITY FULL."
            )
        if change.op == "u" and change.before:
            old = key_of(change.before, change.converters)
            if old not in (None, key):
                updates.append(_Update(message, change, old or "", None))
        return [*updates, _Update(message, change, key, None if change.op == "d" else change.after)]

    def _updates_of_tombstone(self, message: Message) -> list[_Update]:
        with suppress(Exception):
            if key := self._states.key_of(*read_key(message)):
                time = (message.time - EPOCH) // _MILLISECOND
                change = Change("tombstone", None, None, None, 0, time, 0, ends_snapshot=False)
                return [_Update(message, change, key, None)]
        return []

    def _admit(self, update: _Update, published: dict[str, Published], again: bool) -> bool:
        """Whether it is news. If so, it gets its version and becomes what is published."""
        change, place = update.change, place_of(update.message)
        row = published.get(update.key) or Published()
        if again and row.place == place:
            update.version, update.carried = row.version, row.carried
            self._stand_in(update)
            return True
        if not _is_news(change, row, again):
            return False
        # A transaction that began before a snapshot and ended after it has the lower rank.
        floor = change.rank if change.op == "r" else max(change.rank, self._state.snapshot + 1)
        update.version = max(floor, row.version + 1)
        if update.after is None:
            self._last_deleted = change.lsn, row
        elif missing := self._stand_in(update):
            update.carried = to_json(self._places_of(missing, change, row)).decode()
        rank = change.rank if change.op in ("c", "u", "d") else row.rank
        if change.op == "tombstone":
            # It has no place of its own, and may be a repeat. The last change then follows again.
            rank -= 1
        published[update.key] = Published(
            update.version,
            rank,
            row.time if change.op == "tombstone" else max(change.time, row.time),
            update.after is None,
            place,
            update.carried,
        )
        return True

    def _places_of(
        self, columns: list[str], change: Change, earlier: Published
    ) -> dict[str, str | None]:
        """For each column that a change left out, the place of a message that has its value."""
        if change.op == "c" and self._last_deleted and self._last_deleted[0] == change.lsn:
            # A changed key is a deletion and an insert at one place in the write-ahead log.
            earlier = self._last_deleted[1]
        if earlier.deleted or earlier.after_gap:
            return dict.fromkeys(columns)
        places = from_json(earlier.carried or "{}")
        return {name: places.get(name, earlier.place) for name in columns}

    def _stand_in(self, update: _Update) -> list[str]:
        """Returns the columns whose values only an earlier message has."""
        change, missing = update.change, []
        if not update.after or change.op == "r":
            return []
        for name in [name for name, value in update.after.items() if is_placeholder(value)]:
            old = (change.before or {}).get(name)
            # An old row of key columns alone has null or a blank in the others.
            if not old or is_placeholder(old):
                missing.append(name)
                update.known[name] = left_out(name)
            else:
                update.known[name] = self._states.value_of(name, old, change.converters)
        return missing

    async def _fetch_earlier(self, update: _Update, alive: Alive | None) -> bool:
        """From the broker, so that large values, which may be personal, are not kept here."""
        found = False
        for name, place in from_json(update.carried or "{}").items():
            update.known[name] = left_out(name)
            if place and self._fetch and (message := await self._fetch(place)):
                earlier = read_change(message)
                if earlier and earlier.after and name in earlier.after:
                    value = earlier.after[name]
                    if is_placeholder(value):
                        value = (earlier.before or {}).get(name)
                    update.known[name] = self._states.value_of(name, value, earlier.converters)
                    found = True
        if alive:
            await alive()
        return found

    def _event_of(self, update: _Update) -> list[Event] | Refused:
        event = self._event(update)
        if update.after is not None:
            try:
                event.data = self._states.data_of(
                    event, update.after, update.change.converters, update.known
                )
            except Refused as refusal:
                return refusal
        return [event]

    def _event(self, update: _Update) -> Event:
        change, key, version = update.change, update.key, update.version
        table = self._state.tables.get(change.table) or TableState(routed=False)
        time = EPOCH + table.time_of(change, update.message.partition) * _MILLISECOND
        producer = f"{self._name}#{change.table}" if table.routed else self._name
        event_type, event_id = self._table.source.types[0], f"{version}-{key[:400]}"
        epoch = epoch_at(time) if change.op == "r" else None
        return Event(event_type, key, version, None, time, producer, event_id, epoch)


def _is_news(change: Change, row: Published, again: bool) -> bool:
    if change.op == "tombstone":
        return not row.deleted
    # A later commit is news whatever its rank, as when the database has moved to a new cluster.
    last_rank = row.version if again or change.op == "r" else row.rank
    return change.time > row.time or change.rank + change.shares_rank > last_rank
