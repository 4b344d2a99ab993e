"""Opening transactions on generations."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from orderloom.calls.guard import Guard
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.events.subscriptions import progress
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.views.definition.view import View
from orderloom.views.definition.views import Views
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.position import PROJECTED
from orderloom.views.projection.partition_writer import PartitionWriter
from orderloom.views.projection.writer import Writer

ROWS_QUEUED = "rows_queued"
"""The wake-up that follows when the first partition of a view has queued rows for the others."""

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
    async def open(self, generation: Generation) -> AsyncIterator[Writer]:
        """As the only writer of the whole generation."""
        async with self._transaction() as connection:
            locked = await progress.lock(connection, generation.subscription)
            writer = Writer(self.views, connection, generation, locked, self.guard)
            await writer.pause_partitions()
            yield writer

    @asynccontextmanager
    async def open_partition(
        self, generation: Generation, partition: Subscription
    ) -> AsyncIterator[PartitionWriter]:
        async with self._transaction() as connection:
            # Whoever pauses the partitions has locked the first, and goes on to write the others.
            if partition.partition > 0:
                await connection.execute(_sql.join_partitions, generation.id)
            locked = await progress.lock(connection, partition)
            writer = PartitionWriter(self.views, connection, generation, locked, self.guard)
            yield writer
        if writer.has_queued_rows:
            self.wakeups.send(ROWS_QUEUED)

    async def work_off_queue(self, generation: Generation, view: View) -> None:
        """For whoever has queued rows and cannot count on a projector."""
        while True:
            async with self.open(generation) as writer:
                await writer.rebuild(view)
            if not writer.queued:
                return

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Connection]:
        async with self.db.transaction() as connection:
            await connection.execute(_sql.configure.format(idle_timeout=int(self.timeout * 1000)))
            yield connection
        self.wakeups.send(PROJECTED)
