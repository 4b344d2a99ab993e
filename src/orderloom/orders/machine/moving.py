"""Moving an order's state to another version of its flow.

Only the target's rules are needed, so an order can leave a version whose code is gone.
"""

from msgspec.structs import replace

from orderloom.errors import Conflict
from orderloom.orders.machine.decide import is_cancellable
from orderloom.orders.machine.exits import exit_line
from orderloom.orders.machine.rules import Plan, StepRules
from orderloom.orders.machine.state import Lane, OrderState, StepState, StepStatus, Wait
from orderloom.orders.machine.turn import Decision, Situation, Turn


def move(before: OrderState, plan: Plan, situation: Situation, left: Plan = ()) -> Decision:
    """Raises `Conflict` if it cannot move. `left` is its present version, if the app has that."""
    places = {rules.name: position for position, rules in enumerate(plan)}
    started = [step for step in before.steps if step.status != "SCHEDULED" and not step.skipped]
    _check_started(started, plan, places, {rules.name: rules for rules in left})

    turn = Turn(plan, before, situation)
    order, decision = turn.order, turn.decision
    decision.entries.append(("moved", before.current_step, None, None))
    order.steps = [StepState.of(rules) for rules in plan]
    for step in started:
        order.steps[places[step.name]] = _carried(step, plan[places[step.name]])
    order.wait.permit = None
    if order.status == "IN_PROGRESS":
        _place_going_forward(turn, places, [places[step.name] for step in started])
    elif order.status == "ROLLING_BACK":
        to_undo = (places[step.name] for step in started if step.status != "ROLLBACKED")
        order.position = max(to_undo, default=-1)

    if order.attention in ("stranded", "unreadable"):
        order.attention = None
    order.cancellable = is_cancellable(plan, order)
    decision.late_at = order.late_at(plan, situation.inbox.begins_at)
    # The new version's code has to look at the order, but only a command cuts a retry's delay.
    inbox = situation.inbox
    is_asked = turn.hurried or inbox.resolved == before.task
    if is_asked or (inbox.cancel_requested and order.status != "ROLLING_BACK"):
        turn.release(0)
    elif order.attention == "held":
        turn.release(None)
    else:
        turn.release((order.next_retry or turn.now) - turn.now)
    return decision


def _check_started(
    started: list[StepState], plan: Plan, places: dict[str, int], left: dict[str, StepRules]
) -> None:
    """Whatever the order has done, it must still be able to undo."""
    for step in started:
        if step.name not in places:
            raise Conflict(f"It has started {step.name}, which that version lacks")
        new = plan[places[step.name]]
        old = left.get(step.name, new)
        if old.undo_retry and not new.undo_retry:
            raise Conflict(f"It has started {step.name}, which has no undo in that version")
        signal_fits = step.signal_position is None or step.signal in new.signals
        worked = step.child_flow, old.transactional, old.until_complete
        works = new.child_flow, new.transactional, new.until_complete
        if worked != works or not (signal_fits or step.returned):
            raise Conflict(f"It has started {step.name}, which works otherwise in that version")
    positions = [places[step.name] for step in started]
    if positions != sorted(positions):
        raise Conflict("The steps that it has started are in another order in that version")


def _carried(step: StepState, rules: StepRules) -> StepState:
    fresh = StepState.of(rules)
    signal = fresh.signal if step.signal_position is None else step.signal
    return replace(step, signal=signal, expose=fresh.expose, group=fresh.group)


def _place_going_forward(turn: Turn, places: dict[str, int], started: list[int]) -> None:
    before, order, plan = turn.before, turn.order, turn.plan
    position = _new_position(before, places)
    group = plan[position].group if position < len(plan) else None
    at_hand = group or range(position, position + 1)
    if started and started[-1] >= at_hand.stop:
        early, late = plan[position].name, plan[started[-1]].name
        raise Conflict(f"It has started {late}, which in that version must wait for {early}")

    last = min(before.position, len(before.steps) - 1)
    reached_at = before.reached_at(last, turn.inbox.begins_at)
    _skip_up_to(turn, at_hand.start, reached_at)
    order.past_pivot |= any(
        rules.pivot and (step.returned or step.resolved)
        for rules, step in zip(plan, order.steps, strict=True)
    )
    _carry_work(turn, places, at_hand)
    if position < len(plan) and not group and order.attention != "held":
        _set_times(turn, reached_at)


