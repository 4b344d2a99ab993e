"""Blanking events as they were published: in an outbox, a log or a dead letter."""

from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from orderloom.calls.guard import Guard, Overrun
from orderloom.codec.exact import load_object, load_value
from orderloom.codec.leaves import leaves
from orderloom.db.pool import Connection, Database
from orderloom.errors import Invalid
from orderloom.events.envelope import MAX_KEY_LENGTH, Event
from orderloom.events.sources.history import HistoryMember
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import Source, family_of
from orderloom.privacy.erased import Erased, Privacy, with_plain
from orderloom.privacy.personal import EVERYONE, PersonalField

K = TypeVar("K")

_PATIENCE = 3.0
"""The most seconds that an upcaster or a validator gets for one event."""

FieldsByType = Mapping[str, Mapping[str, bool]]
"""By event type: the top-level fields that an app reads, and whether each is personal."""

ERASED_DATA = '"erased"'
"""Replaces an event's data if we cannot tell which fields are personal. No source accepts it."""


@dataclass(frozen=True)
class _Reading:
    """An event's data as one source understands it."""

    source: Source
    privacy: Privacy
    data: dict[str, Any] | None
    """None if the source cannot make it out."""
    persons: set[str]
    orders: set[str]
    respelt: list[tuple[str, str]]
    """Pairs of an id as a validator has rewritten it, and an id in the data that it may be."""


def guard_within(idle_timeout: float) -> Guard:
    """It stops an upcaster that loops before the server ends the transaction around it."""
    return Guard(min(_PATIENCE, idle_timeout / 2))


class EventBlanker:
    def __init__(
        self, sources: Sources, privacy_of: Callable[[str], Privacy], guard: Guard
    ) -> None:
        """`privacy_of` takes a source's name. `guard` runs the upcasters and validators."""
        self._guard = guard
        names = sorted({each.name for each in sources})
        rules = [(sources.named(name), privacy_of(name)) for name in names]
        # A field of one name may be personal in one event of a history and not in another.
        rules = [rule for rule in rules if not isinstance(rule[0], HistoryMember)] + [
            (each, replace(privacy_of(each.name), fields=each.personal))
            for each in sources
            if isinstance(each, HistoryMember)
        ]
        self._sources = sources
        self._rules = [(source, privacy) for source, privacy in rules if privacy.fields]

    @property
    def families(self) -> set[str]:
        """The types of every source that has a personal field, without their versions."""
        return {family for source, _ in self._rules for family in source.families}

    @property
    def upcast_types(self) -> set[str]:
        """Of those, the ones whose data may spell a person's id in any way."""
        return {name for source, _ in self._rules for name in source.upcasters}

    @property
    def declared(self) -> FieldsByType:
        found: dict[str, dict[str, bool]] = {}
        for source in self._sources:
            for event_type, name in product(source.types, _spellings(source.model)):
                fields = found.setdefault(event_type, {})
                fields[name] = fields.get(name, False) or name in _marked(source.personal)
        return found

    async def blank(
        self,
        db: Connection | Database,
        events: Mapping[K, Event],
        thorough_for: Container[str] = EVERYONE,
        read_elsewhere: FieldsByType | None = None,
    ) -> dict[K, Event]:
        """Of these, the ones that hold an erased person's values, now without them.

        The events of the persons and orders in `thorough_for` also lose what this app cannot make
        out or does not declare, unless another app reads it. The others lose only marked fields.
        """
        changed: dict[K, Event] = {}
        alive = partial(db.execute, "SELECT")
        for source, privacy in self._rules:
            current = {place: changed.get(place, event) for place, event in events.items()}
            holding = {p: e for p, e in current.items() if e.data not in (None, ERASED_DATA)}
            readings = await self._read_all(source, privacy, holding, alive)
            subjects = {who for each in readings.values() for who in each.persons | each.orders}
            if subjects and (erased := await Erased.among(db, subjects)):
                for place, reading in readings.items():
                    known = _with_spellings(erased, reading)
                    before = changed.get(place, events[place])
                    whose = with_plain(reading.persons | reading.orders)
                    if any(each in thorough_for for each in whose):
                        spared = (read_elsewhere or {}).get(before.type, {})
                        event = _blanked(reading, before, known, spared) or before
                        trim = partial(self._without_strays, reading, erased=known, spared=spared)
                        [trimmed] = await self._guard.map(
                            trim, [event], alive, work="erasing", subject=repr
                        )
                        event = event if isinstance(trimmed, Overrun) else trimmed
                    elif reading.data is not None and before.type not in source.upcasters:
                        event = _blanked(reading, before, known, {}) or before
                    else:
                        continue
                    if event is not before:
                        changed[place] = event
        return changed

    async def subjects(self, events: Iterable[Event]) -> tuple[set[str], set[str]]:
        """The persons and the orders that they name."""
        numbered, persons, orders = dict(enumerate(events)), set[str](), set[str]()
        for source, privacy in self._rules:
            for reading in (await self._read_all(source, privacy, numbered)).values():
                persons.update(who for who in reading.persons if "\0" not in who)
                orders.update(who for who in reading.orders if "\0" not in who)
        return persons, orders

    async def _read_all(
        self,
        source: Source,
        privacy: Privacy,
        events: Mapping[K, Event],
        alive: Callable[[], Awaitable[object]] | None = None,
    ) -> dict[K, _Reading]:
        """Read the source's events. If its code never ends on one, that one is unreadable."""
        # Not only the types that it claims: a version that it ignores holds the same people.
        families = source.families
        own = {place: each for place, each in events.items() if family_of(each.type) in families}
        read = await self._guard.map(
            partial(_read, source, privacy),
            list(own.values()),
            alive,
            work=f"erasing {source.name}",
            subject=repr,
        )
        return {
            place: _read(source, privacy, event, readable=False) if isinstance(it, Overrun) else it
            for (place, event), it in zip(own.items(), read, strict=True)
        }

    def _without_strays(
        self, reading: _Reading, event: Event, erased: Erased, spared: Mapping[str, bool]
    ) -> Event:
        """Remove the fields that no source declares, or that have the wrong shape.

        Nothing says whether such a field is personal. It is removed from the person's own entity,
        and from any event of theirs that cannot be read.
        """
        source, fields = reading.source, reading.privacy.fields
        if reading.data is None or event.type in source.upcasters or not _theirs(reading, erased):
            return event
        is_the_person = event.key in erased.persons and not all(each.person for each in fields)
        if not is_the_person and _state(source, event) is not None:
            return event
        readers = [each for each in self._sources if each.claims(event.type)]
        declared = {name for each in readers for name in _spellings(each.model)}
        nesting = {name for each in fields if len(each.path) > 1 for name in each.spellings[0]}
        data = load_object((event.data or "").encode())
        kept = {name: None if spared[name] else data[name] for name in data if name in spared} | {
            name: None if name in nesting and not isinstance(value, (dict, list)) else value
            for name, value in data.items()
            if name in declared
        }
        trimmed = replace(event, data=to_json(kept).decode())
        # A validator or an upcaster may read a field that its model does not declare.
        needed = any(_state(each, event) not in (None, _state(each, trimmed)) for each in readers)
        return event if kept == data or needed else trimmed


