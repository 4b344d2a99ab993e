"""The dispatcher: gives due orders to nodes with room.

Any number can run. Each decides by what it last read, and the database refuses an assignment
whose order has moved since, or whose limit has closed.
"""

import asyncio
import math
from time import monotonic

from prometheus_client import Counter

from orderloom.cluster.loops import keep_running
from orderloom.cluster.nodes import Node
from orderloom.cluster.wakeups import Alarm, Polling, Wakeups
from orderloom.db.pacing import Pace, Sweep
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders import topics
from orderloom.orders.dispatch.allocation import QUICK_STAY, Lookahead, Place
from orderloom.orders.dispatch.backlog import Backlog, Round
from orderloom.orders.dispatch.gates import SLACK
from orderloom.orders.dispatch.survey import Survey, Surveyor
from orderloom.orders.dispatch.upkeep import Upkeep
from orderloom.settings import Settings

RECALL_AFTER = 0.5
"""Seconds that an order given in advance may wait on its node."""

_sql = Statements(__file__)
_permits = Counter("orderloom_limit_permits", "Orders that this process let pass.", ["limit"])


class Dispatcher:
    def __init__(self, db: Database, wakeups: Wakeups, node: Node, settings: Settings) -> None:
        self._db = db
        self._wakeups = wakeups
        self._actor = f"dispatcher on {node.name}"
        self._polling = Polling(settings.poll_interval)
        self._upkeep = Upkeep(db, wakeups, self._actor, settings)
        self._surveyor = Surveyor(db)
        self._backlog = Backlog()
        self._lookahead = Lookahead(monotonic())
        self._pace = Pace(spacing=0.008)
        # No order is handed out during a sweep, so its share of the time is lost to all of them.
        self._sweep = Sweep(rest=25)
        self._recalled_at = 0.0

    async def run(self) -> None:
        with self._wakeups.listen(topics.DISPATCH) as alarm:
            async with asyncio.TaskGroup() as group:
                group.create_task(keep_running("dispatch", lambda: self._dispatch_and_rest(alarm)))
                group.create_task(self._upkeep.run())

    async def _dispatch_and_rest(self, alarm: Alarm) -> None:
        began, rest = monotonic(), math.inf
        if self._sweep.due_in and (survey := await self._read_on()):
            # An order whose transaction committed late shows only in a sweep.
            rest = self._sweep.due_in
        else:
            with self._sweep.timed():
                survey = await self._surveyor.sweep(self._lookahead.extra)
                self._backlog.replace(survey.readings)

        round_ = self._backlog.share_out(survey, self._lookahead)
        given = await self._assign(round_) if round_.orders else []
        self._lookahead.observe(survey.nodes, given, monotonic())
        await self._recall(survey)
        if round_.room_left and (round_.cut_short or len(given) < len(round_.orders)):
            return

        if survey.nodes and all(node.load > node.capacity for node in survey.nodes):
            # Every node has work in hand, and fewer, larger rounds cost less.
            await asyncio.sleep(QUICK_STAY / 5)
        elif not round_.room_left and 0 < len(given) < sum(node.load for node in survey.nodes):
            # Every slot is taken. Let several come free, since a round for each would cost more
            # than the orders do. The pause grows with the round's own time: that is long when the
            # machine is busy, and then more orders at once would not run any faster.
            await asyncio.sleep(min(3 * (monotonic() - began), QUICK_STAY / 2))
        elif round_.room_left and any(node.load for node in survey.nodes):
            await self._pace.wait()
        if opening := self._backlog.gates.next_opening:
            rest = min(rest, (opening - survey.now).total_seconds() - (monotonic() - began))
        had_work = bool(given) or any(node.load for node in survey.nodes)
        await alarm.wait(max(min(rest, self._polling.pause(had_work=had_work)), 0.002))

    async def _read_on(self) -> Survey | None:
        """None if a dead node's orders are back at the queues' heads, where only a sweep looks."""
        survey = await self._surveyor.read_on(self._lookahead.extra, self._backlog.cursors())
        if any(not (node.alive or node.holdings) for node in survey.nodes):
            return None
        self._backlog.extend(survey.readings)
        return survey

    async def _assign(self, round_: Round) -> list[Place]:
        refused = set(
            await self._db.fetchval(
                _sql.assign,
                [order.id for order in round_.orders],
                [order.fence for order in round_.orders],
                round_.node_ids,
                round_.permits,
                self._surveyor.newest_fence,
                SLACK.total_seconds(),
                self._actor,
            )
        )
        given = []
        for order, node_id in zip(round_.orders, round_.node_ids, strict=True):
            gate = order.queue.gate
            if order.id not in refused:
                given.append((node_id, order.queue.flow, order.queue.tenant))
                if gate:
                    _permits.labels(gate[0]).inc()
            elif gate:
                self._backlog.gates.refused(gate)
        if given:
            self._wakeups.send(topics.ASSIGNED)
        return given

    async def _recall(self, survey: Survey) -> None:
        """A node that has turned slow must not spend its next slots on what it got in advance."""
        if monotonic() - self._recalled_at < RECALL_AFTER / 5:
            return
        self._recalled_at = monotonic()
        for node in survey.nodes:
            if (fences := self._lookahead.surplus(node)) and await self._db.fetchval(
                _sql.recall, node.id, fences, RECALL_AFTER, self._actor
            ):
                self._wakeups.send(topics.DISPATCH)
