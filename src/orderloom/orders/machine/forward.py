"""What comes next for an order that is going forward."""

from orderloom.orders.machine.state import PAUSE, Failure, Lane, OrderStatus, Work
from orderloom.orders.machine.turn import Turn

CHILD_FAILED = "A child order failed"
NO_CHILD_COMPLETE = "No child order was completed"


def go_forward(turn: Turn) -> None:
    """Start work or a wait, end the order, or turn it to ROLLING_BACK."""
    order, inbox = turn.order, turn.inbox
    if order.status == "SCHEDULED" and not _set_off(turn):
        return
    if order.in_flight:
        # Steps of a parallel group are running. Nothing is decided until they have stopped.
        if order.lanes and not (inbox.cancel_requested or order.failure):
            _run_group(turn, order.lanes)
        return
    if order.trouble.failed_at is not None and order.attention != "held":
        order.trouble.asks_for_person |= _pivot_is_in_doubt(turn)
        turn.give_up()
        if order.status == "ROLLING_BACK":
            return
    if inbox.cancel_requested:
        if turn.may_change_status:
            order.failure = Failure(order.current_step or turn.plan[-1].name, "cancelled")
            order.trouble.asks_for_person = False
            turn.give_up()
        return
    if order.attention == "held":
        _heed_operator(turn)
    while order.status == "IN_PROGRESS" and not (order.in_flight or turn.decision.released):
        if order.position < len(turn.plan):
            _take_up_position(turn)
        elif turn.may_change_status:
            turn.end(OrderStatus.COMPLETE)
        else:
            return


def _set_off(turn: Turn) -> bool:
    if not turn.inbox.cancel_requested:
        if _sleeps(turn) or not turn.is_readable():
            return False
        if turn.situation.handing_back:
            turn.note(0, "handed_back")
            turn.release(0)
            return False
    turn.enter(OrderStatus.IN_PROGRESS)
    turn.move_to(0)
    return True


def _heed_operator(turn: Turn) -> None:
    order = turn.order
    resolved = turn.inbox.resolved == order.task
    position = order.position_at_fault
    if resolved or turn.hurried:
        order.attention = order.failure = order.trouble.failed_at = order.wait.deadline = None
        order.trouble.asks_for_person = False
        for lane in (order.lanes or {}).values():
            lane.gave_up = False
    if resolved:
        turn.edit_step(position).resolved = True
        turn.finish_step(position, "resolved")


def _take_up_position(turn: Turn) -> None:
    order, position = turn.order, turn.order.position
    rules = turn.plan[position]
    if order.attention == "held":
        turn.release(None)
    elif order.lanes:
        _run_group(turn, order.lanes)
    elif not (rules.checked or rules.signals or rules.child_flow or order.wait.timer):
        turn.start(position, "run")
    elif turn.step.children:
        _follow_children(turn)
    elif _needs_check(turn, position):
        turn.start(position, "check")
    elif _sleeps(turn):
        turn.note(position, "sleeping")
    elif _has_signal(turn):
        turn.start(position, "run")
    else:
        _wait_for_signal(turn)


def _needs_check(turn: Turn, position: int) -> bool:
    """Never for a step that has started: a `when` that was deployed since must not skip it."""
    return (
        turn.plan[position].checked
        and not turn.order.lane(position).condition_met
        and turn.order.steps[position].status == "SCHEDULED"
    )


def _sleeps(turn: Turn) -> bool:
    order = turn.order
    if order.wait.timer is not None and turn.now < order.wait.timer:
        turn.release(order.wait.timer - turn.now)
        return True
    order.wait.timer = None
    return False


# Signals


