"""What the API, the command line and the console do with views."""

import asyncio
from time import monotonic
from typing import Any

from orderloom.cluster.loops import keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pacing import sleep_about
from orderloom.db.pool import Database
from orderloom.events.log.protocol import Log
from orderloom.events.producers.backfills.backfills import Backfills
from orderloom.settings import Settings
from orderloom.views.definition.shape import Shape, views_below
from orderloom.views.definition.views import Views
from orderloom.views.generations import status
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.position import Positions
from orderloom.views.generations.reading import RowReader
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.sight import Sight
from orderloom.views.generations.switching import Switch
from orderloom.views.projection import doubts, forgetting
from orderloom.views.projection.dead_letters import ViewSubscriber
from orderloom.views.projection.erasing import GenerationEraser
from orderloom.views.projection.rebuilds import Rebuilds
from orderloom.views.projection.supervisor import Supervisor
from orderloom.views.projection.writers import Writers
from orderloom.views.query.tokens import ReaderTokens
from orderloom.views.reconcile.reconciliation import DEFAULT_SAMPLE, Reconciler
from orderloom.views.reconcile.source_check import Means
from orderloom.views.reports import (
    PersonalData,
    Reconciliation,
    RowAnswer,
    RowCount,
    RowPage,
    ViewStatus,
)
from orderloom.views.sinks.client import SinkClient
from orderloom.views.sinks.live import LiveViews
from orderloom.views.sinks.registry import Sinks


