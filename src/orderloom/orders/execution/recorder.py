"""Making what happened to an order durable, for as long as the order is this node's."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from random import random
from typing import TypeVar

import asyncpg

from orderloom.cluster.nodes import Node
from orderloom.db.lending.loan import Loan
from orderloom.errors import Unavailable
from orderloom.orders.machine.decide import Decision, Situation, decide
from orderloom.orders.machine.outcomes import Effects, Failed, Outcome
from orderloom.orders.machine.rules import Plan
from orderloom.orders.machine.state import Inbox
from orderloom.orders.store.transitions import Assignment, OrderStore, Transition, transition_of
from orderloom.telemetry.logs import log

T = TypeVar("T")

_OUTAGE_PAUSE = 0.1
_UNSTORABLE = Failed("error", "The database cannot store what the step returned or raised", False)


class OrderLost(Exception):
    """The order is no longer this node's."""


async def patiently(query: Callable[[], Awaitable[T]]) -> T:
    """Wait out an outage. The processor cancels the run if the lease ends first."""
    while True:
        try:
            return await query()
        except Unavailable:
            await asyncio.sleep(_OUTAGE_PAUSE)


class Recorder:
    """`order` is always as the database has it. Its `node` is None once it is released."""

    def __init__(self, store: OrderStore, node: Node, plan: Plan, order: Assignment) -> None:
        self.order = order
        self.node_id = order.node or ""
        self.handing_back = False
        self.readable = True
        self.decide_at: float | None = None
        """When the order, though it stays on this node, is to be decided again."""
        self.unsaved: Decision | None = None
        """What has been decided within an open transaction. Its next write tells of that too."""
        self._store = store
        self._node = node
        self._plan = plan
        self._turn: asyncio.Lock | None = None
        self._writer: object = None

    async def record(self, outcome: Outcome, position: int | None = None) -> None:
        """`position` is that of the step whose attempt has ended."""
        if self._turn:
            await self._take_turn()
        try:
            while self.order.node:
                decision, transition = self._decide(outcome, position, self.order.inbox)
                try:
                    if await self._store.save(transition):
                        self._apply(decision)
                        return
                except Unavailable:
                    await asyncio.sleep(_OUTAGE_PAUSE)
                except asyncpg.DataError as refusal:
                    if outcome is _UNSTORABLE or not (
                        decision.result or decision.message or decision.effects
                    ):
                        raise
                    log.error("the database refused a step's outcome", exc_info=refusal)
                    outcome = _UNSTORABLE
                if await self._catch_up():
                    return
        finally:
            if self._turn:
                self.end_turn()

    async def record_within(self, loan: Loan, outcome: Outcome | None, position: int) -> None:
        """Write in a step's transaction, and commit it. With no outcome, write only `unsaved`.

        If that raises, call `record` next. No sibling step writes until it has been called.
        """
        if self._turn:
            await self._take_turn()
        inbox = self.order.inbox
        while True:
            decision, transition = self._decide(outcome, position, inbox)
            transition = transition._replace(inbox_version=inbox.version)
            if await self._store.commit_within(loan, transition):
                break
            if await self._catch_up():
                raise OrderLost
            # The step may have signalled or cancelled its own order, which only it can see so far.
            # Or the next step has been paused.
            tried, inbox = inbox, await self._store.inbox_within(loan, self.order)
            if (inbox.version, {*inbox.paused}) == (tried.version, {*tried.paused}):
                raise asyncpg.SerializationError("The order has changed since the step's snapshot")
        self.order.inbox = inbox
        self._apply(decision)
        self.end_turn()

    def decide_ahead(self, outcome: Outcome) -> Decision | None:
        """The decision, if all that it does is start more work, so that saving it can wait.

        A pivot cannot start so, because the stored order would go on accepting cancels.
        """
        decision = self._decision(outcome, None, self.order.inbox, self.order.now())
        progress, effects = decision.progress, decision.effects
        goes_on = progress.in_flight in ("run", "check") and not decision.released
        amends = effects is not None and effects.details is not None
        if goes_on and not amends and progress.cancellable == self.order.progress.cancellable:
            return decision
        return None

    def order_ahead(self) -> Assignment:
        """As it will be once `unsaved` has been saved."""
        assert self.unsaved
        results = self.order.results | (self.unsaved.result or {})
        return replace(self.order, progress=self.unsaved.progress, results=results)

    async def abandon(self) -> None:
        await patiently(lambda: self._store.abandon(self.order))

    def take_turns(self) -> None:
        """From now on several tasks record, for the steps of a parallel group."""
        self._turn = self._turn or asyncio.Lock()

    def end_turn(self) -> None:
        if self._turn and self._writer is asyncio.current_task():
            self._writer = None
            self._turn.release()

    async def _take_turn(self) -> None:
        if self._turn and self._writer is not asyncio.current_task():
            await self._turn.acquire()
            self._writer = asyncio.current_task()

    def require_lease(self) -> None:
        if not self._node.holds_lease(self.node_id):
            raise OrderLost

    async def _catch_up(self) -> bool:
        """Learn why a write did not go through. True if it had, and only the answer was lost."""
        stored = await patiently(lambda: self._store.read(self.order.id))
        if stored is None or stored.fence != self.order.fence:
            raise OrderLost
        # Nobody else writes under this fence.
        committed = stored.version != self.order.version
        self.order = stored
        return committed

    def _decide(
        self, outcome: Outcome | None, position: int | None, inbox: Inbox
    ) -> tuple[Decision, Transition]:
        self.require_lease()
        now = self.order.now()
        decision = self._decision(outcome, position, inbox, now) if outcome else self.unsaved
        assert decision
        return decision, transition_of(self.order, decision, now)

    def _decision(
        self, outcome: Outcome, position: int | None, inbox: Inbox, now: float
    ) -> Decision:
        order, unsaved = self.order, self.unsaved
        situation = Situation(
            now,
            inbox,
            random(),
            self.handing_back or self._node.stopping.is_set(),
            self.readable,
            order.revision,
            order.permitted,
        )
        if unsaved:
            return _joined(unsaved, decide(self._plan, unsaved.progress, outcome, situation))
        return decide(self._plan, order.progress, outcome, situation, position)

    def _apply(self, decision: Decision) -> None:
        order, progress = self.order, decision.progress
        if progress.attention and not order.progress.attention:
            log.warning(
                "the order needs attention", step=progress.current_step, why=progress.attention
            )
        if order.progress.wait.permit and not progress.wait.permit:
            self._store.announce_free_permit()
        order.progress = progress
        order.version += 1
        if decision.result:
            order.results.update(decision.result)
        if decision.effects and decision.effects.details is not None:
            order.details = decision.effects.details
            order.revision += 1
        self.decide_at = None if decision.due_in is None else order.now() + decision.due_in
        if decision.released:
            order.node = None


def _joined(earlier: Decision, later: Decision) -> Decision:
    later.entries = earlier.entries + later.entries
    later.exits, later.poll = earlier.exits + later.exits, None
    if earlier.result:
        later.result = earlier.result | (later.result or {})
    if earlier.effects and earlier.effects.signal_keys:
        effects = later.effects or Effects()
        keys = earlier.effects.signal_keys | (effects.signal_keys or {})
        later.effects = replace(effects, signal_keys=keys)
    return later
