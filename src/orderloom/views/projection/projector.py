"""Applying the log to one generation, as its only projector or as a standby."""

import asyncio
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any

from orderloom.cluster.loops import cancel, in_background
from orderloom.db.pacing import gathering_time
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import BATCH_BYTES, Batch, Log, LogBroken, Reader
from orderloom.events.subscriptions.leases import Fenced, Lease, Term
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.registry import Registry
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.lower_views import LowerViews
from orderloom.views.projection.markers import Intake, Markers
from orderloom.views.projection.partitions import Partition, serve_partitions
from orderloom.views.projection.rekeying import put_keys_right
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers

BATCH = 2000
_LARGEST_BATCH = 8000
"""Under a backlog. Each row is built once for all of its events that are in a batch."""
_LONGEST_COMMIT = 1.0
"""Seconds. An erasure or a repair waits for the batch that is being written."""
_GATHERING = 0.015
"""The least seconds between the starts of small batches, so that a trickle shares its commits."""


class _NoEvents:
    """Stands in for the log, for a view that reads only views."""

    async def read(self, limit: int, wait: float) -> Batch:
        await asyncio.sleep(wait)
        return Batch([], {})


class Projector:
    def __init__(
        self,
        registry: Registry,
        writers: Writers,
        holdings: Holdings,
        log: Log,
        generation: Generation,
        view: View,
        holder: str,
    ) -> None:
        self._writers = writers
        self._log = log
        self._generation = generation
        self._view = view
        self._holder = holder
        self._first = Partition(writers, generation, view) if generation.partitions > 1 else None
        self._lower = LowerViews(registry, writers, generation, view) if view.lower_views else None
        self._log_as_of: datetime | None = None
        self._holdings = holdings
        self._markers = Markers(writers, holdings, generation, view)
        self._lease = Lease(
            writers.db,
            writers.wakeups,
            generation.subscription,
            holder,
            writers.timeout,
            partial(_explain, generation.view),
        )

    async def run(self) -> None:
        """Until cancelled."""
        others = serve_partitions(self._writers, self._generation, self._view, self._holder)
        async with in_background(others):
            await self._lease.run(self._project)

    async def _project(self, term: Term) -> None:
        await put_keys_right(self._writers, self._generation, self._view, term)
        self._log_as_of = None
        if not self._view.takers:
            await self._follow(_NoEvents(), term)
            return
        types = {name for each in self._view.takers for name in each.source.families}
        await self._markers.take_up(term, self._log)
        try:
            async with term.reading(self._log, types=types) as reader:
                await self._follow(reader, term)
        except LogBroken as error:
            if not (error.went_back and await self._holdings.follow_restore(self._generation)):
                raise

    async def _follow(self, reader: Reader | _NoEvents, term: Term) -> None:
        news: asyncio.Task[None] | None = None
        ahead: asyncio.Task[tuple[Batch, Intake]] | None = None
        limit = BATCH
        try:
            while True:
                filling = bool(self._view.takers) and not term.caught_up
                wait = 0 if term.queued or filling else self._writers.timeout / 3
                if self._lower:
                    ahead = ahead or asyncio.create_task(self._take_in(reader, term, limit, wait))
                    news = await self._serve_lower_views(self._lower, ahead, news, term)
                batch, intake = await (ahead or self._take_in(reader, term, limit, wait))
                began, ahead = monotonic(), None
                if _is_full(batch):
                    # This process decodes the next batch while the database stores this one.
                    ahead = asyncio.create_task(self._take_in(reader, term, limit, 0))
                await self._commit(batch, intake, term)
                fitting = int(len(batch.records) * _LONGEST_COMMIT / (monotonic() - began))
                limit = min(max(fitting, BATCH), _LARGEST_BATCH)
                if not ahead and not term.queued and (batch.records or wait == 0):
                    await asyncio.sleep(gathering_time(monotonic() - began, at_least=_GATHERING))
        finally:
            await cancel(ahead, news)

    async def _serve_lower_views(
        self,
        lower: LowerViews,
        reading: asyncio.Task[Any],
        news: asyncio.Task[None] | None,
        term: Term,
    ) -> asyncio.Task[None] | None:
        """Take their changes until the log has a batch. Returns the wait that is still going on."""
        try:
            while not reading.done():
                news = news or asyncio.create_task(lower.await_news())
                if not term.queued:
                    await asyncio.wait([reading, news], return_when=asyncio.FIRST_COMPLETED)
                if reading.done():
                    break
                if news.done():
                    news = news.result()
                began = monotonic()
                nothing = Intake(Arrivals(self._view, self._writers.views.sources))
                await self._commit(Batch([], term.offsets), nothing, term)
                await asyncio.sleep(_GATHERING - (monotonic() - began))
        except BaseException:
            await cancel(news)
            raise
        return news

    async def _take_in(
        self, reader: Reader | _NoEvents, term: Term, limit: int, wait: float
    ) -> tuple[Batch, Intake]:
        batch = await reader.read(limit, wait)
        return batch, await self._markers.take(batch, term)

    async def _commit(self, batch: Batch, intake: Intake, term: Term) -> None:
        await self._markers.clear(intake, term)
        arrivals = intake.arrivals
        as_of = self._log_as_of = batch.as_of or self._log_as_of
        if arrivals or intake.states or self._lower or (term.queued and not self._first):
            async with self._open(term) as writer:
                if writer.locked.fence != term.fence:
                    raise Fenced
                if self._lower:
                    as_of = await self._take_lower_views(self._lower, writer, term)
                await writer.apply(arrivals)
                await self._markers.save(writer, intake)
                await term.advance(
                    writer.connection, batch.offsets, as_of, arrivals.counts, batch.bookmarks
                )
        else:
            await term.advance(
                self._writers.db, batch.offsets, batch.as_of, arrivals.counts, batch.bookmarks
            )
        if self._first and term.queued:
            await self._first.build_some(term)
        term.give_way()

    def _open(self, term: Term) -> AbstractAsyncContextManager[Writer]:
        if self._first:
            return self._writers.open_partition(self._generation, term.subscription)
        return self._writers.open(self._generation)

    async def _take_lower_views(
        self, lower: LowerViews, writer: Writer, term: Term
    ) -> datetime | None:
        """Returns the view's `as_of`, which is the earliest of theirs and the log's."""
        places = await lower.take(writer)
        times = [each.as_of for each in places]
        if self._view.takers:
            times.append(self._log_as_of)
        elif not term.caught_up and all(each.filled for each in places):
            await term.note_caught_up(writer.connection)
        return None if None in times else min(filter(None, times))


def _explain(view: str, error: LogBroken) -> str:
    rebuild = f"orderloom views rebuild {view}"
    return (
        f"The log {error.what}. Run `{rebuild}`, which backfills its sources, and promote the "
        f"result. For a source with no export here, use `{rebuild} --snapshot FILE...`."
    )


def _is_full(batch: Batch) -> bool:
    """By the number of its events or by their size. Then more are probably waiting."""
    sizes = (len(each.data or "") for _, _, each in batch.records if isinstance(each, Event))
    return len(batch.records) >= BATCH or sum(sizes) >= BATCH_BYTES // 2