def _has_signal(turn: Turn) -> bool:
    """Whether the step needs none or has one, taking the oldest unused one that came in time."""
    order, inbox, wanted = turn.order, turn.inbox, turn.rules.signals
    if not wanted or turn.step.signal_position is not None:
        return True
    if order.wait.deadline is None and turn.rules.signal_timeout is not None:
        order.wait.deadline = turn.now + turn.rules.signal_timeout
        order.wait.goes_on_after_deadline = turn.rules.on_timeout == "continue"
    taken = set(order.handled.signals)
    for place, (name, stored_at) in enumerate(zip(inbox.signals, inbox.signal_times, strict=True)):
        in_time = order.wait.deadline is None or stored_at <= order.wait.deadline
        if name in wanted and place not in taken and in_time:
            order.handled.signals += (place,)
            order.wait.signal = None
            step = turn.edit_step(order.position)
            step.signal, step.signal_position = name, place
            return True
    return False


def _wait_for_signal(turn: Turn) -> None:
    order, rules, position = turn.order, turn.rules, turn.order.position
    if order.wait.deadline is None or turn.now < order.wait.deadline or not turn.may_change_status:
        order.wait.signal = rules.signal
        turn.note(position, "waiting")
        turn.release(None if order.wait.deadline is None else order.wait.deadline - turn.now)
        return
    turn.note(position, "signal_timed_out")
    if rules.on_timeout == "continue":
        skipped = turn.edit_step(position).skipped = turn.step.status == "SCHEDULED"
        turn.finish_step(position, "skipped" if skipped else "completed")
    else:
        order.trouble.cause = "signal_timeout"
        turn.fail(
            position,
            Failure(rules.name, "timeout", f"The signal {rules.signal} did not come in time"),
        )
        turn.give_up()


# Parallel groups


def _run_group(turn: Turn, lanes: dict[int, Lane]) -> None:
    """Every check comes before any run, so that the runs can begin together."""
    unchecked = [position for position in lanes if _needs_check(turn, position)]
    work: Work = "check" if unchecked else "run"
    idle = [position for position in unchecked or lanes if not lanes[position].in_flight]
    for position in idle:
        if (lanes[position].retry_at or 0) <= turn.now:
            lanes[position].retry_at = None

    def precedence(position: int) -> tuple[bool, float, bool, bool]:
        permit = turn.permit_for(position, work)
        is_paused = permit is not None and permit.limit == PAUSE
        return is_paused, lanes[position].retry_at or 0, permit is None, permit != turn.granted

    # An order holds one permit, and can get it only by leaving its node.
    if not turn.order.in_flight:
        turn.start(min(idle, key=precedence), work)
    if turn.decision.released or turn.situation.handing_back:
        return
    pauses = []
    for position in idle:
        lane = lanes[position]
        if lane.in_flight or turn.permit_for(position, work):
            continue
        if lane.retry_at is None:
            turn.begin(position, work)
        else:
            pauses.append(lane.retry_at - turn.now)
    turn.decision.due_in = min(pauses, default=None)


def _pivot_is_in_doubt(turn: Turn) -> bool:
    """A sibling's failure has cut its attempts short, and one of them may have taken effect."""
    for position, lane in (turn.order.lanes or {}).items():
        rules = turn.plan[position]
        irreversible = rules.pivot and rules.undo_retry is None and not rules.transactional
        if irreversible and turn.order.steps[position].attempts and not lane.gave_up:
            return True
    return False


# Children


def _follow_children(turn: Turn) -> None:
    order, inbox, rules, position = turn.order, turn.inbox, turn.rules, turn.order.position
    just_started = turn.before.steps[position].children is None
    if rules.until_complete:
        failed, message = turn.step.children == "all_failed", NO_CHILD_COMPLETE
    else:
        failed, message = inbox.children_failed > 0 and not just_started, CHILD_FAILED
    running = turn.step.children == "started"
    order.wait.children = running
    order.wait.bound_by_children = rules.undo_retry is None
    # An order that cannot roll back lets its other children finish before it asks for a person.
    if failed and rules.on_failure == "rollback" and not (order.past_pivot and running):
        order.trouble.cause = "child_failed"
        turn.fail(position, Failure(rules.name, "error", message))
        turn.give_up()
    elif not running:
        order.past_pivot |= order.wait.bound_by_children and turn.step.children == "some_complete"
        turn.finish_step(position, "completed")
    elif just_started or inbox.children_open:
        turn.release(None)
    else:
        turn.start(position, "collect_children")