def _new_position(before: OrderState, places: dict[str, int]) -> int:
    """Where the order resumes in the new version: at its current step, or the next one there."""
    at_hand = {before.steps[each].name for each in _positions_at_hand(before)}
    kept = [(places[step.name], step) for step in before.steps if step.name in places]
    if at_hand & places.keys():
        # That version may put a step to come before it, and that step must not be lost.
        return min(position for position, step in kept if step.status != "COMPLETE")
    passed = max((position for position, step in kept if step.status == "COMPLETE"), default=-1)
    return min([passed + 1, *(position for position, step in kept if step.status != "COMPLETE")])


def _positions_at_hand(order: OrderState) -> list[int]:
    return [each for each in order.lanes or [order.position] if each < len(order.steps)]


def _skip_up_to(turn: Turn, position: int, reached_at: float) -> None:
    """Their time is `reached_at`, which is how the order knows when it reached the next step."""
    skipped_before = {step.name: step for step in turn.before.steps if step.skipped}
    for each, step in enumerate(turn.order.steps[:position]):
        if step.name in skipped_before:
            turn.order.steps[each] = _carried(skipped_before[step.name], turn.plan[each])
        elif step.status == "SCHEDULED":
            step.status, step.skipped = StepStatus.COMPLETE, True
            step.started_at = step.updated_at = reached_at
            for status in (StepStatus.IN_PROGRESS, StepStatus.COMPLETE):
                turn.decision.entries.append(("skipped", step.name, status, None))
            turn.decision.exits += exit_line(step.name, "skipped", 0)


def _carry_work(turn: Turn, places: dict[str, int], at_hand: range) -> None:
    """Steps keep their attempts. One that has not started answers its `when` again."""
    before, order = turn.before, turn.order
    lanes = {
        each: Lane()
        for each in at_hand
        if each < len(order.steps) and order.steps[each].status != "COMPLETE"
    }
    kept = set()
    for old in _positions_at_hand(before):
        step, lane = before.steps[old], before.lane(old)
        new = places.get(step.name, -1)
        if step.status == "SCHEDULED" and step.signal_position is not None:
            # It has taken a signal and not used it, so the signal goes back into the inbox.
            taken = order.handled.signals
            order.handled.signals = tuple(each for each in taken if each != step.signal_position)
        if new in lanes:
            lanes[new] = replace(lane, condition_met=False)
            kept.add(old)
    if before.trouble.failed_at is not None:
        if before.trouble.failed_at not in kept:
            raise Conflict("It is held at a step that is not its next in that version")
        order.trouble.failed_at = places[before.steps[before.trouble.failed_at].name]
    elif not kept:
        order.trouble.cause = None

    order.position = at_hand.start
    if lanes and turn.plan[at_hand.start].group:
        in_flight = next((lane.in_flight for lane in lanes.values() if lane.in_flight), None)
        order.lanes, order.work, order.wait = lanes, Lane(in_flight), Wait()
    else:
        order.lanes, order.work = None, lanes.get(at_hand.start, Lane())
        order.wait = Wait(
            children=before.wait.children, bound_by_children=before.wait.bound_by_children
        )


def _set_times(turn: Turn, reached_at: float) -> None:
    before, wait, rules, step = turn.before, turn.order.wait, turn.rules, turn.step
    starts_at = reached_at + (rules.after or 0)
    was_waiting = before.wait.signal is not None and before.current_step == rules.name
    if starts_at > turn.now and step.status == "SCHEDULED" and not was_waiting:
        wait.timer = starts_at
    elif rules.signals:
        if was_waiting and step.signal_position is None and not rules.checked:
            wait.signal = rules.signal
        if rules.signal_timeout is not None:
            # A signal that has been accepted stays in time, even if the new deadline is earlier.
            signals = zip(turn.inbox.signals, turn.inbox.signal_times, strict=True)
            accepted = [at for name, at in signals if name in rules.signals]
            wait.deadline = max([min(starts_at, turn.now) + rules.signal_timeout, *accepted])
            wait.goes_on_after_deadline = rules.on_timeout == "continue"
