"""Erasing from events as they were published: in an outbox, a log or a dead letter."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic_core import to_json

from orderloom.db.pool import Connection, Database
from orderloom.errors import Invalid
from orderloom.events.envelope import MAX_KEY_LENGTH, Event
from orderloom.events.exact import load_object, load_value
from orderloom.events.sources import Source
from orderloom.views.blanking import Erased, Privacy
from orderloom.views.catalog import Views
from orderloom.views.search import leaves
from orderloom.views.shape import family_of

K = TypeVar("K")

ERASED_DATA = '"erased"'
"""Takes the place of data whose personal fields cannot be told. No source accepts it."""


@dataclass(frozen=True)
class _Reading:
    """An event's data as one source understands it."""

    source: Source
    privacy: Privacy
    data: dict[str, Any] | None
    """None if the source cannot make it out."""
    persons: set[str]
    orders: set[str]


class EventScrubber:
    def __init__(self, views: Views) -> None:
        sources = [views.sources.named(name) for name in {each.name for each in views.sources}]
        rules = [(source, views.privacy(source.name)) for source in sources]
        self._rules = [(source, privacy) for source, privacy in rules if privacy.fields]

    @property
    def families(self) -> set[str]:
        """The types of every source that has a personal field, without their versions."""
        return {family for source, _ in self._rules for family in _families(source)}

    @property
    def upcast_types(self) -> set[str]:
        """Of those, the ones whose data may spell a person's id in any way."""
        return {name for source, _ in self._rules for name in source.upcasters}

    async def scrub(self, db: Connection | Database, events: Mapping[K, Event]) -> dict[K, Event]:
        """Of these, the ones that hold an erased person's values, now without them."""
        changed: dict[K, Event] = {}
        for source, privacy in self._rules:
            families = _families(source)
            readings = {
                place: _read(source, privacy, changed.get(place, event))
                for place, event in events.items()
                if event.data not in (None, ERASED_DATA) and family_of(event.type) in families
            }
            subjects = {who for each in readings.values() for who in each.persons | each.orders}
            if subjects and (erased := await Erased.among(db, subjects)):
                for place, reading in readings.items():
                    if event := _blanked(reading, changed.get(place, events[place]), erased):
                        changed[place] = event
        return changed


def _families(source: Source) -> set[str]:
    """Not what it claims: a version that it ignores holds the same people."""
    return set(map(family_of, (*source.types, *source.upcasters)))


def _read(source: Source, privacy: Privacy, event: Event) -> _Reading:
    text, raw = (event.data or "").encode(), None
    with suppress(Invalid):
        raw = load_value(text)
    data = raw if isinstance(raw, dict) and source.reads(event.type) else None
    if data is not None and (upcaster := source.upcasters.get(event.type)):
        data = _upcast(upcaster, load_value(text))
    known = raw if data is None else data
    persons = privacy.persons(known, event.key)
    if data is None and not persons:
        # In a shape that nobody knows, any value may be the one that names the person.
        persons = {value for value in leaves(raw) if len(value) <= MAX_KEY_LENGTH}
    return _Reading(source, privacy, data, persons, privacy.orders(known, event.key))


def _upcast(upcaster: Callable[[dict[str, Any]], Any], data: dict[str, Any]) -> Any:
    try:
        return load_object(to_json(upcaster(data)))
    except Exception:
        return None


def _blanked(reading: _Reading, event: Event, erased: Erased) -> Event | None:
    if reading.data is None:
        of_an_order = reading.orders & erased.orders or reading.orders & erased.their_orders
        theirs = of_an_order or reading.persons & erased.persons
        return replace(event, data=ERASED_DATA) if theirs else None
    if not reading.privacy.blank(reading.data, event.key, erased):
        return None
    if event.type not in reading.source.upcasters:
        return replace(event, data=to_json(reading.data).decode())
    # Only the upcaster knows where the old shape has them, so the event takes the new shape. An
    # upcaster may pass the old fields on beside the new, so only declared ones are kept.
    return replace(event, type=reading.source.types[0], data=reading.source.encode(reading.data))
