"""Opening transactions on generations."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from orderloom.calls.guard import Guard
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.subscriptions import progress
from orderloom.views.definition.view import View
from orderloom.views.definition.views import Views
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.position import PROJECTED
from orderloom.views.projection.writer import Writer

_sql = Statements(__file__)


class Writers:
    def __init__(self, views: Views, db: Database, wakeups: Wakeups, timeout: float) -> None:
        """A writer that has been silent for `timeout` seconds loses its transaction."""
        self.views = views
        self.db = db
        self.wakeups = wakeups
        self.timeout = timeout
        self.guard = Guard(timeout / 2)
        """For the functions that views run."""

    @asynccontextmanager
    async def for_projecting(self, pool_size: int) -> AsyncIterator["Writers"]:
        """A small batch is mostly round trips, and must not wait for queries' connections."""
        async with Database.open(self.db.url, pool_size, hot=True) as own:
            yield Writers(self.views, own, self.wakeups, self.timeout)

    @asynccontextmanager
    async def open(self, generation: Generation) -> AsyncIterator["Writer"]:
        async with self.db.transaction() as connection:
            await connection.execute(_sql.configure.format(idle_timeout=int(self.timeout * 1000)))
            locked = await progress.lock(connection, generation.subscription)
            yield Writer(self.views, connection, generation, locked, self.guard)
        self.wakeups.send(PROJECTED)

    async def work_off_queue(self, generation: Generation, view: View) -> None:
        """For whoever has queued rows and cannot count on a projector."""
        while True:
            async with self.open(generation) as writer:
                await writer.rebuild(view)
            if not writer.queued:
                return
