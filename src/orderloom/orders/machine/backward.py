"""What comes next for an order that is rolling back. Undos run one at a time, last step first."""

from orderloom.calls.quarantine import MOST_LOSSES
from orderloom.orders.machine.state import OrderState, OrderStatus
from orderloom.orders.machine.turn import Turn


def go_back(turn: Turn) -> None:
    order = turn.order
    while order.position >= 0:
        step, rules, position = turn.step, turn.rules, order.position
        if step.status == "SCHEDULED" or step.skipped:
            turn.move_to(position - 1)
        elif step.children in ("started", "cancelled"):
            _stop_children(turn)
            return
        elif turn.inbox.resolved == order.task:
            turn.edit_step(position).resolved = True
            turn.finish_undo("resolved")
        elif step.children == "some_complete" and rules.undo_retry is None:
            # A child is complete and the step has no undo, so only a person can reverse it.
            order.attention, order.trouble.cause = "held", "child_complete"
            turn.note(position, "held")
            turn.release(None)
            return
        elif rules.undo_retry is None or (rules.transactional and not step.returned):
            turn.finish_undo("nothing_to_undo")
        elif _kills_its_process(order) and not turn.hurried:
            # Only an operator may have it tried again.
            order.work.retry_at = None
            turn.release(None)
            return
        else:
            if turn.hurried:
                order.attention = order.work.retry_at = None
            turn.start(position, "undo")
            return
    if turn.may_change_status:
        turn.end(OrderStatus.FAILED)


def _kills_its_process(order: OrderState) -> bool:
    return order.attention == "undo_failing" and order.losses.in_a_row >= MOST_LOSSES


def _stop_children(turn: Turn) -> None:
    position = turn.order.position
    turn.order.wait.children = bool(turn.inbox.children_open)
    if not turn.inbox.children_open:
        turn.start(position, "collect_children")
    elif turn.step.children == "started":
        turn.start(position, "cancel_children")
    else:
        turn.release(None)
