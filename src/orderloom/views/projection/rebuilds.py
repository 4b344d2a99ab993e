"""Filling a new generation beside the live one, from the log."""

from collections.abc import Callable, Sequence
from pathlib import Path

from orderloom.cluster.loops import in_background
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, Invalid
from orderloom.events.log.protocol import Log, Offsets
from orderloom.events.producers.backfills.backfills import Backfills
from orderloom.events.producers.backfills.jobs import Request
from orderloom.events.producers.backfills.listings import FileListing
from orderloom.events.sources.snapshots import Snapshot
from orderloom.events.subscriptions import progress
from orderloom.events.subscriptions.leases import VACANT, new_holder
from orderloom.events.subscriptions.progress import Position
from orderloom.events.subscriptions.subscription import reached
from orderloom.views.definition.view import View
from orderloom.views.generations.difference import difference
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.position import Positions
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.status import view_statuses
from orderloom.views.projection.partitions import count_built, serve_partitions
from orderloom.views.projection.projector import Projector
from orderloom.views.projection.writers import Writers
from orderloom.views.reports import Difference, Rebuild

OnProgress = Callable[[str, int, int], None]
"""Told what is being read, how much of it is done, and how much there is."""

_sql = Statements(__file__)


def _unwatched(*_: object) -> None:
    pass


class Rebuilds:
    def __init__(
        self,
        registry: Registry,
        writers: Writers,
        positions: Positions,
        log: Log,
        pool_size: int,
        holdings: Holdings,
        backfills: Backfills,
    ) -> None:
        self._writers = writers
        self._db = writers.db
        self._positions = positions
        self._log = log
        self._pool_size = pool_size
        self._registry = registry
        self._holdings = holdings
        self._backfills = backfills

    async def start(self, name: str, *, holder: str | None = None) -> Generation:
        """Make the next generation with this code's newest version, for `holder` or any to fill.

        One that has never caught up is taken up again. Any other is replaced.
        """
        view = self._registry.views.newest(name)
        await self._registry.prepare(name)
        for each in await self._registry.of(name):
            if each.state == "next" and each.version == view.version:
                position = await self._positions.of(each)
                if not (position.caught_up or position.stopped):
                    return each
        if view.takers:
            await self._backfills.declare()
        async with self._db.transaction() as connection:
            await self._registry.lock(connection, name)
            generation = await self._registry.create(connection, view, "next")
            reserved = (holder, self._writers.timeout) if holder else None
            await progress.start_at(connection, generation.subscription, None, {}, reserved)
        self._writers.wakeups.send(VACANT)
        for each in await self._registry.of(name):
            if each.state in ("next", "loading") and each.id < generation.id:
                await self._registry.drop(each)
        return await self._registry.get(generation.id)

    async def run(
        self,
        name: str,
        snapshots: Sequence[Path] = (),
        on_progress: OnProgress = _unwatched,
        on_start: Callable[[int], None] = _unwatched,
    ) -> Rebuild:
        """Fill one here, and return when it has caught up. Another may be filling it already.

        The `snapshots` are backfilled first, so every view gets them. `on_start` is given the
        generation's id, for other processes to `help_with`.
        """
        for request in await self._requests_for(self._registry.views.newest(name), snapshots):
            await self._backfill(request, on_progress)
        holder = new_holder("rebuild")
        known = {each.id for each in await self._registry.all()}
        generation = await self.start(name, holder=holder)
        view = self._registry.require_code(generation)
        on_start(generation.id)
        async with (
            self._writers.for_projecting(self._pool_size) as own,
            in_background(
                Projector(
                    self._registry, own, self._holdings, self._log, generation, view, holder
                ).run()
            ),
        ):
            end = await self._await_end(generation, on_progress)
            for each in await self._holdings.unfilled():
                if each.generation == generation.id and self._registry.views.sources.has_export(
                    each.source
                ):
                    await self._backfill(Request(each.source), on_progress)
                    end = await self._await_end(generation, on_progress)
            await self._holdings.check_loses_nothing(await self._registry.live(name), generation)
            async with self._db.connection() as connection:
                await connection.execute(generation.sql(_sql.analyze))
            differs = await self.difference(generation.id)
        [status] = [
            each
            for view in await view_statuses(self._db, self._log)
            for each in view.generations
            if each.id == generation.id
        ]
        live = await self._positions.of(await self._registry.live(name))
        return Rebuild(
            view=name,
            generation=status,
            resumed=generation.id in known,
            difference=differs,
            live_is_behind=not reached(live.offsets, end),
        )

    async def help_with(self, generation_id: int) -> None:
        """Until cancelled, take this process's share of a generation's partitions."""
        generation = await self._registry.get(generation_id)
        view = self._registry.require_code(generation)
        async with self._writers.for_projecting(self._pool_size) as own:
            await serve_partitions(own, generation, view, new_holder("rebuild"))

    async def difference(self, generation_id: int) -> Difference:
        """How a generation's rows differ from the live ones. It reads both in full."""
        generation = await self._registry.get(generation_id)
        live = await self._registry.live(generation.view)
        return await difference(self._db, self._positions, live, generation)

    async def _requests_for(self, view: View, files: Sequence[Path]) -> list[Request]:
        """Every file is checked before any is published."""
        requests: dict[str, Request] = {}
        for file in files:
            header = Snapshot(file).header
            if header.source not in view.sources:
                cause = (
                    f"it is of {header.source}, and {view.name} reads: {', '.join(view.sources)}"
                )
            elif header.source in requests:
                cause = f"another of the files is of {header.source} too"
            elif header.log != (await self._log.bounds()).identity:
                cause = "it was taken beside another log. Use `orderloom backfill --from` for it"
            else:
                await FileListing(view.sources[header.source], file, self._log).check()
                requests[header.source] = Request(header.source, file=file)
                continue
            raise Invalid(f"{file} is refused: {cause}.")
        return list(requests.values())

    async def _backfill(self, request: Request, on_progress: OnProgress) -> None:
        await self._backfills.run(
            request, lambda it: on_progress(it.source, it.published, it.expected or it.published)
        )

    async def _await_end(self, generation: Generation, on_progress: OnProgress) -> Offsets:
        end = (await self._log.bounds()).end if generation.shape.sources else {}

        def done(position: Position) -> bool:
            return position.caught_up and reached(position.offsets, end) and not position.queued

        while True:
            position = await self._positions.wait(generation, done, 0.2)
            if position.stopped:
                raise Conflict(f"The rebuild has stopped: {position.stopped}")
            total = sum(end.values())
            on_progress("the log", min(sum(position.offsets.values()), total), total)
            if generation.partitions > 1:
                on_progress("the queue of rows", *await count_built(self._db, generation))
            if done(position):
                return end
