"""An app's reactions, connected: running them, watching them and mending them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import Any, cast

from orderloom.calls.lender import Lender
from orderloom.cluster.loops import keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.log.protocol import Log, LogBroken
from orderloom.events.subscriptions import letters, progress
from orderloom.events.subscriptions.leases import VACANT, Lease, Term, new_holder
from orderloom.events.subscriptions.letters import Blanker
from orderloom.events.subscriptions.progress import Position
from orderloom.events.subscriptions.subscriber import Particulars, Subscriber
from orderloom.events.subscriptions.subscription import Subscription, reached
from orderloom.reactions.attempts import ReactionAttempts
from orderloom.reactions.queue import QueuedEvent, ReactionQueue, Setback
from orderloom.reactions.registry import Rule, Rules
from orderloom.reactions.starts import Starts
from orderloom.reactions.worker import QUEUED, Worker
from orderloom.settings import Settings

_sql = Statements(__file__)


class Reactions(Subscriber):
    kind = "reaction"

    def __init__(
        self,
        rules: Rules,
        dependencies: Callable[[], AbstractAsyncContextManager[Any]],
        blank: Blanker,
        db: Database,
        log: Log,
        wakeups: Wakeups,
        settings: Settings,
    ) -> None:
        self.db = db
        self.declared = rules.by_name
        self._rules = rules
        self._dependencies = dependencies
        self._blank = blank
        self._log = log
        self._wakeups = wakeups
        self._settings = settings
        self._starts = Starts(db, log)

    # Running

    async def deploy(self) -> None:
        """Fix where each new reaction starts, before this process can commit any event."""
        await asyncio.gather(*(self._starts.deploy(rule.name) for rule in self._rules))

    async def run(self, node: str) -> None:
        """Until cancelled. One process works on each reaction, and the others stand by."""
        if not self._rules:
            return
        async with self._attempting() as attempts_of, asyncio.TaskGroup() as group:
            for rule in self._rules:
                group.create_task(self._serve(rule, attempts_of(rule), node))

    @asynccontextmanager
    async def _attempting(self) -> AsyncIterator[Callable[[Rule], ReactionAttempts]]:
        settings = self._settings
        async with (
            self._dependencies() as deps,
            Database.open(self.db.url, settings.pool_size, hot=True) as db,
        ):
            lender = Lender(db, settings.node_timeout)
            yield lambda rule: ReactionAttempts(rule, lender, deps, settings)

    async def _serve(self, rule: Rule, attempts: ReactionAttempts, node: str) -> None:
        wakeups, settings = self._wakeups, self._settings

        def explain(error: LogBroken) -> str:
            return (
                f"The log {error.what}. To go on with the events that it still has, "
                f"run `orderloom reactions resume {rule.name}`."
            )

        async def work(term: Term) -> None:
            queue = self._queue(term.subscription)
            worker = Worker(rule, term, queue, attempts, self._starts, self._log, wakeups, settings)
            await worker.run()

        async def hold() -> None:
            subscription, holder = await self._starts.deploy(rule.name), new_holder(node)
            lease = Lease(self.db, wakeups, subscription, holder, settings.node_timeout, explain)
            await lease.run(work)

        await keep_running(f"reaction {rule.name}", hold)

    # Watching

    async def particulars(self) -> Particulars:
        rules = self._rules.by_name
        sources = {each.id: rules[each.name].source.name for each in await self._deployed()}
        return {
            row["subscription"]: {**row, "source": sources.get(row["subscription"])}
            for row in await self.db.fetch(_sql.queues)
        }

    async def have_read(self, end: dict[int, int]) -> bool:
        """Whether each of this code's reactions has read the log that far."""
        positions = [await Position.of(self.db, each) for each in await self._deployed()]
        return all(reached(position.offsets, end) for position in positions)

    async def first_due(self) -> datetime | None:
        """When an event is next to be run, on the orders' clock. One that runs now is overdue."""
        ids = [each.id for each in await self._deployed()]
        return cast(datetime | None, await self.db.fetchval(_sql.first_due, ids))

    # Mending

    async def retry(self, subscription: Subscription, identity: int) -> str | None:
        rule = self._rules.by_name.get(subscription.name)
        if rule is None:
            return f"This process's code has no reaction named {subscription.name}"
        entry = await self._queue(subscription).dead(self.db, identity)
        if entry is None:
            await letters.clear(self.db, subscription, [identity])
            return None
        async with self._attempting() as attempts_of:
            setback = await attempts_of(rule).run(entry)
        if setback and await self._queue(subscription).committed([entry]):
            setback = None
        await self._settle(subscription, entry, setback, ran=True)
        return setback.cause if setback else None

    async def discard(self, subscription: Subscription, identity: int) -> None:
        """The later events of its key go on."""
        if entry := await self._queue(subscription).dead(self.db, identity):
            await self._settle(subscription, entry, None, ran=False)
        else:
            await super().discard(subscription, identity)

    async def resume(self, name: str) -> None:
        """Go on after the log has lost events, with those that it still has."""
        await self._starts.resume(await self.ready_for("resume", name))
        self._wakeups.send(VACANT)

    async def drop(self, name: str) -> None:
        """Forget one that the code no longer has, with its waiting events and dead letters."""
        subscription = await self.ready_for("drop", name)
        await self._starts.hold(subscription, None)
        await progress.remove(self.db, subscription)

    async def _settle(
        self, subscription: Subscription, entry: QueuedEvent, end: Setback | None, *, ran: bool
    ) -> None:
        async with self.db.transaction(idle_timeout=self._settings.node_timeout) as connection:
            await progress.lock(connection, subscription)
            settled = await self._queue(subscription).settle_retry(connection, entry, end)
            if settled and ran and end is None:
                await progress.count_applied(connection, subscription)
        self._wakeups.send(QUEUED)

    def _queue(self, subscription: Subscription) -> ReactionQueue:
        return ReactionQueue(self.db, subscription, self._blank)

    async def _deployed(self) -> list[Subscription]:
        return [each for each in await self.subscriptions() if each.name in self._rules.by_name]
