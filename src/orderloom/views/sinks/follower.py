"""Holding a sink's lease, and telling of its failures."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from asyncpg import UndefinedTableError

from orderloom.cluster.loops import in_background
from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import printable
from orderloom.db.pool import Database
from orderloom.errors import NotFound, OrderloomError, Unavailable
from orderloom.events.subscriptions.leases import Fenced, Lease, Term, new_holder
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.settings import Settings
from orderloom.views.generations.feed import Feed
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.position import PROJECTED
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.sight import owner_of
from orderloom.views.sinks.copies import Copy
from orderloom.views.sinks.feeding import Feeding
from orderloom.views.sinks.function import Function, FunctionStore
from orderloom.views.sinks.registry import Sink
from orderloom.views.sinks.store import Store

FILLED = "sink_filled"
"""The wake-up that follows when a sink has been given every row."""

_LONGEST_PAUSE = 4.0


class Follower:
    """It holds a lease of its own, so a store that is down or slow holds up nothing else."""

    def __init__(
        self,
        sink: Sink,
        subscription: Subscription,
        db: Database,
        registry: Registry,
        wakeups: Wakeups,
        settings: Settings,
        deployment: str,
    ) -> None:
        self._sink = sink
        self._subscription = subscription
        self._db = db
        self._registry = registry
        self._wakeups = wakeups
        self._settings = settings
        self._deployment = deployment
        self._pause = 0.0

    async def run(self, name: str) -> None:
        """Until cancelled, as the sink's only writer or as a standby."""
        seconds = self._settings.node_timeout
        lease = Lease(self._db, self._wakeups, self._subscription, new_holder(name), seconds)
        await lease.run(self._take_turn)

    async def _take_turn(self, term: Term) -> None:
        async with in_background(self._keep_lease(term)):
            try:
                await self._feed_live_generation(term)
            except (Fenced, NotFound):
                raise
            except UndefinedTableError:
                pass  # The generation has been dropped since, so another is live.
            except Exception as error:
                await self._note_failure(term, error)
                raise

    async def _feed_live_generation(self, term: Term) -> None:
        db, registry = self._db, self._registry
        copy = await Copy.of(db, self._subscription.id)
        copy.stay_in(self._sink.target.territory(self._sink.view))
        generation = await registry.live(self._sink.view)
        model = code.row_model if (code := registry.code_of(generation)) else None
        async with self._connected(term, generation) as store:
            feed = Feed(db, generation, words=store.searchable)
            feeding = Feeding(db, term, feed, store, copy)
            await feeding.take_over(owner_of(registry.views, generation), model, self._deployment)
            with self._wakeups.listen(PROJECTED) as alarm:
                await feeding.run(alarm, partial(self._wakeups.send, FILLED))

    @asynccontextmanager
    async def _connected(self, term: Term, generation: Generation) -> AsyncIterator[Store]:
        target = self._sink.target
        if isinstance(target, Function):
            feed, report = Feed(self._db, generation), partial(self._note_failure, term)
            yield FunctionStore(target, self._db, term, feed, report)
        else:
            async with target.connect(self._sink.view, self._settings) as store:
                yield store

    async def _note_failure(self, term: Term, error: Exception) -> None:
        known = isinstance(error, OrderloomError)
        cause = str(error) if known else f"{type(error).__name__}; the log has the place"
        copy = await Copy.of(self._db, self._subscription.id)
        self._pause = min(2 * self._pause + 0.1, _LONGEST_PAUSE) if copy.error else 0.0
        copy.error = printable(cause, 2000)
        async with term.transaction() as connection:
            await term.renew(connection)
            await copy.save(connection, self._subscription.id)
        await asyncio.sleep(self._pause)

    async def _keep_lease(self, term: Term) -> None:
        """A slow store is no reason for another process to take over."""
        with suppress(Fenced):
            while True:
                await asyncio.sleep(term.seconds / 3)
                with suppress(Unavailable):
                    await term.renew()
