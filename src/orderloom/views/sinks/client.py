"""What the roles, the API, the command line and the console do with sinks."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from datetime import datetime
from functools import partial
from time import monotonic

import asyncpg

from orderloom.cluster.loops import in_background, keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.events.subscriptions import letters, progress
from orderloom.events.subscriptions.leases import COMMAND
from orderloom.events.subscriptions.subscriber import Particulars, Subscriber
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.settings import Settings
from orderloom.views.definition.shape import Shape
from orderloom.views.generations import feed
from orderloom.views.generations.feed import Feed
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.position import PROJECTED
from orderloom.views.generations.registry import Registry
from orderloom.views.query.filters import Query
from orderloom.views.query.finding import is_fresh
from orderloom.views.query.ranking import Ranking
from orderloom.views.reports import Reconciliation, SourceDrift
from orderloom.views.sinks import copies
from orderloom.views.sinks.checking import StoreCheck
from orderloom.views.sinks.follower import FILLED, Follower
from orderloom.views.sinks.function import forget_keys, holds_refused_rows
from orderloom.views.sinks.registry import Sink, Sinks
from orderloom.views.sinks.searching import Searcher
from orderloom.views.sinks.store import Server

PATIENCE = 10.0
"""Seconds that a sink gets to catch up, for whoever waits for it."""

_PRUNE_EVERY = 60.0

_States = dict[str, asyncpg.Record]
"""By the names of their sinks."""


class SinkClient(Subscriber):
    kind = "sink"

    def __init__(
        self, sinks: Sinks, db: Database, registry: Registry, wakeups: Wakeups, settings: Settings
    ) -> None:
        self.db = db
        self.deployment: str | None = None
        """In place of the database's own id, for throwaway databases that share their stores."""
        self._sinks = {
            sink.name: sink
            for sink in sinks
            if settings.external_sinks or not isinstance(sink.target, Server)
        }
        self.declared = self._sinks
        for sink in self._sinks.values():
            if isinstance(sink.target, Server):
                sink.target.check_settings(settings)
        self._registry = registry
        self._wakeups = wakeups
        self._settings = settings
        self._subscriptions: dict[str, Subscription] = {}
        self._searcher = Searcher(self._sinks.values(), db, settings, self._subscription_of)

    async def run(self, name: str) -> None:
        """Feed every sink whose code this is, as `name`, until cancelled."""

        async def prune() -> None:
            await asyncio.sleep(_PRUNE_EVERY)
            await feed.prune(self.db)

        async with asyncio.TaskGroup() as group:
            group.create_task(keep_running("pruning of changes", prune))
            for sink in self._sinks.values():
                group.create_task(keep_running(sink.name, partial(self._follow, sink, name)))

    async def close(self) -> None:
        await self._searcher.close()

    # For operators

    async def subscriptions(self) -> list[Subscription]:
        """Also those of sinks whose code this process lacks."""
        states = await self._states()
        return [Subscription(row["subscription"], self.kind, name) for name, row in states.items()]

    async def particulars(self) -> Particulars:
        max_lags = {each.id: each.shape.max_lag for each in await self._registry.all()}
        return {
            row["subscription"]: {
                "view": row["view"],
                "target": self._sinks[name].target.kind if name in self._sinks else None,
                "as_of": row["as_of"],
                "lag_seconds": max((row["now"] - row["behind_since"]).total_seconds(), 0),
                "fresh": not (row["error"] or row["stale_because"])
                and is_fresh(row["as_of"], row["now"], max_lags.get(row["live"], 0)),
                "filling": not row["following"],
                "drift": row["drift"],
                "error": row["error"],
            }
            for name, row in (await self._states()).items()
        }

    async def refill(self, name: str) -> None:
        """Have it given every row again."""
        subscription = await self.ready_for("refill", name)
        async with self.db.transaction() as connection:
            await progress.start_at(connection, subscription, None, {})
            await copies.start_over(connection, subscription.id)

    async def drop(self, name: str) -> None:
        """Forget a sink whose code is gone. Its store stays as it is, out of reach of erasures."""
        subscription = await self.ready_for("drop", name)
        async with self.db.transaction() as connection:
            await progress.remove(connection, subscription)
            await copies.remove(connection, subscription.id)
            await forget_keys(connection, subscription.id)

    async def retry(self, subscription: Subscription, identity: int) -> str | None:
        letter = await letters.read(self.db, subscription, identity)
        if letter and letter.row_key:
            view = (await self._states())[subscription.name]["view"]
            await Feed(self.db, await self._registry.live(view)).repeat([letter.row_key])
            if not await self._has_caught_up(subscription.name):
                return "The sink is failing or far behind. It tries the row when it has caught up."
            letter = await letters.read(self.db, subscription, identity)
        return letter.cause if letter else None

    async def check(self, generation: Generation, report: Reconciliation, repair: bool) -> None:
        """Add each of the view's stores to a reconciliation. A function cannot be asked."""
        for sink in self._sinks.values():
            if sink.view == generation.view and isinstance(sink.target, Server):
                drift = SourceDrift(source=f"sink {sink.name}", is_sink=True)
                report.sources.append(drift)
                catch_up = partial(self._has_caught_up, sink.name)
                subscription, rows = await self._subscription_of(sink), Feed(self.db, generation)
                try:
                    async with sink.target.connect(sink.view, self._settings) as store:
                        check = StoreCheck(self.db, subscription.id, rows, store, catch_up)
                        await check.run(report, drift, repair)
                except Unavailable as error:
                    drift.unchecked = str(error)

    # For whoever has changed rows

    async def lacking(self, since: datetime, patience: float = PATIENCE) -> list[str]:
        """The sinks that may still hold an older state of a row that has changed since that time.

        Such a row's dead letter counts, except in a store, which keeps nothing of a refused row.
        So does any dead letter whose row a function took before: nobody knows whose values it had.
        """
        behind = await self._catch_up(await self._states(), patience)
        refusing = [
            name
            for name, state in (await self._states()).items()
            if state["refused_at"]
            if not (name in self._sinks and isinstance(self._sinks[name].target, Server))
            if state["refused_at"] >= since
            or await holds_refused_rows(self.db, state["subscription"])
        ]
        return sorted({*behind, *refusing})

    async def follow_switch(self, view: str) -> None:
        """After a promotion or a rollback: give the sinks that are being fed a moment to switch."""
        states = (await self._states()).items()
        fed = [name for name, state in states if state["view"] == view and state["holder"]]
        self._wakeups.send(PROJECTED)
        await self._behind(fed, PATIENCE, _is_failing)

    async def caught_up(self) -> bool:
        """Whether this code's sinks have all rows. One that is failing is not waited for."""
        return all(map(_is_failing, (await self._behind(self._sinks, 0)).values()))

    # For searches

    def searches(self, view: str) -> bool:
        """Whether the view has a sink that can."""
        return view in self._searcher.sinks

    async def rank(self, view: str, shape: Shape, query: Query) -> Ranking | None:
        return await self._searcher.rank(view, shape, query)

    async def catch_up(self, view: str, deadline: float) -> bool:
        sink = self._searcher.sinks.get(view)
        return not (sink and await self._behind([sink.name], deadline - monotonic(), _is_failing))

    async def _has_caught_up(self, name: str) -> bool:
        return not await self._catch_up([name])

    async def _catch_up(self, names: Collection[str], patience: float = PATIENCE) -> _States:
        """Like `_behind`, and meanwhile this process feeds those that nobody else does."""
        async with AsyncExitStack() as stack:
            for name, state in (await self._states()).items():
                if name in names and name in self._sinks and not state["holder"]:
                    following = self._follow(self._sinks[name], COMMAND)
                    await stack.enter_async_context(in_background(following))
            self._wakeups.send(PROJECTED)
            return await self._behind(names, patience)

    async def _behind(
        self,
        names: Collection[str],
        patience: float,
        hopeless: Callable[[asyncpg.Record], bool] = lambda _: False,
    ) -> _States:
        """Those that do not get, within that time, every change that has been committed by now."""
        if not names:
            return {}
        began, heads = monotonic(), await copies.heads(self.db)
        with self._wakeups.listen(FILLED) as alarm:
            while True:
                behind = {
                    name: state
                    for name, state in (await self._states()).items()
                    if name in names
                    if not state["following"]
                    or state["settled"] < heads.get(state["generation"], 0)
                }
                if all(map(hopeless, behind.values())) or monotonic() - began >= patience:
                    return behind
                await alarm.wait(min(0.03 + (monotonic() - began) / 30, 0.5))

    async def _follow(self, sink: Sink, name: str) -> None:
        deployment = self.deployment or await copies.deployment(self.db)
        parts = self.db, self._registry, self._wakeups, self._settings, deployment
        await Follower(sink, await self._subscription_of(sink), *parts).run(name)

    async def _subscription_of(self, sink: Sink) -> Subscription:
        if sink.name not in self._subscriptions:
            subscription = await progress.subscribe(self.db, self.kind, sink.name)
            await copies.add(self.db, subscription.id, sink.name, sink.view)
            self._subscriptions[sink.name] = subscription
        return self._subscriptions[sink.name]

    async def _states(self) -> _States:
        for sink in self._sinks.values():
            await self._subscription_of(sink)
        return {row["name"]: row for row in await copies.states(self.db)}


def _is_failing(state: asyncpg.Record) -> bool:
    return state["error"] is not None
