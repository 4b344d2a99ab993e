"""One order's stay on one node: decide, save, do the work, and again until it is released."""

import asyncio
import hashlib
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

import asyncpg
import structlog

from orderloom.db.nodes import Node
from orderloom.db.pool import Connection, Database, is_broken
from orderloom.errors import Unavailable
from orderloom.orders import metrics
from orderloom.orders.attempts import Attempt, Attempts, failure_of
from orderloom.orders.context import Context
from orderloom.orders.flow import Flow
from orderloom.orders.machine import Decision, Situation, decide
from orderloom.orders.outcomes import Failed, Outcome, Overran, Resumed, Succeeded
from orderloom.orders.slots import Slots
from orderloom.orders.state import Work
from orderloom.orders.store import Assignment, Store, transition_of
from orderloom.telemetry.logs import log

T = TypeVar("T")

Interceptor = Callable[[Attempt], Attempt]


@dataclass(frozen=True)
class Workshop:
    """What all the runs on a node share."""

    node: Node
    store: Store
    slots: Slots
    attempts: Attempts
    step_db: Database
    deps: Any
    intercept: Interceptor | None


class _OrderLost(Exception):
    """The order is no longer this node's."""


class _RollBack(Exception):
    """Leaves a step's transaction without committing it."""


class Run:
    def __init__(self, workshop: Workshop, flow: Flow[Any], order: Assignment) -> None:
        self.order = order
        self.overrunning = False
        self._shop = workshop
        self._flow = flow
        self._plan = flow.plan
        self._node_id = order.node or ""
        self._slots = 0
        self._handing_back = False
        self._readable = True

    @property
    def has_lease(self) -> bool:
        return self._shop.node.holds_lease(self._node_id)

    async def perform(self) -> None:
        structlog.contextvars.bind_contextvars(order_id=self.order.id)
        try:
            await self._work_until_released()
        except _OrderLost:
            log.info("the order has passed to another node")
        except Exception as error:
            log.error("an order could not be processed and is given back", exc_info=error)
            await self._patiently(lambda: self._shop.store.abandon(self.order))
        finally:
            self._give_back_slots()

    async def _work_until_released(self) -> None:
        if earlier := self._shop.attempts.running.get(self.order.id):
            await self._report_overrun()
            await asyncio.wait([earlier])
            self.overrunning = False
        alone = self.order.progress.must_run_alone
        wanted = self._shop.slots.size if alone else 1
        await self._shop.slots.take(wanted)
        self._slots = wanted
        self._readable = self._is_readable()
        await self._record(Resumed())
        # The whole node is for the one attempt in doubt, not for the steps after it.
        self._handing_back = alone
        while self.order.node:
            if work := self.order.progress.in_flight:
                await self._do(work)
            else:
                await self._record(Resumed())
        if self.order.progress.status.ended:
            metrics.ended.labels(self._flow.name, self.order.progress.status).inc()

    # Doing the work

    async def _do(self, work: Work) -> None:
        attempt = await self._prepare(work)
        if attempt.step.rules.transactional and work != "check":
            outcome = await self._do_in_transaction(attempt)
        else:
            outcome = await self._call(attempt)
        if outcome:
            await self._record(outcome)

    async def _do_in_transaction(self, attempt: Attempt) -> Outcome | None:
        """None if the step has committed together with its transition."""
        idle_limit = self._shop.node.timeout * 0.8
        clock = self._shop.attempts.watchdog.clock
        outcome: Outcome = Resumed()
        took = 0.0
        try:
            async with self._shop.step_db.transaction(idle_timeout=idle_limit) as connection:
                attempt.context._connection, started = connection, clock()
                outcome = await self._call(attempt)
                took = clock() - started
                if not isinstance(outcome, Succeeded) or is_broken(connection):
                    raise _RollBack
                decision = await self._save_within(connection, outcome)
        except _RollBack:
            return outcome
        except asyncpg.PostgresError as error:
            return failure_of(error)
        except Unavailable:
            if isinstance(outcome, Failed) and outcome.reason in ("timeout", "rejected"):
                return outcome
            if took >= idle_limit:
                return Failed("timeout", f"Its transaction was idle for over {idle_limit:g} s")
            # Had the commit gone through after all, the guard on this loss will tell.
            self._handing_back = True
            return Resumed()
        self._shop.store.announce(transition_of(self.order, decision))
        self._apply(decision, self._result_of(outcome))
        return None

    async def _call(self, attempt: Attempt) -> Outcome:
        async def on_overrun() -> None:
            if attempt.context._connection and not is_broken(attempt.context._connection):
                attempt.context._connection.terminate()
            await self._report_overrun()

        self._require_lease()
        started = monotonic()
        outcome = await self._shop.attempts.run(attempt, on_overrun)
        self.overrunning = False
        metrics.observe_attempt(
            self._flow.name,
            attempt.step.rules.name,
            attempt.work,
            outcome.reason if isinstance(outcome, Failed) else "ok",
        )(monotonic() - started)
        return outcome

    async def _report_overrun(self) -> None:
        # It may never end, and must not keep an order that runs alone from ever starting.
        self._give_back_slots()
        self._handing_back = True
        await self._record(Overran())
        self.overrunning = True

    async def _prepare(self, work: Work) -> Attempt:
        order, progress = self.order, self.order.progress
        step, state = self._flow.steps[progress.position], progress.steps[progress.position]
        signal = None
        if (position := state.signal_position) is not None:
            signal = await self._patiently(lambda: self._shop.store.signal_body(order, position))
        # A hash, because gateways limit a key's length and alphabet, and ids are the caller's.
        run_key = hashlib.sha256(f"{self._flow.name}/{state.name}/{order.id}".encode()).hexdigest()[
            :32
        ]
        attempts = state.undo_attempts if work == "undo" else state.attempts
        context = Context(
            order.id,
            *self._read_data(),
            progress.failures + 1 if work == "check" else attempts,
            run_key if work == "run" else f"{run_key}-{work}",
            run_key,
            order.fence,
            progress.failure,
            signal,
            self._shop.deps,
        )
        attempt = Attempt(
            self._flow.name, step, work, step.code_for(work), context, order.traceparent
        )
        return self._shop.intercept(attempt) if self._shop.intercept else attempt

    def _read_data(self) -> tuple[Any, dict[str, Any]]:
        """Read afresh for each attempt, so that none sees what another changed in memory."""
        stored, results = self.order.results, {}
        for step, state in zip(self._flow.steps, self.order.progress.steps, strict=True):
            if state.name in stored:
                results[state.name] = step.result_type.validate_json(stored[state.name])
            elif state.returned or state.resolved:
                results[state.name] = None
        return self._flow.read_details(self.order.details), results

    def _is_readable(self) -> bool:
        try:
            self._read_data()
        except Exception as error:
            log.error("the order's details or results no longer fit their models", exc_info=error)
            return False
        return True

    # Saving

    async def _record(self, outcome: Outcome) -> None:
        result = self._result_of(outcome)
        while True:
            decision = self._decide(outcome)
            try:
                if await self._shop.store.save(transition_of(self.order, decision, result)):
                    self._apply(decision, result)
                    return
            except Unavailable:
                await asyncio.sleep(0.1)
            except asyncpg.DataError as refusal:
                if not (result or decision.message) or outcome == _UNSTORABLE:
                    raise
                log.error("the database refused a step's outcome", exc_info=refusal)
                outcome, result = _UNSTORABLE, None
            if await self._catch_up():
                return

    async def _save_within(self, connection: Connection, outcome: Outcome) -> Decision:
        while True:
            decision = self._decide(outcome)
            transition = transition_of(self.order, decision, self._result_of(outcome))
            if await self._shop.store.save_within(connection, transition):
                return decision
            if await self._catch_up():
                raise _OrderLost

    async def _catch_up(self) -> bool:
        """Learn why a write did not go through. True if it had, and only the answer was lost."""
        stored = await self._patiently(lambda: self._shop.store.read(self.order.id))
        if stored is None or stored.fence != self.order.fence:
            raise _OrderLost
        # Nobody else writes under this fence.
        committed = stored.version != self.order.version
        self.order = stored
        return committed

    def _decide(self, outcome: Outcome) -> Decision:
        self._require_lease()
        order = self.order
        handing_back = self._handing_back or self._shop.node.stopping.is_set()
        situation = Situation(order.now, order.inbox, random.random(), handing_back, self._readable)
        return decide(self._plan, order.progress, outcome, situation)

    def _apply(self, decision: Decision, result: dict[str, str] | None) -> None:
        order = self.order
        if decision.progress.attention and not order.progress.attention:
            log.warning(
                "the order needs attention",
                step=decision.progress.current_step,
                why=decision.progress.attention,
            )
        order.progress = decision.progress
        order.version += 1
        if result:
            order.results.update(result)
        if decision.released:
            order.node = None

    def _result_of(self, outcome: Outcome) -> dict[str, str] | None:
        if isinstance(outcome, Succeeded) and outcome.result is not None:
            return {self._plan[self.order.progress.position].name: outcome.result}
        return None

    async def _patiently(self, query: Callable[[], Awaitable[T]]) -> T:
        """Wait out an outage. The processor cancels the run if the lease ends first."""
        while True:
            try:
                return await query()
            except Unavailable:
                await asyncio.sleep(0.1)

    def _require_lease(self) -> None:
        if not self.has_lease:
            raise _OrderLost

    def _give_back_slots(self) -> None:
        self._shop.slots.give_back(self._slots)
        self._slots = 0


_UNSTORABLE = Failed("error", "The database cannot store what the step returned or raised", False)
