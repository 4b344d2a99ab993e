"""What the generations hold of each source, and whether they have it whole."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict
from orderloom.events.log.protocol import Bounds, Log
from orderloom.events.producers.backfills.backfills import Backfills
from orderloom.events.producers.backfills.publishing import Held
from orderloom.events.producers.backfills.scope import ProducerCensus
from orderloom.events.sources.epochs import Loss, epoch_at, time_of
from orderloom.events.sources.source import Source
from orderloom.events.sources.wholeness import SourceState
from orderloom.events.subscriptions import progress
from orderloom.events.subscriptions.progress import Position
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.registry import Registry

_sql = Statements(__file__)


class Unfilled(NamedTuple):
    """A generation has read all of the log, and lacks a source's past."""

    generation: int
    source: str
    created_at: datetime
    lost_at: datetime


class Holdings:
    def __init__(self, registry: Registry, db: Database, log: Log, backfills: Backfills) -> None:
        self._registry = registry
        self._db = db
        self._log = log
        self._backfills = backfills

    async def states(self, generation: Generation) -> dict[str, SourceState]:
        """Empty until a projector has taken the generation up."""
        rows = await self._db.fetch(_sql.states, generation.id)
        return {name: SourceState.model_validate_json(state) for name, state in rows}

    async def save(
        self, connection: Connection, generation: Generation, states: Mapping[Source, SourceState]
    ) -> None:
        for source, state in states.items():
            whole = not state.gaps(partial=source.partial)
            await connection.execute(
                _sql.save, generation.id, source.name, state.model_dump_json(), whole
            )

    async def first_state(self, source: Source, bounds: Bounds) -> SourceState:
        """What the log is known to lack, for a generation that is to read it from its start."""
        state, types = SourceState(), sorted(source.families)

        def lacks(cause: str, *, since: datetime | None = None, at_start: bool = True) -> None:
            epoch = epoch_at(since) if since else 0
            state.lose(Loss(types=types, epoch=epoch, producer="", cause=cause, at_start=at_start))

        told = (await self._backfills.herald.states()).get(source.name)
        if told and "" in told.losses:
            state.lose(told.losses[""])
        if any(bounds.start.values()):
            lacks("the log no longer holds its first events")
        has_export = self._registry.views.sources.has_export(source.name)
        for other in await self._reading(source.name):
            position = await Position.of(self._db, other.subscription)
            if position.stopped or position.log not in (None, bounds.identity):
                since = position.as_of if position.log == bounds.identity else None
                lacks(f"the log has lost events that {other} has, or needs", since=since)
            if await self._db.fetchval(_sql.beyond_the_log, other.id, source.name, has_export):
                lacks(f"{other} had a snapshot or a repair that is not on the log", at_start=False)
        return state

    async def unfilled(self) -> list[Unfilled]:
        return [
            Unfilled(row["id"], row["source"], row["created_at"], time_of(loss.epoch))
            for row in await self._db.fetch(_sql.all)
            if row["caught_up"] and not row["whole"]
            if (loss := SourceState.model_validate_json(row["state"]).losses.get(""))
        ]

    async def follow_restore(self, generation: Generation) -> bool:
        """For one that is ahead of the log. False unless the app's database was restored."""
        stored, main_db = self._log.stored, self._backfills.herald.producer.db
        if self._db is main_db or not (stored and stored.db is main_db):
            return False
        position = await Position.of(self._db, generation.subscription)
        await self._backfills.recover("database", unless_since=position.as_of)
        bounds = await self._log.bounds()
        await progress.start_at(self._db, generation.subscription, bounds.identity, bounds.start)
        return True

    async def check_loses_nothing(self, live: Generation, other: Generation) -> None:
        """Refuse a generation that lacks a source which the live one has whole."""
        rows = [each for each in await self._db.fetch(_sql.all) if each["id"] == live.id]
        had = {each["source"] for each in rows if each["whole"]}
        if not rows and not (await Position.of(self._db, live.subscription)).stopped:
            had = set(live.shape.sources)
        for name, state in (await self.states(other)).items():
            gaps = state.gaps(partial=self._is_partial(name))
            if gaps and name in had:
                raise Conflict(
                    f"Generation {other.id} of {other.view} needs a snapshot of {name}, because "
                    f"{gaps[0].cause}. Run `orderloom backfill {name}`, with `--from FILE` if the "
                    "source has no export here, and try again."
                )

    async def held(self) -> dict[str, Held]:
        found: dict[str, Held] = {}
        for row in await self._db.fetch(_sql.all):
            if row["live"]:
                other = found.get(row["source"], Held([]))
                state = SourceState.model_validate_json(row["state"])
                found[row["source"]] = Held(
                    other.losses + state.gaps(partial=self._is_partial(row["source"])),
                    max(other.regressions, row["regressions"]),
                    max(other.unanswered, row["unanswered"]),
                )
        return found

    async def are_new_to(self, source: str) -> bool:
        reading = await self._reading(source)
        logs = [(await Position.of(self._db, each.subscription)).log for each in reading]
        return bool(logs) and not any(logs)

    async def census(self, source: str) -> ProducerCensus | None:
        """Of the oldest live generation that reads it."""
        live = [each for each in await self._reading(source) if each.state == "live"]
        if not live:
            return None
        generation = min(live, key=lambda each: each.id)
        census = await self.census_of(generation, source)
        is_behind = not census.sizes and await self._behind(generation, await self._log.bounds())
        return None if is_behind else census

    async def census_of(self, generation: Generation, source: str) -> ProducerCensus:
        own = [each for each in generation.shape.parameters if each.source == source]
        number = next(each.number for each in own if each.role in ("entity", "event", "origin"))
        # Not `db.fetch`, whose time limit a very large source would exceed.
        async with self._db.connection() as connection:
            rows = await connection.fetch(generation.sql(_sql.census), number)
        return ProducerCensus({key: by for key, by, _ in rows}, {by: size for _, by, size in rows})

    async def backlog(self, source: str) -> int:
        bounds, live = await self._log.bounds(), await self._reading(source)
        behind = [
            await self._behind(each, bounds, held=True) for each in live if each.state == "live"
        ]
        return max(behind, default=0)

    async def _behind(self, generation: Generation, bounds: Bounds, *, held: bool = False) -> int:
        """With `held`, one that no projector works on counts as level."""
        position = await Position.of(self._db, generation.subscription)
        if held and (position.stopped or not position.held):
            return 0
        return sum(max(end - position.offsets.get(part, 0), 0) for part, end in bounds.end.items())

    async def _reading(self, source: str) -> list[Generation]:
        return [each for each in await self._registry.all() if source in each.shape.sources]

    def _is_partial(self, name: str) -> bool:
        sources = self._registry.views.sources
        return name in sources.names and sources.named(name).partial