class ViewClient:
    def __init__(
        self,
        views: Views,
        sinks: Sinks,
        read_db: Database,
        log: Log,
        wakeups: Wakeups,
        settings: Settings,
        backfills: Backfills,
        *,
        db: Database,
    ) -> None:
        """`db` is the main database, which may be `read_db` too."""
        self._views = views
        self._db = read_db
        self._log = log
        self._settings = settings
        registry = self.registry = Registry(views, read_db, db, wakeups, settings.node_timeout)
        writers = self.writers = Writers(views, read_db, wakeups, settings.node_timeout)
        positions = self.positions = Positions(read_db, wakeups, settings.poll_interval)
        self.subscriber = ViewSubscriber(registry, writers, self.statuses)
        self.eraser = GenerationEraser(registry, writers, positions)
        self.sinks = SinkClient(sinks, read_db, registry, wakeups, settings)
        self._backfills = backfills
        holdings = self.holdings = Holdings(registry, read_db, log, backfills)
        means = Means(writers, positions, holdings, backfills, log, db)
        self._reconciler = Reconciler(registry, means, settings, self.sinks.check)
        self.rebuilds = Rebuilds(
            registry, writers, positions, log, settings.pool_size, holdings, backfills
        )
        self._switch = Switch(registry, positions, log, holdings)
        self.reader = RowReader(registry, self.sinks, read_db, db, wakeups, settings.poll_interval)
        self.live = LiveViews(read_db, registry, wakeups)
        self.tokens = ReaderTokens(db, views)

    async def close(self) -> None:
        await self.live.close()
        await self.sinks.close()

    async def prepare(self) -> None:
        """Called at every start: refuse a changed definition, create what is missing."""
        await self.registry.prepare()

    async def project(self, name: str) -> None:
        """Keep every generation whose code this is up to date, as `name`, until cancelled."""
        if not self._views.names:
            return
        async with (
            self.writers.for_projecting(self._settings.pool_size) as writers,
            asyncio.TaskGroup() as group,
        ):
            group.create_task(
                Supervisor(self.registry, writers, self.holdings, self._log, name).run()
            )
            group.create_task(self.sinks.run(name))
            group.create_task(keep_running("mending views", self._mend))
            if self._settings.reconcile_interval:
                group.create_task(keep_running("reconciliation", self._reconcile_those_due))

    async def caught_up(self) -> bool:
        """Whether those generations have applied the log to its end, and rebuilt all they must.

        Their sinks must have it all too. One that has stopped or is failing is not waited for.
        """
        projected = await status.caught_up(self._db, self._log, self.registry)
        return projected and await self.sinks.caught_up()

    async def is_mending(self) -> bool:
        """Whether a backfill or a repair is on its way. One that has failed does not count."""
        return await self._backfills.jobs.is_busy() or await doubts.any_open(self._db)

    async def rows(self, view: str, /, **query: Any) -> RowPage:
        """`query` takes what the route's query string does, as text or as Python values."""
        return await self.reader.page(view, query)

    async def row(self, view: str, key: str, *, read_token: str | None = None) -> RowAnswer:
        return await self.reader.row(view, key, read_token)

    async def count(self, view: str, /, **query: Any) -> RowCount:
        return await self.reader.count(view, query)

    async def shape(self, view: str) -> Shape:
        """The columns, indexes and search fields of the live generation."""
        return (await self.registry.live(view)).shape

    async def hides(self, view: str, sight: Sight) -> bool:
        """Whether some of its fields are kept from a caller with this sight."""
        return sight.hidden(self._views, await self.registry.live(view)) is not None

    async def statuses(self) -> list[ViewStatus]:
        statuses = await status.view_statuses(self._db, self._log)
        if new := set(self._views.names) - {each.name for each in statuses}:
            await self.registry.prepare(*new)
            statuses = await status.view_statuses(self._db, self._log)
        # A message that an input could not read is missing from each view of its types.
        if (inputs := self._backfills.inputs).declared:
            for each in statuses:
                shape = await self.shape(each.name)
                types = {name for stored in shape.parameters for name in stored.types}
                each.dead_letters += await inputs.dead_letters_of(types)
        return statuses

    async def status(self, view: str) -> ViewStatus:
        for each in await self.statuses():
            if each.name == view:
                return each
        raise self._views.unknown(view)

    async def promote(self, view: str, generation: int | None = None) -> ViewStatus:
        """Make the next generation the live one, if it has come as far."""
        await self._switch.promote(view, generation)
        await self.sinks.follow_switch(view)
        return await self.status(view)

    async def rollback(self, view: str) -> ViewStatus:
        """Make the previous generation the live one again, if it has kept up."""
        await self._switch.rollback(view)
        await self.sinks.follow_switch(view)
        return await self.status(view)

    async def drop(self, view: str, generation: int | None = None) -> list[int]:
        """Drop that generation; or else the previous one, or else the next. Returns their ids."""
        return await self._switch.drop(view, generation)

    async def reconcile(
        self, view: str, *, sample: int | None = DEFAULT_SAMPLE, repair: bool = False
    ) -> Reconciliation:
        """Check the live generation against its sources' exports: all of it if `sample` is None.

        A relay and a projector must be running, so that changes in flight can be told from drift.
        """
        generation = await self.registry.live(view)
        code = self.registry.require_code(generation)
        return await self._reconciler.reconcile(generation, code, sample, repair)

    async def forget_removed_rows(self) -> None:
        """Drop the keys of removed rows from the feeds of the views that may hold personal data."""
        personal = [
            each
            for each in await self.registry.all()
            if any(
                stored.privacy.fields or stored.inherits_personal
                for stored in each.shape.parameters
            )
        ]
        await forgetting.forget_removed_rows(self.writers, personal)

    async def personal_data(self) -> list[PersonalData]:
        """Of every version that this code defines or that has a generation."""
        views, generations = self._views, await self.registry.all()
        shapes = {(each.view, each.version): each.shape for each in generations}
        shapes |= {(view.name, view.version): views.shape(view) for view in views}
        live = {(each.view, each.version) for each in generations if each.state == "live"}
        read = {name: views.shape(views.newest(name)) for name in views.names}
        read |= {name: shapes[name, version] for name, version in live}
        return [
            PersonalData(
                view=name,
                version=version,
                source=source,
                field=str(field),
                person=".".join(field.of or ["key"]),
                through=through,
                live=(name, version) in live,
            )
            for (name, version), shape in sorted(shapes.items(), key=lambda item: item[0])
            for through, its in [(None, shape), *((n, read[n]) for n in views_below(shape, read))]
            for source, privacy in {each.source: each.privacy for each in its.parameters}.items()
            for field in privacy.fields
        ]

    async def _mend(self) -> None:
        """Have the exports bring what the views lack, or doubt."""
        for each in await self.holdings.unfilled():
            if each.source in self._views.sources.names:
                await self._backfills.fill(each.source, each.created_at, each.lost_at)
        began = monotonic()
        await self._reconciler.settle_doubts()
        # An export that cannot be asked for some keys is read whole, so it gets rests.
        await sleep_about(max(monotonic() - began, 1))

    async def _reconcile_those_due(self) -> None:
        interval = self._settings.reconcile_interval
        await asyncio.sleep(min(interval, 30))
        for generation in await self.registry.all():
            if generation.state == "live" and (view := self.registry.code_of(generation)):
                await self._reconciler.reconcile_if_due(generation, view, interval)
