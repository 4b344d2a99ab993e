"""Making the context that a step is given, from its order as it is stored."""

from functools import partial
from typing import Any

from pydantic_core import from_json

from orderloom.codec import roundtrip
from orderloom.errors import TooLarge
from orderloom.orders.client.details import checked_details
from orderloom.orders.definition.context import Context, Occasion
from orderloom.orders.definition.flow import Flow
from orderloom.orders.execution.recorder import patiently
from orderloom.orders.machine.state import OrderState, StepStatus, Work
from orderloom.orders.store.transitions import Assignment, OrderStore

MAX_AMENDMENTS = 1000

_NOT_REACHED = StepStatus.SCHEDULED


def read_on_arrival(flow: Flow[Any], order: Assignment) -> None:
    """Raises if the details or the results no longer fit their models."""
    if order.results:
        _results(flow, order)
    order.parsed_details = order.details, roundtrip.read(flow.details_type, order.details)


def _details(flow: Flow[Any], order: Assignment, text: str) -> Any:
    """No attempt may see what another has changed in memory, so only frozen ones are shared."""
    parsed = order.parsed_details
    if parsed is None or parsed[0] != text:
        parsed = text, roundtrip.read(flow.details_type, text)
    order.parsed_details = parsed if flow.has_frozen_details else None
    return parsed[1]


def _results(flow: Flow[Any], order: Assignment) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for position, state in enumerate(order.progress.steps):
        if state.status is _NOT_REACHED:
            continue
        if text := order.results.get(state.name):
            results[state.name] = flow.steps[position].read_result(text)
        elif state.child_flow and not state.skipped:
            results[state.name] = {}
        elif state.returned or state.resolved:
            results[state.name] = None
    return results


class _OfAttempt(Occasion, frozen=True):
    flow: Flow[Any]
    order: Assignment
    progress: OrderState
    position: int

    def now(self) -> float:
        return self.order.now()

    def reached_at(self) -> float:
        return self.progress.reached_at(self.position, self.order.inbox.begins_at)

    def amendment(self, details: Any) -> str:
        if self.work != "run" or self.progress.lanes:
            return super().amendment(details)
        if self.order.revision > MAX_AMENDMENTS:
            raise TooLarge(f"The order has had its limit of {MAX_AMENDMENTS:,} amendments")
        return checked_details(self.flow, details)[1].decode()


async def context_for(
    flow: Flow[Any], order: Assignment, position: int, work: Work, store: OrderStore, deps: Any
) -> Context[Any]:
    progress = order.progress
    state, details = progress.steps[position], order.details
    attempt, failure = state.attempts, None
    if work == "check":
        attempt = progress.lane(position).failures + 1
    elif work == "undo":
        attempt, failure = state.undo_attempts, progress.failure
        if state.revision != order.revision:
            details = await patiently(partial(store.earlier_details, order, state.revision))
    context: Context[Any] = Context(
        order.id,
        _details(flow, order, details),
        _results(flow, order),
        attempt,
        order.fence,
        failure,
        None,
        deps,
        _OfAttempt(flow.name, state.name, work, flow, order, progress, position),
    )
    if progress.handled.signals:
        context._signals = signals = await _signals_so_far(store, order, position)
        if state.signal and state.signal_position is not None:
            context.signal = from_json(signals[state.signal][0])
            context.signal_name = state.signal
    return context


async def _signals_so_far(
    store: OrderStore, order: Assignment, position: int
) -> dict[str, tuple[str, str]]:
    places = {
        step.signal: step.signal_position
        for step in order.progress.steps[: position + 1]
        if step.signal and step.signal_position is not None
    }
    if not places.items() <= order.signal_bodies.keys():
        order.signal_bodies = await patiently(lambda: store.signal_bodies(order, places))
    return {name: order.signal_bodies[name, place] for name, place in places.items()}
