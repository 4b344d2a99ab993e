"""From a batch of events to the parts that may be newer than the stored ones. No I/O."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel

from orderloom.calls.guard import Guard, Overrun
from orderloom.errors import Invalid
from orderloom.events.envelope import Event, Unreadable
from orderloom.events.log.protocol import Record
from orderloom.events.sources.epochs import time_of
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import part_key
from orderloom.events.sources.wholeness import SourceState
from orderloom.events.subscriptions.leases import Counts
from orderloom.events.subscriptions.letters import Letter
from orderloom.views.definition.parameters import Parameter
from orderloom.views.definition.view import View
from orderloom.views.generations.parts import Head, Lineage, Part, PartId, make_part
from orderloom.views.projection.failures import ATTEMPTS
from orderloom.views.projection.precedence import NO_VERSION, Precedence

_Alive = Callable[[], Awaitable[object]] | None


class _Arrival(Struct):
    parameter: Parameter
    version: int
    event: Event
    opened: int
    """The epoch whose beginning it follows on the log."""
    state: BaseModel | None
    made: Part | Letter | None = None
    """None unless it has been tried, which only an entity's highest versions are."""


class Suspect(NamedTuple):
    source: str
    key: str
    repair: bool
    """Whether the view may have misjudged an event that came around a backfill."""
    restored_by: datetime | None
    """The time of an event that a producer would send only if it had gone back."""


