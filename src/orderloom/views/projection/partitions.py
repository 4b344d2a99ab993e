"""Building the rows of a view that has several partitions, each under a lease of its own.

The first partition reads the log, stores every part, and queues the keys of the rows that change.
Each partition then builds the queued rows whose keys are its own. So a function that is slow can
use as many cores as there are partitions, and the log is still read once.
"""

import asyncio
from time import monotonic

from orderloom.cluster.loops import until_done
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.subscriptions import progress
from orderloom.events.subscriptions.leases import Counts, Fenced, Lease, Term
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.projection.writer import QUEUE_STEP
from orderloom.views.projection.writers import ROWS_QUEUED, Writers

_STEP_SECONDS = 0.15
"""The first partition cannot commit a batch while another builds, so each step is short."""
_LOOK_EVERY = 0.5

_sql = Statements(__file__)


class Partition:
    def __init__(self, writers: Writers, generation: Generation, view: View) -> None:
        self._writers = writers
        self._generation = generation
        self._view = view
        self._step = 10

    async def build_some(self, term: Term) -> None:
        """Build the next of the queued rows that belong to the term's partition."""
        async with self._writers.open_partition(self._generation, term.subscription) as writer:
            if writer.locked.fence != term.fence:
                raise Fenced
            began = monotonic()
            built = await writer.build_queued(self._view, term.subscription.partition, self._step)
            # The first partition counts the events that it has read.
            counts = Counts(applied=built if term.subscription.partition else 0)
            await term.advance(writer.connection, term.offsets, counts=counts)
        fitting = int(built * _STEP_SECONDS / (monotonic() - began))
        if built == self._step or built > fitting:
            self._step = max(min(fitting, 4 * self._step, QUEUE_STEP), 1)

    async def keep_building(self, term: Term) -> None:
        with self._writers.wakeups.listen(ROWS_QUEUED) as alarm:
            while True:
                term.give_way()
                if term.queued:
                    await self.build_some(term)
                else:
                    await alarm.wait(min(_LOOK_EVERY, self._writers.timeout / 3))
                    await term.advance(self._writers.db, term.offsets)


async def serve_partitions(
    writers: Writers, generation: Generation, view: View, holder: str
) -> None:
    """Until cancelled, hold this process's share of the partitions after the first."""

    async def serve(partition: Subscription) -> None:
        lease = Lease(writers.db, writers.wakeups, partition, holder, writers.timeout)
        await lease.run(Partition(writers, generation, view).keep_building)

    async def serve_all() -> None:
        others = await progress.other_partitions(writers.db, generation.subscription)
        async with asyncio.TaskGroup() as group:
            for partition in others:
                group.create_task(serve(partition))

    if generation.partitions > 1:
        await until_done(f"the partitions of {generation}", serve_all)


async def count_built(db: Database, generation: Generation) -> tuple[int, int]:
    """About how many rows have been built, and of how many that are known so far."""
    [(built, queued)] = await db.fetch(_sql.count_rows, generation.id)
    return built, built + queued
