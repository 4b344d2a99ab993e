"""What the value that a user's code has returned, or its failure, means for its order."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from msgspec import Struct
from pydantic import ValidationError
from pydantic_core import to_json

from orderloom.calls.outcomes import ConnectionLost, Deferred, Raised, TimedOut
from orderloom.codec import roundtrip
from orderloom.codec.storable import check_name, printable
from orderloom.durations import LONGEST
from orderloom.errors import Invalid, TooLarge
from orderloom.orders.client import naming
from orderloom.orders.client.submission import NewOrder
from orderloom.orders.definition.context import Context, KeepWaiting
from orderloom.orders.definition.desk import Submission
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.limits import hashed_key
from orderloom.orders.definition.steps import Step
from orderloom.orders.execution.errors import setback_of, ungrouped
from orderloom.orders.execution.recorder import OrderLost
from orderloom.orders.machine.outcomes import (
    Checked,
    Effects,
    Ended,
    Failed,
    SignalDropped,
    Succeeded,
)
from orderloom.orders.machine.state import OrderStatus, Work
from orderloom.orders.reports import Child

MAX_CHILDREN = 10_000
MAX_CHILDREN_BYTES = 32 * 1024 * 1024
MAX_CHILD_KEY_LENGTH = 200

_DONE = Succeeded()
_NEVER_RAN = Failed(
    "error",
    "It returned a function, a generator or unawaited coroutines, so their code never ran",
    retryable=False,
    cause="never_ran",
)


class Attempt(Struct):
    flow: Flow[Any]
    position: int
    step: Step[Any, Any]
    work: Work
    context: Context[Any]
    priority: int
    child_flow: Flow[Any] | None = None
    """The version that its children take."""
    secret: bytes = b""
    """The database's, after which its children are named."""


def outcome_of_value(attempt: Attempt, value: Any) -> Ended:
    if value is not None and _is_still_to_run(value, attempt.work):
        return _NEVER_RAN
    if attempt.work == "check":
        return _checked(attempt) if value else Checked(applies=False)
    if attempt.work == "undo":
        return _DONE
    step = attempt.step
    try:
        if attempt.child_flow:
            return _children(value, attempt, attempt.child_flow)
        result = None if value is None and step.may_return_none else step.encode_result(value)
    except Exception as error:
        cause = Invalid.from_validation(error) if isinstance(error, ValidationError) else error
        what = "children cannot be started" if step.rules.child_flow else "result cannot be stored"
        # Running the step again would repeat its effect and end the same way.
        return Failed("error", printable(f"The {what}: {cause}"), False, "unstorable")
    keys = _signal_keys(attempt, result) if attempt.flow.keyed_signals else None
    if keys or attempt.context._amended:
        return Succeeded(result, Effects(attempt.context._amended, None, keys))
    return _DONE if result is None else Succeeded(result)


def setback_of_step(
    attempt: Attempt, outcome: Raised | TimedOut | Deferred | ConnectionLost
) -> Ended:
    rules, work = attempt.step.rules, attempt.work
    error = ungrouped(outcome.error) if isinstance(outcome, Raised) else None
    if isinstance(error, OrderLost):
        raise error
    if isinstance(error, KeepWaiting) and rules.signal and work == "run":
        return SignalDropped(_amendment_of(attempt) if attempt.context._amended else None)
    setback = setback_of(outcome, transactional=rules.transactional, operation=work)
    if work == "undo" and isinstance(setback, Failed) and setback.reason == "rejected":
        return replace(setback, retryable=True)
    return setback


def _amendment_of(attempt: Attempt) -> Effects:
    """For a step that goes on to wait. The new details may give its signals other keys."""
    if attempt.context._amended is None:
        return Effects()
    keys = attempt.flow.signal_keys(_as_amended(attempt), attempt.position)
    return Effects(attempt.context._amended, signal_keys=keys or None)


def _is_still_to_run(value: object, work: Work) -> bool:
    if work == "undo":
        # What an undo returns is never stored, so nothing else would notice what it holds.
        if inspect.isroutine(value) or isinstance(value, partial):
            return True
        if isinstance(value, (dict, list, set, tuple)):
            items = value.values() if isinstance(value, dict) else value
            return any(map(inspect.iscoroutine, items))
    if isinstance(value, (list, tuple)):
        return bool(value) and inspect.iscoroutine(value[0])
    if isinstance(value, (GeneratorType, map, filter)):
        # A step may return `(line.sku for line in lines)`, because storing its result runs that.
        return work != "run" or getattr(value, "__name__", "<genexpr>") != "<genexpr>"
    # `_recreate_cm` marks what a function under `@contextmanager` returns.
    return isinstance(value, AsyncGeneratorType) or hasattr(type(value), "_recreate_cm")


def _checked(attempt: Attempt) -> Checked:
    step, context = attempt.step, attempt.context
    moment = at(context) if (at := step.options.get("at")) else None
    if not (moment is None or (isinstance(moment, datetime) and moment.tzinfo)):
        raise TypeError(f"The `at` of step {step.name} must return a datetime with a time zone")
    if moment and moment.timestamp() > context.now.timestamp() + LONGEST:
        raise ValueError(f"The `at` of step {step.name} must be at most ten years from now")
    signals = attempt.flow.keyed_signals.get(attempt.position, ())
    keys = {signal.name: signal.key_of(context) for signal in signals}
    return Checked(
        applies=True,
        starts_at=moment.timestamp() if moment else None,
        limit_key=hashed_key(step.limit.key(context)) if step.limit and step.limit.key else "",
        effects=Effects(signal_keys=keys) if keys else None,
    )


def _signal_keys(attempt: Attempt, result: str | None) -> dict[str, str]:
    """The keys of later steps' signals that can be worked out from this step's result."""
    step, flow, context = attempt.step, attempt.flow, attempt.context
    if attempt.position >= max(flow.keyed_signals):
        return {}
    results = {**context.results, step.name: result and step.read_result(result)}
    return flow.signal_keys(replace(_as_amended(attempt), results=results), attempt.position + 1)


def _as_amended(attempt: Attempt) -> Context[Any]:
    context = attempt.context
    if context._amended is None:
        return context
    return replace(context, details=roundtrip.read(attempt.flow.details_type, context._amended))


def _children(wanted: object, attempt: Attempt, flow: Flow[Any]) -> Succeeded:
    if not isinstance(wanted, Mapping):
        raise Invalid("the function must return a dict of each child's details by a key")
    if len(wanted) > MAX_CHILDREN:
        raise TooLarge(f"{len(wanted):,} are over the limit of {MAX_CHILDREN:,} for one step")
    parent = attempt.context.order_id, attempt.position
    orders, size = {}, 0
    for key, details in wanted.items():
        check_name(key, "A child's key", MAX_CHILD_KEY_LENGTH)
        child_id = naming.id_after(attempt.secret, "child", parent[0], attempt.step.name, key)
        submission = Submission(details, id=child_id, actor="its parent", priority=attempt.priority)
        orders[key] = order = NewOrder(flow, submission, parent=(*parent, key))
        if (size := size + len(order.json)) > MAX_CHILDREN_BYTES:
            raise TooLarge(f"together they are over the limit of {MAX_CHILDREN_BYTES >> 20} MiB")
    result = {
        key: Child(id=order.id, status=OrderStatus.SCHEDULED) for key, order in orders.items()
    }
    effects = replace(_amendment_of(attempt), children=[order.json for order in orders.values()])
    return Succeeded(to_json(result).decode(), effects)
