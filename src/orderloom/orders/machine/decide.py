"""The state machine: from an order and what happened to it, the order as it should now be.

It is pure. The clock and the dice come in as arguments, and the processor does the I/O.
"""

from orderloom.orders.machine.absorb import absorb, write_off_lost_work
from orderloom.orders.machine.backward import go_back
from orderloom.orders.machine.forward import go_forward
from orderloom.orders.machine.outcomes import Continued, Ended, Outcome, Overran, Resumed, SetAside
from orderloom.orders.machine.rules import Plan
from orderloom.orders.machine.state import OrderState
from orderloom.orders.machine.straight import go_straight_on
from orderloom.orders.machine.turn import Decision, Situation, Turn

__all__ = ["Decision", "Situation", "decide"]


def decide(
    plan: Plan,
    progress: OrderState,
    outcome: Outcome,
    situation: Situation,
    position: int | None = None,
) -> Decision:
    """In a parallel group, `position` says which step's attempt `outcome` is about."""
    return go_straight_on(plan, progress, outcome, situation) or by_the_general_rules(
        plan, progress, outcome, situation, position
    )


def by_the_general_rules(
    plan: Plan, progress: OrderState, outcome: Outcome, situation: Situation, position: int | None
) -> Decision:
    turn = Turn(plan, progress, situation)
    order, decision = turn.order, turn.decision
    if isinstance(outcome, SetAside):
        turn.set_aside(outcome.why)
    elif isinstance(outcome, Overran):
        order.attention = "overrun"
        if position is not None and order.lanes:
            order.lanes[position].overran = True
        turn.note(order.position if position is None else position, "overran")
    else:
        _go_on(turn, outcome, position)
        _recognise_poll(progress, decision)
    decision.late_at = order.late_at(plan, situation.inbox.begins_at)
    return decision


def _go_on(turn: Turn, outcome: Ended | Resumed | Continued, position: int | None) -> None:
    order, situation = turn.order, turn.situation
    if turn.hurried:
        _end_delays(order)
    if isinstance(outcome, Resumed):
        turn.granted = order.wait.permit if situation.permitted else None
        order.work.retry_at = None
        write_off_lost_work(turn)
    elif not isinstance(outcome, Continued):
        absorb(turn, order.position if position is None else position, outcome)
    if order.attention in ("overrun", "stranded", "broken"):
        order.attention = None
    if order.lanes or order.wait.permit:
        _sum_up_lanes(order)

    if order.status != "ROLLING_BACK":
        go_forward(turn)
    if order.status == "ROLLING_BACK" and not order.in_flight:
        go_back(turn)
    order.handled.retries = situation.inbox.retries
    order.cancellable = is_cancellable(turn.plan, order)


def _recognise_poll(before: OrderState, decision: Decision) -> None:
    after, entries = decision.progress, decision.entries
    looks_the_same = (before.operation, before.attention) == (after.operation, after.attention)
    if not looks_the_same or decision.message or any(status for _, _, status, _ in entries):
        return
    actions = {action for action, *_ in entries}
    if actions and actions <= {"postponed", "check", "run", "undo"} and not decision.effects:
        decision.poll = "postponed" if "postponed" in actions else "attempt"


def _end_delays(order: OrderState) -> None:
    """An operator's retry ends the delay between attempts, or else the step's timer.

    If the order was retrying a `when` or needed attention, the retry was for that, and the timer
    keeps running.
    """
    if order.sleeping and not order.attention:
        order.wait.timer = None
    order.work.retry_at = None
    for lane in (order.lanes or {}).values():
        lane.retry_at = None


def _sum_up_lanes(order: OrderState) -> None:
    """A permit lasts for one attempt, and a group is at work while any of its steps is."""
    lanes = order.lanes
    if lanes:
        in_flight = (lane.in_flight for lane in lanes.values() if lane.in_flight)
        order.work.in_flight = next(in_flight, None)
        if any(lane.overran for lane in lanes.values()):
            order.attention = "overrun"
    if order.wait.permit:
        holder = lanes.get(order.wait.permit.position) if lanes else order.work
        if not (holder and holder.in_flight):
            order.wait.permit = None


def is_cancellable(plan: Plan, order: OrderState) -> bool:
    if order.past_pivot or order.status == "COMPLETE":
        return False
    if order.status != "IN_PROGRESS":
        return order.attention != "held"
    if order.attention == "held" or order.wait.signal or order.position == len(plan):
        return True
    for position in order.lanes or (order.position,):
        if plan[position].pivot and order.steps[position].status == "IN_PROGRESS":
            return False
    return True
