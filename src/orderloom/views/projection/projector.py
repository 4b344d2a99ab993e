"""Applying the log to one generation, as its only projector or as a standby."""

import asyncio
from time import monotonic

from orderloom.events.envelope import Event
from orderloom.events.log.protocol import BATCH_BYTES, Batch, Log, Reader
from orderloom.events.subscriptions import seen
from orderloom.events.subscriptions.leases import Fenced, Lease, Term
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.writers import Writers

BATCH = 2000
BULK_BATCH = 8000
_LONGEST_BULK_COMMIT = 1.0
"""Seconds. An erasure or a repair waits for the batch that is being written."""
_GATHERING = 0.015
"""The least seconds between the starts of small batches, so that a trickle shares its commits."""


class Projector:
    def __init__(
        self,
        writers: Writers,
        log: Log,
        generation: Generation,
        view: View,
        holder: str,
        *,
        bulk: bool = False,
    ) -> None:
        """`bulk` takes larger batches, which would hold up whatever else the process did."""
        self._writers = writers
        self._log = log
        self._generation = generation
        self._view = view
        self._bulk = bulk
        self._seen: set[str] = set()
        self._lease = Lease(
            writers.db,
            writers.wakeups,
            generation.subscription,
            holder,
            writers.timeout,
            lambda error: str(error).replace(" NAME", f" {generation.view}"),
        )

    async def run(self) -> None:
        """Until cancelled."""
        await self._lease.run(self._project)

    async def _project(self, term: Term) -> None:
        types = {name for each in self._view.takers for name in each.source.families}
        async with term.reading(self._log, types=types) as reader:
            await self._follow(reader, term)

    async def _follow(self, reader: Reader, term: Term) -> None:
        ahead: asyncio.Task[tuple[Batch, Arrivals]] | None = None
        limit = BATCH
        try:
            while True:
                wait = 0 if term.queued or not term.caught_up else self._writers.timeout / 3
                batch, arrivals = await (ahead or self._take_in(reader, term, limit, wait))
                began, ahead = monotonic(), None
                if _is_full(batch):
                    # This process decodes the next batch while the database stores this one.
                    ahead = asyncio.create_task(self._take_in(reader, term, limit, 0))
                await self._commit(batch, arrivals, term)
                per_event = (monotonic() - began) / max(len(batch.records), 1)
                quick = per_event * BULK_BATCH < _LONGEST_BULK_COMMIT
                limit = BULK_BATCH if self._bulk and quick else BATCH
                if not ahead and not term.queued and (batch.records or wait == 0):
                    await asyncio.sleep(_GATHERING - (monotonic() - began))
        finally:
            if ahead:
                ahead.cancel()
                await asyncio.gather(ahead, return_exceptions=True)

    async def _take_in(
        self, reader: Reader, term: Term, limit: int, wait: float
    ) -> tuple[Batch, Arrivals]:
        batch = await reader.read(limit, wait)
        arrivals = Arrivals(self._view, self._writers.views.sources, self._generation.snapshots)
        arrivals.take_records(batch.records)
        await arrivals.decode(self._writers.guard, term.renew)
        return batch, arrivals

    async def _commit(self, batch: Batch, arrivals: Arrivals, term: Term) -> None:
        if new := arrivals.families - self._seen:
            await seen.note(self._writers.db, new)
            self._seen |= new
        if arrivals or term.queued:
            async with self._writers.open(self._generation) as writer:
                if writer.locked.fence != term.fence:
                    raise Fenced
                await writer.apply(arrivals)
                await term.advance(
                    writer.connection, batch.offsets, batch.as_of, arrivals.counts, batch.bookmarks
                )
        else:
            await term.advance(
                self._writers.db, batch.offsets, batch.as_of, arrivals.counts, batch.bookmarks
            )


def _is_full(batch: Batch) -> bool:
    """By the number of its events or by their size. Then more are probably waiting."""
    sizes = (len(each.data or "") for _, _, each in batch.records if isinstance(each, Event))
    return len(batch.records) >= BATCH or sum(sizes) >= BATCH_BYTES // 2
