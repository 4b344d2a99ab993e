"""Following the markers on the log for one generation: its epochs, clearings and wholeness."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from orderloom.db.sql import Statements
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Batch, Log, Offsets
from orderloom.events.sources.epochs import BACKFILLER, MARKERS, Clearing, marker_in, time_of
from orderloom.events.sources.source import Source
from orderloom.events.sources.wholeness import SourceState
from orderloom.events.subscriptions.leases import Term
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.parts import Head, Lineage, Part
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.precedence import NO_VERSION
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers

_SCANNED_AT_ONCE, _DELETED_AT_ONCE = 50_000, 2000

_sql = Statements(__file__)


@dataclass
class Intake:
    """A batch, cut wherever a clearing takes effect."""

    arrivals: Arrivals
    """Those after the last clearing."""
    earlier: list[tuple[Arrivals, Source, Clearing]] = field(default_factory=list)
    """Each clearing, with the arrivals that stand before it."""
    states: dict[Source, SourceState] = field(default_factory=dict)
    """Those that the batch has changed, to be saved with its offsets."""


class Markers:
    def __init__(
        self, writers: Writers, holdings: Holdings, generation: Generation, view: View
    ) -> None:
        self._writers = writers
        self._holdings = holdings
        self._generation = generation
        self._view = view
        self._states: dict[str, SourceState] = {}
        self._offsets: dict[int, int] = {}

    async def take_up(self, term: Term, log: Log) -> None:
        """A new generation starts with the oldest event that the log still has."""
        self._states = await self._holdings.states(self._generation)
        bounds = await log.bounds()
        for name, source in self._view.sources.items():
            if name not in self._states:
                is_new = not term.caught_up
                first = await self._holdings.first_state(source, bounds) if is_new else None
                self._states[name] = first or SourceState()
        # All of them, since the code may now declare one as partial.
        states = {source: self._states[name] for name, source in self._view.sources.items()}
        async with self._writers.open(self._generation) as writer:
            await term.renew(writer.connection)
            await self._holdings.save(writer.connection, self._generation, states)
        if term.log is None:
            await term.adopt(bounds.identity, bounds.start)
        self._offsets = dict(term.offsets)

    async def take(self, batch: Batch, term: Term) -> Intake:
        """It writes nothing, so it can run while the batch before is being stored."""
        intake = Intake(Arrivals(self._view, self._writers.views.sources))
        records, start = batch.records, 0
        for place, (partition, _, event) in enumerate(records):
            if not (isinstance(event, Event) and event.type in MARKERS):
                continue
            intake.arrivals.take_records(records[start:place], self._states)
            self._offsets |= {part: at + 1 for part, at, _ in records[start : place + 1]}
            start = place + 1
            if marker := marker_in(event):
                for name, source in self._view.sources.items():
                    if not source.families.isdisjoint(marker.types):
                        self._states[name].read(marker, partition)
                        intake.states[source] = self._states[name]
                self._advance(intake, self._offsets)
        intake.arrivals.take_records(records[start:], self._states)
        self._offsets = dict(batch.offsets)
        self._advance(intake, batch.offsets)
        intake.states = {source: its.model_copy(deep=True) for source, its in intake.states.items()}
        for arrivals in (*(each for each, _, _ in intake.earlier), intake.arrivals):
            await arrivals.decode(self._writers.guard, term.renew)
        return intake

    async def clear(self, intake: Intake, term: Term) -> None:
        """In transactions of its own. The offsets move only afterwards, so a crash repeats it."""
        for arrivals, source, clearing in intake.earlier:
            async with self._writers.open(self._generation) as writer:
                await term.renew(writer.connection)
                await writer.apply(arrivals)
            for parameter in self._view.takers:
                if parameter.source.name == source.name:
                    await self._clear(parameter.number, clearing, term)

    async def save(self, writer: Writer, intake: Intake) -> None:
        await self._holdings.save(writer.connection, self._generation, intake.states)

    def _advance(self, intake: Intake, offsets: Offsets) -> None:
        for name, state in self._states.items():
            if state.clearings or state.endings:
                source = self._view.sources[name]
                intake.states[source] = state
                for clearing in state.advance(offsets):
                    before = intake.arrivals
                    intake.earlier.append((before, source, clearing))
                    intake.arrivals = Arrivals(self._view, before.sources, before.counts)

    async def _clear(self, number: int, clearing: Clearing, term: Term) -> None:
        unknown_too = clearing.keys is None and await self._is_sole_producer(number, clearing)
        before = clearing.before_time, clearing.before_version, clearing.epoch
        after: str | None = ""
        while after is not None:
            async with self._writers.open(self._generation) as writer:
                await term.renew(writer.connection)
                keys, after_next = clearing.keys, None
                if keys is None:
                    page = number, after, _SCANNED_AT_ONCE, _DELETED_AT_ONCE
                    whose = clearing.producers, unknown_too
                    [(keys, last)] = await writer.fetch(_sql.older, *page, *whose, *before)
                    after_next = keys[-1] if len(keys) == _DELETED_AT_ONCE else last
                await self._delete(writer, number, keys, clearing)
            after = after_next

    async def _is_sole_producer(self, number: int, clearing: Clearing) -> bool:
        """Whether the source has no other producer. If so, it owns the parts that name none."""
        if all("#" in each for each in clearing.producers):
            return False
        statement = self._generation.sql(_sql.has_other_producers)
        async with self._writers.db.connection() as connection:
            return not await connection.fetchval(statement, number, clearing.producers, BACKFILLER)

    async def _delete(
        self, writer: Writer, number: int, keys: Sequence[str], clearing: Clearing
    ) -> None:
        heads = await writer.heads([(number, key) for key in keys])
        if clearing.keys:
            # As with any repair, a change that was made meanwhile wins.
            began = time_of(clearing.epoch)
            heads = {id: h for id, h in heads.items() if h.epoch < clearing.epoch}
            heads = {id: h for id, h in heads.items() if not (h.time and h.time >= began)}
        await writer.store([_tombstone(*id, head, clearing) for id, head in heads.items()], heads)
        await writer.rebuild(self._view)


def _tombstone(number: int, key: str, head: Head, clearing: Clearing) -> Part:
    if not clearing.is_by_epoch:
        return Part(number, key, head.version, head.rank, None)
    # The producer has forgotten the entity, so it may make it again from its first version.
    voided = max(head.version, NO_VERSION if head.voided is None else head.voided)
    lineage = Lineage(clearing.epoch, voided, time_of(clearing.epoch), head.producer)
    return Part(number, key, NO_VERSION, 0, None, lineage=lineage)
