"""Erasing from events as they were published: in an outbox, a log or a dead letter."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic_core import to_json

from orderloom.db.pool import Connection, Database
from orderloom.events.envelope import Event
from orderloom.events.exact import load_value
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
    subjects: set[str]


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
            subjects = {who for reading in readings.values() for who in reading.subjects}
            if subjects and (erased := await Erased.among(db, subjects)):
                for place, reading in readings.items():
                    if event := _blanked(reading, changed.get(place, events[place]), erased):
                        changed[place] = event
        return changed


def _families(source: Source) -> set[str]:
    """Not what it claims: a version that it ignores holds the same people."""
    return set(map(family_of, (*source.types, *source.upcasters)))


def _read(source: Source, privacy: Privacy, event: Event) -> _Reading:
    raw = data = None
    with suppress(Exception):
        text = (event.data or "").encode()
        raw = load_value(text)
        if upcaster := source.upcasters.get(event.type):
            data = load_value(to_json(upcaster.convert(load_value(text))))
        elif source.reads(event.type):
            data = raw
    if isinstance(data, dict):
        return _Reading(source, privacy, data, privacy.subjects(data, event.key))
    # Any of its values may be the one that names a person.
    values = {value for value in leaves(raw) if len(value) <= 512}
    return _Reading(source, privacy, None, values | {event.key or ""})


def _blanked(reading: _Reading, event: Event, erased: Erased) -> Event | None:
    if reading.data is None:
        by_order = reading.privacy.keyed_by_order or reading.privacy.order_fields
        orders = erased.orders | erased.their_orders if by_order else frozenset()
        theirs = reading.subjects & erased.persons or reading.subjects & orders
        return replace(event, data=ERASED_DATA) if theirs else None
    if not reading.privacy.blank(reading.data, event.key, erased):
        return None
    if event.type not in reading.source.upcasters:
        return replace(event, data=to_json(reading.data).decode())
    # Only the upcaster knows where the old shape has them, so the event takes the new shape. An
    # upcaster may pass the old fields on beside the new, so only declared ones are kept.
    return replace(event, type=reading.source.types[0], data=reading.source.encode(reading.data))
