"""What the end of an attempt means for its order."""

from dataclasses import replace

from orderloom.calls.quarantine import MOST_LOSSES
from orderloom.orders.machine.outcomes import (
    Checked,
    Collected,
    Effects,
    Ended,
    Excused,
    Failed,
    Postponed,
    SignalDropped,
    Succeeded,
)
from orderloom.orders.machine.rules import RetryPolicy
from orderloom.orders.machine.state import Failure, Losses, Work
from orderloom.orders.machine.turn import Turn

EXCUSES = RetryPolicy(attempts=10, first_delay=0.05, max_delay=1)
PAUSED_CHECK_DELAY = 10
"""A paused step's `when` still runs, so that orders can skip the step. Its failures are free."""

_KEEPS_DYING = Failed(
    "error", "It keeps being lost with its node, even when run alone", False, "lost"
)
_NEVER_RETURNED = Failed("timeout", "It outlived its timeout, and then its process")


def absorb(turn: Turn, position: int, outcome: Ended) -> None:
    order, lane = turn.order, turn.order.lane(position)
    work, name = lane.in_flight, order.steps[position].name
    assert work, "only work that is in flight can end"
    lane.in_flight, lane.overran = None, False
    if not (order.lanes and any(each.in_flight for each in order.lanes.values())):
        order.losses = Losses()
    match outcome:
        case Succeeded() if work == "run":
            _returned(turn, position, outcome)
        case Succeeded() if work == "undo":
            turn.finish_undo("undone")
        case Succeeded():
            turn.edit_step(position).children = "cancelled"
        case Checked(applies=True):
            lane.condition_met, lane.failures = True, 0
            order.wait.timer = outcome.starts_at or order.wait.timer
            timeout = turn.plan[position].signal_timeout
            if order.wait.deadline and outcome.starts_at and timeout is not None:
                # A move has set the deadline, and could not ask `at` when the wait begins.
                order.wait.deadline = max(order.wait.deadline, outcome.starts_at + timeout)
            if outcome.limit_key:
                turn.edit_step(position).limit_key = outcome.limit_key
            if not order.lanes:
                order.trouble.cause = None
            _take_effects(turn, position, outcome.effects)
        case Checked():
            turn.edit_step(position).skipped = True
            turn.finish_step(position, "skipped")
        case Collected():
            step = turn.edit_step(position)
            step.children = "some_complete" if outcome.any_complete else "all_failed"
            turn.decision.result = {step.name: outcome.result}
        case Failed(retryable=True) if work == "check" and turn.inbox.pauses(name):
            _postpone(turn, position, work, PAUSED_CHECK_DELAY)
        case Failed():
            _failed(turn, position, work, outcome)
        case Excused(failure) if lane.conflicts >= EXCUSES.attempts:
            _failed(turn, position, work, failure)
        case Excused(failure):
            lane.conflicts += 1
            turn.count_repeat()
            _describe(turn, failure)
            _postpone(turn, position, work, EXCUSES.delay(lane.conflicts, turn.situation.jitter))
        case Postponed(seconds):
            _postpone(turn, position, work, seconds)
        case SignalDropped():
            turn.note(position, "signal_dropped", work=work)
            turn.edit_step(position).signal_position = None
            lane.failures, order.trouble.cause = 0, None
            effects = outcome.effects
            if turn.plan[position].pivot:
                effects = replace(effects or Effects(), follow_parent=True)
            _take_effects(turn, position, effects)


def write_off_lost_work(turn: Turn) -> None:
    """The order has come to a node, so whatever was in flight is lost with the last one."""
    order = turn.order
    uncounted, overran = order.newly_uncounted_losses(turn.inbox), order.only_overruns
    order.losses = Losses(order.losses_on_arrival(turn.inbox), order.losses.uncounted + uncounted)
    order.handled.lost_leases = turn.inbox.lost_leases
    for position in list(order.lanes or [order.position]):
        lane = order.lane(position)
        if work := lane.in_flight:
            lane.in_flight, lane.overran = None, False
            turn.note(position, "lost", work=work)
            if order.losses.in_a_row >= MOST_LOSSES:
                _count_failure(turn, position, _KEEPS_DYING)
            elif overran and not uncounted:
                _count_failure(turn, position, _NEVER_RETURNED)


def _returned(turn: Turn, position: int, outcome: Succeeded) -> None:
    step, effects = turn.edit_step(position), outcome.effects
    children = effects.children if effects else None
    if children and turn.inbox.cancel_requested:
        return
    step.returned = True
    if outcome.result is not None:
        turn.decision.result = {step.name: outcome.result}
    in_turn = turn.plan[position].until_complete
    if effects:
        _take_effects(turn, position, replace(effects, in_turn=in_turn))
    if children:
        step.children = "started"
        turn.note(position, "children_started")
        turn.order.trouble.cause = None
    elif in_turn:
        step.children = "all_failed"
    else:
        turn.finish_step(position, "completed")


def _take_effects(turn: Turn, position: int, effects: Effects | None) -> None:
    turn.decision.effects = effects
    if effects and effects.details is not None:
        turn.revision += 1
        turn.note(position, "amended")


def _failed(turn: Turn, position: int, work: Work, failed: Failed) -> None:
    turn.note(position, "timed_out" if failed.reason == "timeout" else "failed", work=work)
    _count_failure(turn, position, failed)


def _count_failure(turn: Turn, position: int, failed: Failed) -> None:
    order, rules, lane = turn.order, turn.plan[position], turn.order.lane(position)
    _describe(turn, failed)
    turn.count_repeat()
    lane.failures += 1
    undoing = order.status == "ROLLING_BACK"
    policy = (undoing and rules.undo_retry) or rules.retry
    spent = lane.failures >= policy.attempts or not failed.retryable
    if undoing or not spent:
        lane.retry_at = round(turn.now + policy.delay(lane.failures, turn.situation.jitter), 3)
        if spent:
            order.attention = "undo_failing"
    elif failed.reason == "rejected":
        turn.fail(position, Failure(rules.name, "rejected", failed.message))
    else:
        turn.fail(position, Failure(rules.name, failed.reason), hold=rules.on_exhausted == "hold")


def _describe(turn: Turn, failed: Failed) -> None:
    turn.order.trouble.cause = failed.cause or failed.reason
    turn.decision.message, turn.decision.traceback = failed.message, failed.traceback


def _postpone(turn: Turn, position: int, work: Work, seconds: float) -> None:
    turn.note(position, "postponed", work=work)
    step = turn.edit_step(position)
    step.attempts -= work == "run"
    step.undo_attempts -= work == "undo"
    turn.order.lane(position).retry_at = round(turn.now + seconds, 3)
