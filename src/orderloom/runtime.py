"""An app connected to its databases and its log."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

from orderloom.cluster.readiness import Readiness
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.embedded import embedded_server
from orderloom.db.migrate import migrate
from orderloom.db.pool import Connection, Database
from orderloom.declarations import Declarations
from orderloom.erasure.erasures import Erasures
from orderloom.erasure.follower import FollowerSubscriber
from orderloom.erasure.places import Places
from orderloom.events.blanking import EventBlanker, guard_within
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Log
from orderloom.events.opening import open_log
from orderloom.events.producers.backfills.backfills import Backfills
from orderloom.events.producers.herald import Herald
from orderloom.events.producers.input_runner import Inputs
from orderloom.events.producers.producer import Producer
from orderloom.events.producers.relay import Relay
from orderloom.events.subscriptions.overview import Subscriptions
from orderloom.orders.client.orders import Orders
from orderloom.orders.schedules.control import ScheduleControl
from orderloom.reactions.client import Reactions
from orderloom.settings import Settings
from orderloom.views.client import ViewClient


@dataclass(frozen=True, eq=False)
class Runtime:
    """Roles, routes and commands unpack it. A class takes only the parts that it needs."""

    app: Declarations
    settings: Settings
    db: Database
    hot_db: Database
    """The same database, for the statements that every order passes through."""
    read_db: Database
    wakeups: Wakeups
    log: Log
    orders: Orders
    views: ViewClient
    reactions: Reactions
    inputs: Inputs
    backfills: Backfills
    subscriptions: Subscriptions
    migrated: list[str]
    """The migrations that this start applied."""

    def new_relay(self) -> Relay:
        return Relay(self.db, self.log, self.wakeups, self.settings, self.backfills)

    @cached_property
    def schedules(self) -> ScheduleControl:
        return ScheduleControl(self.app.schedules, self.db, self.wakeups)

    @cached_property
    def readiness(self) -> Readiness:
        return Readiness(self.hot_db, self.read_db)

    @cached_property
    def erasures(self) -> Erasures:
        timeout = self.settings.node_timeout
        places = Places(self.app, self.db, self.read_db, self.log, self.views, timeout)
        return Erasures(self.app, places, self.wakeups, self.settings)


@asynccontextmanager
async def open_runtime(app: Declarations, settings: Settings) -> AsyncIterator[Runtime]:
    """Connect, starting the embedded server and migrating where that is needed."""
    async with AsyncExitStack() as stack:

        async def open_database(url: str) -> Database:
            db = await stack.enter_async_context(Database.open(url, settings.pool_size))
            await db.check()
            migrated.extend(await migrate(db, allowed=settings.migrate_at_start))
            return db

        async def blank(connection: Connection, events: Mapping[int, Event]) -> dict[int, Event]:
            blanker = EventBlanker(
                app.sources, app.views.privacy, guard_within(settings.node_timeout)
            )
            return await blanker.blank(connection, events)

        migrated: list[str] = []
        if settings.database_url:
            url = settings.database_url.get_secret_value()
        else:
            url = await asyncio.to_thread(
                stack.enter_context, embedded_server(settings.embedded_folder)
            )
        db = read_db = await open_database(url)
        for scope, folder in app.migration_folders.items():
            migrated.extend(await migrate(db, scope, folder, allowed=settings.migrate_at_start))
        if settings.read_database_url:
            read_db = await open_database(settings.read_database_url.get_secret_value())

        wakeups = await stack.enter_async_context(Wakeups.open(db))
        log = await stack.enter_async_context(open_log(settings, db, wakeups))
        hot_db = await stack.enter_async_context(Database.open(url, settings.pool_size, hot=True))
        orders = Orders(app.flows, db, hot_db, wakeups, settings.poll_interval)
        producer = Producer(db, settings.service_name)
        herald = Herald(app.sources, producer, log)
        inputs = Inputs(app.producers, db, log, herald, wakeups, settings)
        backfills = Backfills(
            app.sources, app.producers, inputs, herald, log, wakeups, settings, blank
        )
        views = ViewClient(app.views, app.sinks, read_db, log, wakeups, settings, backfills, db=db)
        backfills.holders = views.holdings
        stack.push_async_callback(views.close)
        reactions = Reactions(app.reactions, app.dependencies, blank, db, log, wakeups, settings)
        subscribers = [inputs, views.subscriber, views.sinks, reactions, FollowerSubscriber(db)]
        subscriptions = Subscriptions(subscribers, read_db)
        yield Runtime(
            app,
            settings,
            db,
            hot_db,
            read_db,
            wakeups,
            log,
            orders,
            views,
            reactions,
            inputs,
            backfills,
            subscriptions,
            migrated,
        )
