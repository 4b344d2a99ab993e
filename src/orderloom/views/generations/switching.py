"""Promotion and rollback, which move one pointer, and dropping what is no longer needed."""

from contextlib import suppress

import asyncpg

from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, NotFound
from orderloom.events.log.protocol import Log
from orderloom.events.subscriptions import progress
from orderloom.events.subscriptions.progress import Position
from orderloom.telemetry.logs import log
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.position import Positions
from orderloom.views.generations.registry import Registry
from orderloom.views.reports import GenerationState

CATCH_UP_PATIENCE = 5.0
"""Seconds that a generation gets to reach the live one."""

_sql = Statements(__file__)


class Switch:
    def __init__(
        self, registry: Registry, positions: Positions, log: Log, holdings: Holdings
    ) -> None:
        self._holdings = holdings
        self._positions = positions
        self._log = log
        self._registry = registry

    async def promote(self, name: str, generation_id: int | None) -> None:
        generations = await self._registry.of(name)
        chosen = [each for each in _chosen(generations, generation_id) if each.state == "next"]
        if not chosen:
            raise Conflict(
                f"{name} has no new generation to promote. "
                f"Make one with `orderloom views rebuild {name}`."
            )
        await self._make_live(chosen[0], "previous")
        # Drop the older generations. Each would cost a projector's work, and a rollback can only
        # return to the latest.
        for older in generations:
            if older.state == "previous":
                with suppress(Conflict):
                    await self._registry.drop(older)

    async def rollback(self, name: str) -> None:
        previous = [each for each in await self._registry.of(name) if each.state == "previous"]
        if not previous:
            raise Conflict(f"{name} has no previous generation to roll back to")
        await self._make_live(previous[0], "next")

    async def drop(self, name: str, generation_id: int | None) -> list[int]:
        generations = await self._registry.of(name)
        chosen = _chosen(generations, generation_id)
        doomed = [each for each in chosen if each.state == "previous"] or [
            each for each in chosen if each.state != "live"
        ]
        if not doomed:
            # Naming the last generation of a view whose code is gone is how a view is removed.
            if generation_id is None or len(generations) > 1 or name in self._registry.views.names:
                raise Conflict(
                    f"Generation {chosen[0].id} of {name} is the live one, and cannot be dropped. "
                    "Promote another first. To remove the whole view, delete its code, drop the "
                    "others, and name this one with --generation."
                )
            if readers := [e for e in await self._registry.all() if name in e.shape.lower_views]:
                raise Conflict(f"{name} cannot be dropped while {readers[0]} reads it")
            doomed = chosen
        for generation in doomed:
            await self._registry.drop(generation)
            log.info("a generation was dropped", view=name, generation=generation.id)
        return [generation.id for generation in doomed]

    async def _make_live(self, new: Generation, old_state: GenerationState) -> None:
        positions = self._positions

        async def reach(live: Generation, seconds: float, db: Connection | None = None) -> None:
            target = await positions.of(live, db)

            def is_level(position: Position) -> bool:
                # Offsets in the log say nothing of how far the views below have been taken.
                chained = new.shape.lower_views or live.shape.lower_views
                return position.shows_all_of(target) and (not chained or _as_late(position, target))

            position = await positions.wait(new, is_level, seconds, db)
            if position.stopped:
                raise Conflict(f"Generation {new.id} of {new.view} has stopped: {position.stopped}")
            if not is_level(position) or (new.shape.sources and position.log != identity):
                raise Conflict(
                    f"Generation {new.id} of {new.view} has not reached the live one, so readers "
                    f"would go back in time. Run a projector that has version {new.version} of "
                    "the view, wait until `orderloom views list` shows it level, and try again."
                )

        async def attempt(connection: Connection) -> None:
            states = {each.id: each.state for each in await self._registry.of(new.view, connection)}
            if (states.get(live.id), states.get(new.id)) != ("live", new.state):
                raise Conflict(f"Somebody else has just changed the generations of {new.view}")
            # Pause the live generation. Under load, the new one would otherwise never catch up.
            await progress.lock(connection, live.subscription)
            await reach(live, CATCH_UP_PATIENCE, connection)
            # The views that read it have the old one's `as_of`, which must not be the later one.
            paused = await positions.of(live, connection)
            await positions.wait(new, lambda each: _as_late(each, paused), 0.5, connection)
            await _show(connection, new)
            await connection.execute(_sql.set_state, live.id, old_state)
            await connection.execute(_sql.set_state, new.id, "live")

        live = await self._registry.live(new.view)
        identity = (await positions.of(live)).log
        # None until a projector has first taken the generation up.
        if identity is None or identity != (await positions.of(new)).log:
            identity = (await self._log.bounds()).identity
        await reach(live, CATCH_UP_PATIENCE)
        await self._holdings.check_loses_nothing(live, new)
        await self._registry.change_tables(new.view, attempt)
        log.info("a generation went live", view=new.view, generation=new.id, version=new.version)


def _as_late(position: Position, target: Position) -> bool:
    return not target.as_of or (position.as_of is not None and position.as_of >= target.as_of)


def _chosen(generations: list[Generation], generation_id: int | None) -> list[Generation]:
    if chosen := [each for each in generations if generation_id in (None, each.id)]:
        return chosen
    raise NotFound(f"{generations[0].view} has no generation {generation_id}")


async def _show(connection: Connection, generation: Generation) -> None:
    """Point the SQL view at it, keeping the grants."""
    await connection.execute(_sql.impatient)
    try:
        async with connection.transaction():
            await connection.execute(generation.sql(_sql.replace_view))
    except asyncpg.InvalidTableDefinitionError:
        # Replacing can only add columns at the end.
        columns = list(generation.shape.by_name)
        grants = await connection.fetch(_sql.grants, generation.sql("{sql_view}"), columns)
        statements = [generation.sql(_sql.drop_view), generation.sql(_sql.replace_view)]
        await connection.execute("".join([*statements, *(row[0] for row in grants)]))
