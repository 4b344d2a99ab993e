"""The decisions of an order that meets no trouble and no wait, which are most of all decisions.

The general rules give the same answers, and property tests hold the two together. These take a
fifth of the time, because they build the next state at once and ask nothing about other cases.
"""

from msgspec.structs import replace

from orderloom.orders.machine.exits import exit_line
from orderloom.orders.machine.outcomes import Outcome, Resumed, Succeeded
from orderloom.orders.machine.rules import Plan
from orderloom.orders.machine.state import (
    NOTHING_UNUSUAL,
    Handled,
    Lane,
    OrderState,
    OrderStatus,
    StepStatus,
)
from orderloom.orders.machine.turn import Decision, Entry, Situation

_UNDER_WAY, _ENDED = OrderStatus.IN_PROGRESS, OrderStatus.COMPLETE
_RUNNING, _DONE = StepStatus.IN_PROGRESS, StepStatus.COMPLETE
_AT_WORK, _AT_REST = Lane("run"), Lane()
_WAIT, _TROUBLE, _LOSSES = NOTHING_UNUSUAL


def go_straight_on(
    plan: Plan, before: OrderState, outcome: Outcome, situation: Situation
) -> Decision | None:
    """Start the first step, go from a step to the next, or complete. None in any other case."""
    inbox, now, position = situation.inbox, situation.now, before.position
    if inbox.cancel_requested or situation.handing_back or not situation.readable:
        return None
    steps, past_pivot, handled = before.steps.copy(), before.past_pivot, before.handled
    if inbox.retries != handled.retries or inbox.paused:
        return None
    entries: list[Entry]
    exits, result = "", None

    if type(outcome) is Succeeded and before.work.in_flight == "run":
        rules = plan[position]
        if outcome.effects or not rules.is_plain:
            return None
        steps[position] = replace(steps[position], status=_DONE, returned=True, updated_at=now)
        entries = [("completed", rules.name, _DONE, None)]
        exits = exit_line(rules.name, "passed", now - before.reached_at(position, inbox.begins_at))
        if outcome.result is not None:
            result = {rules.name: outcome.result}
        past_pivot |= rules.pivot
        position += 1
    elif type(outcome) is Resumed and before.status == "SCHEDULED" and before.wait.timer is None:
        entries = [("order", None, _UNDER_WAY, None)]
        handled = Handled(handled.signals, handled.retries, inbox.lost_leases)
    else:
        return None

    if has_ended := position == len(plan):
        if any(step.limit_key for step in steps):
            return None
        status, work, cancellable = _ENDED, _AT_REST, False
        entries.append(("order", None, _ENDED, None))
    else:
        rules = plan[position]
        if not rules.is_plain:
            return None
        steps[position] = replace(
            steps[position],
            status=_RUNNING,
            attempts=1,
            started_at=now,
            updated_at=now,
            revision=situation.revision,
        )
        status, work, cancellable = _UNDER_WAY, _AT_WORK, not (past_pivot or rules.pivot)
        entries.append(("run", rules.name, _RUNNING, 1))
    after = OrderState(
        steps,
        status,
        position,
        None,
        None,
        past_pivot,
        cancellable,
        None,
        handled,
        work,
        _WAIT,
        _TROUBLE,
        _LOSSES,
    )
    return Decision(after, entries, exits, result, released=has_ended)