@dataclass
class Arrivals:
    view: View
    sources: Sources
    counts: Counts = field(default_factory=Counts)
    letters: list[Letter] = field(default_factory=list)
    by_part: dict[PartId, list[_Arrival]] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    regressions: Counter[str] = field(default_factory=Counter)
    relabelled: list[tuple[int, str, int | None, str | None]] = field(default_factory=list)
    """Parts that keep their state, and get another epoch or producer."""
    _weighed: dict[PartId, Precedence] = field(default_factory=dict)
    _undecoded: list[tuple[Parameter, Event, int]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self._undecoded or self.by_part or self.letters)

    def take_records(
        self, records: Iterable[Record], states: Mapping[str, SourceState] | None = None
    ) -> None:
        """`states` say, by source, which epochs have begun before these records."""
        takers_of: dict[tuple[str, str, int], list[tuple[Parameter, int]] | None] = {}
        for partition, position, event in records:
            if isinstance(event, Unreadable):
                # Its body is not kept: nobody could say whose values it holds.
                cause = f"Position {position} of partition {partition}: {event.cause}"
                self.letters.append(Letter(cause))
                continue
            origin = event.type, event.source, partition
            if origin not in takers_of:
                takers_of[origin] = self._find_takers(*origin, states)
            if (takers := takers_of[origin]) is None:
                self.counts.skipped += 1
            for parameter, opened in takers or ():
                self._undecoded.append((parameter, event, opened))

    def take(self, source_name: str, event: Event) -> None:
        for parameter in self.view.takers:
            if parameter.source.name == source_name:
                self._undecoded.append((parameter, event, 0))

    async def decode(self, guard: Guard, alive: _Alive = None) -> None:
        """Of what has been taken. It runs the sources' upcasters, validators and serializers."""
        if self._undecoded:
            await self._decode_states(guard, alive)
            await self._make_parts(guard, alive)

    async def weigh(self, heads: dict[PartId, Head], guard: Guard, alive: _Alive) -> None:
        """Drop those that do not count, and mark the `heads` that a new epoch overrules."""
        can_ask = {name: self.sources.has_export(name) for name in self.view.sources}
        has_dropped = False
        for part_id, arrivals in self.by_part.items():
            name, head = arrivals[0].parameter.source.name, heads.get(part_id)
            entity = self._weighed[part_id] = Precedence.of(head, can_ask[name])
            counting: list[_Arrival] = []
            for each in arrivals:
                restarts = entity.restarts
                if entity.weigh(each.event, each.version, each.opened):
                    if entity.restarts > restarts:
                        counting.clear()
                    counting.append(each)
            if len(counting) < len(arrivals):
                arrivals[:], has_dropped = counting, True
            self.counts.gaps += entity.gaps
            if entity.regressions:
                self.regressions[name] += entity.regressions
            if entity.can_ask and (entity.in_doubt or entity.restored_by):
                self.suspects.append(Suspect(name, part_id[1], entity.in_doubt, entity.restored_by))
            if head and entity.restarts:
                heads[part_id] = replace(head, version=NO_VERSION, rank=-1)
            elif head and head.producer != entity.producer and entity.version == head.version:
                self.relabelled.append((*part_id, None, entity.producer))
        if has_dropped:
            await self._make_parts(guard, alive)

    def note_conflict(self, part: Part) -> None:
        """It has the version of another state of its entity, as after a restore."""
        self.counts.conflicts += 1
        name = self.by_part[part.parameter, part.key][0].parameter.source.name
        if part.event and part.event.epoch is None and self.sources.has_export(name):
            self.suspects.append(Suspect(name, part.key, False, part.event.time or time_of(0)))

    def candidates(self, heads: Mapping[PartId, Head]) -> Iterator[Part]:
        """Per entity, what came of its highest version, unless a higher one is stored."""
        for part_id, arrivals in self.by_part.items():
            head, entity = heads.get(part_id), self._weighed.get(part_id)
            for each in arrivals:
                if each.made is None or (head and each.version < head.version):
                    continue
                if isinstance(each.made, Letter):
                    self.letters.append(each.made)
                    continue
                if entity:
                    time = each.event.time
                    each.made.lineage = Lineage(entity.epoch, entity.voided, time, entity.producer)
                yield each.made

    async def _decode_states(self, guard: Guard, alive: _Alive) -> None:
        taken, self._undecoded, counts = self._undecoded, [], self.counts
        states = await guard.map(
            _decode, taken, alive, work="reading", subject=lambda it: (it[0].source.name, it[1])
        )
        for (parameter, event, opened), state in zip(taken, states, strict=True):
            source = parameter.source
            if isinstance(state, Exception):
                self._spare(parameter, event)
                self.letters.append(_unread(source.name, event, state))
            else:
                version = (event.version or 0) if source.versioned else 0
                part_id = parameter.number, part_key(source, event)
                arrival = _Arrival(parameter, version, event, opened, state)
                self.by_part.setdefault(part_id, []).append(arrival)
                counts.applied += 1
                counts.oldest_event = counts.oldest_event or event.time

    async def _make_parts(self, guard: Guard, alive: _Alive) -> None:
        """Of each entity's highest version. If that cannot be kept, the next highest is tried."""
        while due := [each for its in self.by_part.values() for each in _highest_untried(its)]:
            errors = await guard.map(
                _make,
                due,
                alive,
                work=f"storing for {self.view.name}",
                subject=lambda each: each.event,
            )
            if not any(errors):
                return
            for arrival, error in zip(due, errors, strict=True):
                if error:
                    name = arrival.parameter.source.name
                    cause = str(error)
                    if isinstance(error, Overrun):
                        cause = f"A serializer or a validator of {name} {error}"
                    arrival.made = Letter(cause, arrival.event, name, attempts=ATTEMPTS)
                    self._spare(arrival.parameter, arrival.event)

    def _find_takers(
        self,
        event_type: str,
        producer: str,
        partition: int,
        states: Mapping[str, SourceState] | None,
    ) -> list[tuple[Parameter, int]] | None:
        """Each with the epoch that it has open. None if no source of the app knows the type."""
        if not any(source.claims(event_type) for source in self.sources):
            return None
        return [
            (each, states[each.source.name].epoch_for(producer, partition) if states else 0)
            for each in self.view.takers
            if each.source.claims(event_type)
        ]

    def _spare(self, parameter: Parameter, event: Event) -> None:
        """A backfill has mentioned the entity, even if its state cannot be read."""
        if event.epoch is not None:
            key = part_key(parameter.source, event)
            self.relabelled.append((parameter.number, key, event.epoch, None))


def _unread(source: str, event: Event, error: Exception) -> Letter:
    if isinstance(error, Overrun):
        return Letter(f"An upcaster or a validator of {source} {error}", event, source)
    return Letter(str(error), event, source, attempts=ATTEMPTS)


def _highest_untried(arrivals: list[_Arrival]) -> list[_Arrival]:
    """Empty once the highest version that has not failed is a part."""
    if len(arrivals) == 1:
        return [] if arrivals[0].made else arrivals
    versions = [each.version for each in arrivals if type(each.made) is not Letter]
    highest = max(versions) if versions else None
    return [each for each in arrivals if each.version == highest and each.made is None]


def _make(arrival: _Arrival) -> Invalid | None:
    try:
        arrival.made = make_part(arrival.parameter, arrival.event, arrival.state)
    except Invalid as error:
        return error
    # The part has a state of its own, and keeping both would double a batch's memory.
    arrival.state = None
    return None


def _decode(taken: tuple[Parameter, Event, int]) -> BaseModel | Invalid | None:
    parameter, event, _ = taken
    for _ in range(ATTEMPTS):
        try:
            return parameter.source.decode(event)
        except Invalid as error:
            last = error
    return last
