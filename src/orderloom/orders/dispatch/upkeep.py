"""What a dispatcher does beside dispatching: taking orders back, marking late ones, and tidying."""

import asyncio
from time import monotonic

from orderloom.cluster.loops import keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pacing import Sweep, sleep_about
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders import metrics, topics
from orderloom.orders.dispatch.stranded import Stranded
from orderloom.orders.store.lateness import mark_late_orders
from orderloom.orders.store.transitions import OrderStore
from orderloom.settings import Settings
from orderloom.telemetry.logs import log

_FOLDS = ((5, 10), (2 * 3600, 3600), (7 * 86400, 86400))
"""In seconds, an age and a span: counts of ended orders that old are merged into one per span."""

_sql = Statements(__file__)


class Upkeep:
    def __init__(self, db: Database, wakeups: Wakeups, actor: str, settings: Settings) -> None:
        self._db = db
        self._wakeups = wakeups
        self._actor = actor
        self._node_timeout = settings.node_timeout
        self._stall_after = settings.stall_after
        self._stranded = Stranded(db, OrderStore(db, wakeups), patience=settings.node_timeout)
        self._blocked_sweep = Sweep()
        self._folded_at = monotonic()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(keep_running("takeover", self._take_back_and_rest))
            group.create_task(keep_running("stranded orders", self._stranded.flag_and_rest))
            group.create_task(keep_running("late orders", self._mark_late_and_rest))
            group.create_task(keep_running("tidying", self._tidy_and_rest))

    async def _take_back_and_rest(self) -> None:
        with self._blocked_sweep.timed():
            taken = await self._db.fetchval(_sql.take_back_blocked, self._stall_after, self._actor)
        if taken:
            log.warning("took back blocked orders", orders=taken)
            metrics.takeovers.inc(taken)
            self._wakeups.send(topics.DISPATCH)
        await sleep_about(max(self._blocked_sweep.due_in, min(self._node_timeout / 10, 1)))

    async def _mark_late_and_rest(self) -> None:
        await mark_late_orders(self._db, self._wakeups)
        await sleep_about(1)

    async def _tidy_and_rest(self) -> None:
        await self._db.execute(_sql.end_frozen_transactions, self._node_timeout * 0.8)
        if monotonic() - self._folded_at > 10:
            self._folded_at = monotonic()
            await self._db.execute(_sql.forget_open_limits)
            await self._db.execute(_sql.shorten_old_pauses)
            for age, span in _FOLDS:
                await self._db.execute(_sql.fold_endings, age, span)
            await self._db.execute(_sql.fold_exits)
            await self._db.execute(_sql.forget_old_exits)
        await sleep_about(self._node_timeout / 4)
