"""Doing one piece of the work that the state machine has started, for any order on this node."""

import asyncio
from contextlib import AbstractContextManager
from functools import cache, partial
from types import MethodType
from typing import Any

from pydantic_core import from_json, to_json

from orderloom.calls.call import Call, Kind
from orderloom.calls.code import Code
from orderloom.calls.lender import Lender
from orderloom.calls.outcomes import Returned
from orderloom.calls.runner import runner
from orderloom.cluster.nodes import Node
from orderloom.orders import metrics
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.orders.definition.steps import Step
from orderloom.orders.execution.commits import StepCommit
from orderloom.orders.execution.contexts import context_for
from orderloom.orders.execution.recorder import Recorder, patiently
from orderloom.orders.execution.returns import Attempt, outcome_of_value, setback_of_step
from orderloom.orders.machine.outcomes import Collected, Ended, Failed, Succeeded
from orderloom.orders.machine.state import Work
from orderloom.orders.store.transitions import Assignment, OrderStore
from orderloom.telemetry import traces
from orderloom.telemetry.logs import logged_step


class Attempts:
    def __init__(
        self, flows: Flows, store: OrderStore, lender: Lender, deps: Any, node: Node
    ) -> None:
        self._flows = flows
        self._store = store
        self._lender = lender
        self._deps = deps
        self._lease = node.timeout
        self._runner = runner()
        self._tracing = traces.is_tracing()

    async def make(
        self, flow: Flow[Any], recorder: Recorder, position: int, work: Work
    ) -> tuple[Ended | None, asyncio.Future[None] | None]:
        """How it ended, or None if it has committed together with its transition.

        If the user's code has been given up, a future comes with that, for when it has stopped.
        """
        order = recorder.order
        if work == "cancel_children":
            await patiently(partial(self._store.cancel_children, order))
            return Succeeded(), None
        if work == "collect_children":
            return await self._collect_children(order, flow.steps[position].name), None

        attempt, call = await self._prepare(flow, order, position, work)
        recorder.require_lease()
        if attempt.step.rules.transactional and work != "check":
            commit = StepCommit(attempt, call, recorder, partial(self._prepare, flow))
            ended = await commit.run(self._lender)
            for each in commit.earlier:
                _count(each, None)
            call = commit.call
        elif isinstance(outcome := await self._runner.run(call), Returned):
            ended = outcome.value
        else:
            ended = setback_of_step(attempt, outcome)
        _count(call, ended)
        return ended, call.stopped

    async def _prepare(
        self, flow: Flow[Any], order: Assignment, position: int, work: Work
    ) -> tuple[Attempt, Call]:
        step = flow.steps[position]
        logged_step.set(step.name)
        context = await context_for(flow, order, position, work, self._store, self._deps)
        attempt = Attempt(flow, position, step, work, context, order.priority)
        if name := step.rules.child_flow:
            chosen = await patiently(partial(self._store.chosen_version, name))
            attempt.child_flow = self._flows.in_use(name, chosen)
            attempt.secret = await patiently(self._store.secret_of_ids)
        code = self._code_for(step, work)
        # A bound method does what a `partial` would, at a third of the cost.
        call = Call(
            _kind(flow.name, work, step.name),
            order.id,
            MethodType(code.function, context),
            code.is_async,
            code.timeout,
            self._lease,
            MethodType(outcome_of_value, attempt),
        )
        if self._tracing:
            call.span = _span(attempt, order.traceparent)
        return attempt, call

    def _code_for(self, step: Step[Any, Any], work: Work) -> Code:
        if work == "check":
            return Code(step.options.get("when") or _always, step.forward.timeout)
        code = step.forward if work == "run" else step.backward
        assert code, "the state machine starts only work that the step has"
        return self._flows.stand_in(step.name, work, code) if self._flows.stand_in else code

    async def _collect_children(self, order: Assignment, step: str) -> Collected:
        ended = await patiently(lambda: self._store.children(order))
        started = from_json(order.results[step])
        # Of children in turn, those after the one that completed were never made.
        result = {key: ended[each["id"]] for key, each in started.items() if each["id"] in ended}
        any_complete = any(child.status == "COMPLETE" for child in result.values())
        return Collected(to_json(result).decode(), any_complete)


@cache
def _kind(flow: str, work: Work, step: str) -> Kind:
    return Kind("flow", flow, f"{work} {step}")


def _count(call: Call, ended: Ended | None) -> None:
    if call.seconds is not None:
        verdict = ended.reason if type(ended) is Failed else "ok"
        metrics.attempt_seconds.observe(call.seconds, call.kind, verdict)


def _span(attempt: Attempt, traceparent: str | None) -> AbstractContextManager[object]:
    name, context = attempt.step.name, attempt.context
    attributes: dict[str, str | int] = {
        "orderloom.order_id": context.order_id,
        "orderloom.flow": attempt.flow.name,
        "orderloom.step": name,
        "orderloom.attempt": context.attempt,
    }
    return traces.span(f"{attempt.work} {name}", traceparent, attributes)


async def _always(_: object) -> bool:
    return True
