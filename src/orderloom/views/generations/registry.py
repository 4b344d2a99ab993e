"""Which generations there are: finding, making and dropping them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

import asyncpg

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, Misconfigured, NotFound
from orderloom.events.subscriptions import progress
from orderloom.events.subscriptions.leases import VACANT
from orderloom.privacy.erased import copy_record
from orderloom.telemetry.logs import log
from orderloom.views.definition.changes import without_harmless_fields
from orderloom.views.definition.columns import quote
from orderloom.views.definition.shape import Shape, write_shape
from orderloom.views.definition.view import View
from orderloom.views.definition.views import Views
from orderloom.views.generations import search_index
from orderloom.views.generations.generation import Generation
from orderloom.views.reports import GenerationState

T = TypeVar("T")

LOCK_PATIENCE = 10.0
"""Seconds for which a change of tables is tried while readers hold them."""

_sql = Statements(__file__)


class Registry:
    def __init__(
        self, views: Views, db: Database, main_db: Database, wakeups: Wakeups, idle_timeout: float
    ) -> None:
        """`db` is the read database, which is given the record of erasures from `main_db`."""
        self.views = views
        self._db = db
        self._main_db = main_db
        self._wakeups = wakeups
        self._idle_timeout = idle_timeout

    async def all(self, db: Connection | Database | None = None) -> list[Generation]:
        return [Generation.of(row) for row in await (db or self._db).fetch(_sql.all)]

    async def all_prepared(self) -> list[Generation]:
        """With a first generation for each of this code's views that has had none."""
        found = await self.all()
        if new := set(self.views.names) - {each.view for each in found}:
            await self.prepare(*new)
            return await self.all()
        return found

    async def of(self, name: str, db: Connection | Database | None = None) -> list[Generation]:
        """A view's generations, the most recently made or switched first."""
        if found := [each for each in await self.all(db) if each.view == name]:
            return found
        if db is not None or name not in self.views.names:
            raise self.views.unknown(name)
        await self.prepare(name)
        return await self.of(name, self._db)

    async def live(self, name: str) -> Generation:
        return next(each for each in await self.of(name) if each.state == "live")

    async def get(self, generation_id: int) -> Generation:
        for generation in await self.all():
            if generation.id == generation_id:
                return generation
        raise NotFound(f"There is no generation {generation_id}: it may have been dropped")

    def code_of(self, generation: Generation) -> View | None:
        """The definition that may build its rows, if this process has it."""
        view = self.views.get(generation.view, generation.version)
        if view and not self._shape_for(generation, view).changes_from(generation.shape):
            return view
        return None

    def require_code(self, generation: Generation) -> View:
        if view := self.code_of(generation):
            return view
        raise Conflict(
            f"This needs the code of version {generation.version} of {generation.view}, as it "
            f"was when generation {generation.id} was made. Do it where that is deployed."
        )

    async def prepare(self, *names: str) -> None:
        """Refuse a changed definition, and start a generation for each new view or version."""
        await copy_record(self._main_db, self._db)
        names = names or tuple(self.views.names)
        stored = await self.all()
        for generation in stored:
            if generation.view in names:
                await self._check(generation)
        for view in map(self.views.newest, names):
            if not _has_reached(stored, view):
                async with self._db.transaction() as connection:
                    await self.lock(connection, view.name)
                    stored = await self.all(connection)
                    if not _has_reached(stored, view):
                        first = all(each.view != view.name for each in stored)
                        await self.create(connection, view, "live" if first else "next")
                self._wakeups.send(VACANT)

    async def lock(self, connection: Connection, name: str) -> None:
        """Held by whatever changes a view's set of generations. The first thing it does."""
        await connection.execute(_sql.read_committed)
        await connection.execute(_sql.lock, name)

    async def create(
        self, connection: Connection, view: View, state: GenerationState
    ) -> Generation:
        shape = replace(self.views.shape(view), packed_words=bool(view.search))
        [row] = await connection.fetch(
            _sql.create, view.name, view.version, state, write_shape(shape), view.partitions
        )
        generation = Generation.of(row)
        await progress.add(connection, generation.subscription, view.partitions)
        definitions = "".join(f"{column.quoted} {column.type}, " for column in shape.columns)
        statements = [generation.sql(_sql.create_tables, definitions=definitions)]
        if times := [column.quoted for column in shape.columns if column.type == "timestamptz"]:
            statements.append(generation.sql(_sql.bound_times, times=", ".join(times)))
        for index in shape.indexes:
            # The key breaks ties in the direction of the last field, as queries do.
            entries = [(name.removeprefix("-"), name.startswith("-")) for name in index]
            entries.append(("key", entries[-1][1]))
            order = ", ".join(quote(name) + (" DESC" if down else "") for name, down in entries)
            statements.append(generation.sql(_sql.create_index, order=order))
        if view.partitions > 1:
            statements.append(generation.sql(_sql.index_partitions))
        statements.append(search_index.creation(generation))
        if state == "live":
            statements.append(generation.sql(_sql.show))
        await connection.execute("\n".join(statements))
        await connection.execute(generation.sql(_sql.compress_quickly))
        return generation

    async def drop(self, generation: Generation) -> None:
        """The live one goes only with a view that this code no longer defines."""

        async def attempt(connection: Connection) -> None:
            await progress.remove(connection, generation.subscription)
            state = await connection.fetchval(_sql.forget, generation.id)
            if state == "live" and generation.state != "live":
                raise Conflict(f"Cannot drop {generation}: it has just become the live one")
            if state:
                await connection.execute(_sql.impatient)
                hide = generation.sql(_sql.hide) if state == "live" else ""
                await connection.execute(hide + generation.sql(_sql.drop_tables))
                await connection.execute(search_index.removal(generation))

        await self.change_tables(generation.view, attempt)

    async def change_tables(self, name: str, attempt: Callable[[Connection], Awaitable[T]]) -> T:
        """Readers queue behind a waiting lock, so it waits briefly and is asked for again."""
        deadline = monotonic() + LOCK_PATIENCE
        while True:
            try:
                async with self._db.transaction() as connection:
                    await self.lock(connection, name)
                    await connection.execute(_sql.idle_timeout, f"{self._idle_timeout * 1000:.0f}")
                    result = await attempt(connection)
            except asyncpg.LockNotAvailableError:
                if monotonic() > deadline:
                    raise Conflict(
                        f"A long transaction is reading {name}, so nothing was changed. "
                        "End it or wait for it, then try again."
                    ) from None
                await asyncio.sleep(0.3)
            except asyncpg.DependentObjectsStillExistError as error:
                raise Conflict(
                    f"Nothing was changed, because {error.detail}. Drop that, try again, and "
                    "make it anew."
                ) from None
            else:
                self._wakeups.send(VACANT)
                return result

    def _shape_for(self, generation: Generation, view: View) -> Shape:
        """The code of the previous deploy must still find its own shape in the stored one."""
        shape = replace(self.views.shape(view), packed_words=generation.shape.packed_words)
        return without_harmless_fields(view, shape, generation.shape)

    async def check(self) -> None:
        """Refuse what `prepare` would refuse, and write nothing."""
        for generation in await self.all():
            await self._check(generation, restate=False)

    async def _check(self, generation: Generation, *, restate: bool = True) -> None:
        view = self.views.get(generation.view, generation.version)
        if view is None:
            return
        shape = self._shape_for(generation, view)
        if changes := shape.changes_from(generation.shape):
            drop = f", or run `orderloom views drop {view.name} --generation {generation.id}`"
            raise Misconfigured(
                f"View {view.name} has changed under version {view.version}: "
                f"{'; '.join(changes[:5])}. Raise its version, then run `orderloom views rebuild "
                f"{view.name}` and `orderloom views promote {view.name}`"
                f"{'' if generation.state == 'live' else drop}."
            )
        if generation.state == "live" and view.partitions != generation.partitions:
            log.warning(
                "a view keeps its partitions until it is rebuilt and promoted",
                view=view.name,
                partitions=generation.partitions,
            )
        if restate and shape != generation.shape:
            stored = write_shape(shape)
            await self._db.execute(_sql.restate, generation.id, stored)


def _has_reached(stored: list[Generation], view: View) -> bool:
    return any(each.view == view.name and each.version >= view.version for each in stored)