def _spellings(model: type[BaseModel]) -> set[str]:
    aliases = [field.validation_alias for field in model.model_fields.values()]
    return {*model.model_fields, *(alias for alias in aliases if isinstance(alias, str))}


def _marked(fields: Iterable[PersonalField]) -> set[str]:
    """The top-level fields that are personal as a whole."""
    return {name for each in fields if len(each.path) == 1 for name in each.spellings[0]}


def _state(source: Source, event: Event) -> dict[str, Any] | None:
    """Its data as the model leaves it, whatever its envelope lacks. None if it cannot be read."""
    with suppress(Invalid, PydanticSerializationError):
        state = source.decode(replace(event, version=0, time=datetime.fromtimestamp(0, UTC)))
        return state.model_dump(mode="json", warnings=False) if state else None
    return None


def _theirs(reading: _Reading, erased: Erased) -> bool:
    of_an_order = reading.orders & erased.orders or reading.orders & erased.their_orders
    return bool(of_an_order or reading.persons & erased.persons)


def _read(source: Source, privacy: Privacy, event: Event, *, readable: bool = True) -> _Reading:
    text, raw = (event.data or "").encode(), None
    with suppress(Invalid):
        raw = load_value(text)
    data = raw if readable and isinstance(raw, dict) and source.reads(event.type) else None
    if data is not None and (upcaster := source.upcasters.get(event.type)):
        data = _upcast(upcaster, load_value(text))
    known = raw if data is None else data
    persons = privacy.persons(known, event.key)
    if data is None and not persons:
        # In a shape that nobody knows, any value may be the one that names the person.
        persons = {value for value in leaves(raw) if len(value) <= MAX_KEY_LENGTH}
    respelt = []
    if data and any(each.person for each in privacy.fields) and (state := _state(source, event)):
        valid = privacy.persons(state, event.key)
        respelt = list(product(valid - persons, persons - valid))
        persons |= valid
    orders = privacy.orders(known, event.key)
    return _Reading(source, privacy, data, persons, orders, respelt)


def _with_spellings(erased: Erased, reading: _Reading) -> Erased:
    more = {raw for valid, raw in reading.respelt if valid in erased.persons}
    return replace(erased, persons=erased.persons | more) if more else erased


def _upcast(upcaster: Callable[[dict[str, Any]], Any], data: dict[str, Any]) -> Any:
    try:
        return load_object(to_json(upcaster(data)))
    except Exception:
        return None


def _only_spared(reading: _Reading, event: Event, spared: Mapping[str, bool]) -> Event | None:
    """Of an event that this app cannot make out, only what another app reads is kept."""
    data = None
    with suppress(Invalid):
        data = load_value((event.data or "").encode())
    if not spared or not isinstance(data, dict):
        return replace(event, data=ERASED_DATA)
    personal = {*filter(spared.get, spared), *_marked(reading.privacy.fields)}
    kept = {name: None if name in personal else data[name] for name in data if name in spared}
    return None if kept == data else replace(event, data=to_json(kept).decode())


def _blanked(
    reading: _Reading, event: Event, erased: Erased, spared: Mapping[str, bool]
) -> Event | None:
    if reading.data is None:
        return _only_spared(reading, event, spared) if _theirs(reading, erased) else None
    if not reading.privacy.blank(reading.data, event.key, erased):
        return None
    if event.type not in reading.source.upcasters:
        return replace(event, data=to_json(reading.data).decode())
    # Only the upcaster knows where the old version keeps its personal fields, so the event is
    # rewritten in the new version. An upcaster may pass the old fields on beside the new ones, so
    # only declared fields are kept.
    return replace(event, type=reading.source.types[0], data=reading.source.encode(reading.data))
