"""Making the context that a step is given, from its order as it is stored."""

from functools import partial
from typing import Any

from pydantic_core import from_json

from orderloom.codec import roundtrip
from orderloom.errors import TooLarge
from orderloom.orders.client.submission import checked_details
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.flow import Flow
from orderloom.orders.execution.recorder import patiently
from orderloom.orders.machine.state import Work
from orderloom.orders.store.transitions import Assignment, OrderStore

MAX_AMENDMENTS = 1000


def read_on_arrival(flow: Flow[Any], order: Assignment) -> None:
    """Raises if the details or the results no longer fit their models."""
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
        if state.status == "SCHEDULED":
            continue
        if text := order.results.get(state.name):
            results[state.name] = flow.steps[position].read_result(text)
        elif state.child_flow and not state.skipped:
            results[state.name] = {}
        elif state.returned or state.resolved:
            results[state.name] = None
    return results


async def context_for(
    flow: Flow[Any], order: Assignment, position: int, work: Work, store: OrderStore, deps: Any
) -> Context[Any]:
    progress = order.progress
    state, details = progress.steps[position], order.details
    if work == "undo" and state.revision != order.revision:
        details = await patiently(lambda: store.earlier_details(order, state.revision))
    attempt = state.undo_attempts if work == "undo" else state.attempts
    context: Context[Any] = Context(
        order.id,
        _details(flow, order, details),
        _results(flow, order),
        progress.lane(position).failures + 1 if work == "check" else attempt,
        order.fence,
        progress.failure if work == "undo" else None,
        None,
        deps,
        (flow.name, state.name, work),
        order.now,
        progress.reached_at(position, order.inbox.begins_at),
    )
    if work == "run" and not progress.lanes:
        context._amend = partial(_check_amendment, flow, order)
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


def _check_amendment(flow: Flow[Any], order: Assignment, details: Any) -> str:
    if order.revision > MAX_AMENDMENTS:
        raise TooLarge(f"The order has had its limit of {MAX_AMENDMENTS:,} amendments")
    return checked_details(flow, details)[1].decode()
