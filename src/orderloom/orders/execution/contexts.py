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
from orderloom.orders.store.transitions import Assignment, Store

MAX_AMENDMENTS = 1000


def read_data(flow: Flow[Any], order: Assignment, details: str) -> tuple[Any, dict[str, Any]]:
    """The details and the results. Raises if they no longer fit their models."""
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
    return roundtrip.read(flow.details_type, details), results


async def context_for(
    flow: Flow[Any], order: Assignment, position: int, work: Work, store: Store, deps: Any
) -> Context[Any]:
    """Each is read afresh, so that no attempt sees what another has changed in memory."""
    progress = order.progress
    state, details = progress.steps[position], order.details
    if work == "undo" and state.revision != order.revision:
        details = await patiently(lambda: store.earlier_details(order, state.revision))
    attempt = state.undo_attempts if work == "undo" else state.attempts
    # The details were parsed when the order arrived, and its first step can use that copy.
    reading, order.unused_reading = order.unused_reading, None
    if reading is None or work != "run" or position:
        reading = read_data(flow, order, details)
    context: Context[Any] = Context(
        order.id,
        *reading,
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
        context._signal_texts = texts = await _signals_so_far(store, order, position)
        if state.signal and state.signal_position is not None:
            context.signal = from_json(texts[state.signal])
            context.signal_name = state.signal
    return context


async def _signals_so_far(store: Store, order: Assignment, position: int) -> dict[str, str]:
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
