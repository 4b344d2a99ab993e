"""One decision in the making, and the small moves that it is built from."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from orderloom.orders.machine.exits import Way, exit_line
from orderloom.orders.machine.outcomes import Effects
from orderloom.orders.machine.rules import Plan, RetryPolicy, StepRules
from orderloom.orders.machine.state import (
    PAUSE,
    Attention,
    Failure,
    Inbox,
    Lane,
    Losses,
    OrderState,
    OrderStatus,
    Permit,
    StepState,
    StepStatus,
    Trouble,
    Wait,
    Work,
)

REPEATS_IN_FULL = 10
"""After this many attempts at one step, the audit trail keeps only the newest of the rest."""

_SET_ASIDE = RetryPolicy(first_delay=10, max_delay=600)

Entry = tuple[str, str | None, str | None, int | None]
"""A line of the audit trail: action, step, the status entered, attempt."""


class Situation(Struct, frozen=True, gc=False):
    now: float
    inbox: Inbox = Inbox()
    jitter: float = 0
    handing_back: bool = False
    """The node wants no further work on this order."""
    readable: bool = True
    """The stored details and results still fit their models."""
    revision: int = 1
    """Of the stored details."""
    permitted: bool = False
    """The order came to this node through the limit that it had asked for."""


class Decision(Struct, gc=False):
    """Unless released, the order goes on with the work in flight, or is decided again."""

    progress: OrderState
    entries: list[Entry]
    exits: str = ""
    """A line for each step that the order has left."""
    result: dict[str, str] | None = None
    message: str | None = None
    traceback: str | None = None
    effects: Effects | None = None
    trims_audit: bool = False
    released: bool = False
    due_in: float | None = None
    """When it should be decided again, whether or not it is released."""
    late_at: float | None = None
    poll: Literal["postponed", "attempt"] | None = None
    """All that happened, if that may be part of a poll. Only a poll's first round is told."""


class Turn:
    """It changes only its own copies."""

    def __init__(self, plan: Plan, before: OrderState, situation: Situation) -> None:
        self.plan = plan
        self.before = before
        self.situation = situation
        self.inbox = situation.inbox
        self.now = situation.now
        self.revision = situation.revision
        self.granted: Permit | None = None
        self.order = before.copy()
        self.decision = Decision(self.order, [])

    @property
    def rules(self) -> StepRules:
        return self.plan[self.order.position]

    @property
    def step(self) -> StepState:
        return self.order.steps[self.order.position]

    @property
    def hurried(self) -> bool:
        """An operator has asked for a retry since the last decision."""
        return self.inbox.retries > self.order.handled.retries

    @property
    def may_change_status(self) -> bool:
        """A write changes the status at most once, so that every status has its event."""
        return self.order.status is self.before.status

    # Starting work

    def start(self, position: int, work: Work) -> None:
        """Begin the work, or release the order until it may."""
        if not self.is_readable():
            return
        order, retry_at = self.order, self.order.lane(position).retry_at
        order.wait.permit = permit = self.permit_for(position, work)
        if retry_at is not None:
            self.release(retry_at - self.now)
        elif permit and permit.limit == PAUSE:
            self.note(position, "paused")
            self.release(0)
        elif permit != self.granted and permit:
            self.note(position, "waiting_for_limit")
            self.release(0)
        elif self.situation.handing_back:
            self.note(position, "handed_back")
            self.release(0)
        else:
            self.begin(position, work)

    def begin(self, position: int, work: Work) -> None:
        order = self.order
        order.work.in_flight = order.lane(position).in_flight = work
        if work == "run":
            step = self.edit_step(position)
            step.attempts += 1
            step.revision = self.revision
            self.note(position, work, StepStatus.IN_PROGRESS, work)
        elif work == "undo":
            self.edit_step(position).undo_attempts += 1
            self.note(position, work, StepStatus.ROLLING_BACK, work)
        else:
            self.note(position, work)

    def permit_for(self, position: int, work: Work) -> Permit | None:
        if work not in ("run", "undo"):
            return None
        step, limit = self.order.steps[position], self.plan[position].limit
        if self.inbox.pauses(step.name):
            return Permit(PAUSE, step.name, position)
        return Permit(limit, step.limit_key, position) if limit else None

    def is_readable(self) -> bool:
        """If not, the order is released until other code may be running."""
        if not self.situation.readable:
            self.set_aside("unreadable")
        elif self.order.attention == "unreadable":
            self.order.attention = None
        return self.situation.readable

    # Stopping

    def release(self, due_in: float | None) -> None:
        self.decision.released, self.decision.due_in = True, due_in

    def set_aside(self, why: Attention) -> None:
        """Until other code runs. A stranded order stays due, so that such code gets it at once."""
        order = self.order
        order.attention = "held" if order.attention == "held" else why
        order.trouble.times_set_aside += 1
        self.count_repeat()
        self.decision.entries.append((why, order.current_step, None, None))
        delay = _SET_ASIDE.delay(order.trouble.times_set_aside, self.situation.jitter)
        self.release(0 if why == "stranded" else delay)

    def fail(self, position: int, failure: Failure, *, hold: bool = False) -> None:
        """The step has failed for good. Among siblings, a rollback outweighs a hold."""
        order = self.order
        if order.lanes:
            order.lanes[position].gave_up = True
        if order.trouble.failed_at is None or (order.trouble.asks_for_person and not hold):
            order.failure = failure
            order.trouble.failed_at, order.trouble.asks_for_person = position, hold

    def give_up(self) -> None:
        """Hold or roll back for `order.failure`, now that nothing is in flight."""
        order = self.order
        order.wait.signal = None
        if order.failure and order.failure.reason == "cancelled":
            self.count_exit(min(order.lanes or [order.position, len(self.plan) - 1]), "cancelled")
        else:
            self.count_exit(order.position_at_fault, "failed")
        if order.trouble.asks_for_person or order.past_pivot:
            order.attention = "held"
            self.note(order.position_at_fault, "held")
            return
        self.enter(OrderStatus.ROLLING_BACK)
        self.move_to(self.end_of_position() - 1)

    # Moving

    def finish_step(self, position: int, action: str) -> None:
        order, step = self.order, self.order.steps[position]
        if step.status == "SCHEDULED":
            self.note(position, action, StepStatus.IN_PROGRESS)
        self.note(position, action, StepStatus.COMPLETE)
        self.count_exit(position, "skipped" if action == "skipped" else "passed")
        order.past_pivot |= self.plan[position].pivot and (step.returned or step.resolved)
        if order.lanes:
            del order.lanes[position]
        if not order.lanes:
            order.failure = None
            self.move_to(self.end_of_position())
        elif not any(lane.failures or lane.conflicts for lane in order.lanes.values()):
            order.trouble.cause = None

    def finish_undo(self, action: str) -> None:
        position = self.order.position
        if self.step.status != "ROLLING_BACK":
            self.note(position, action, StepStatus.ROLLING_BACK)
        self.note(position, action, StepStatus.ROLLBACKED)
        self.move_to(position - 1)

    def end_of_position(self) -> int:
        position = self.order.position
        if position == len(self.plan):
            return position
        group = self.plan[position].group
        return group.stop if group else position + 1

    def move_to(self, position: int) -> None:
        order = self.order
        order.position = position
        order.attention = order.lanes = None
        order.work, order.wait, order.trouble, order.losses = Lane(), Wait(), Trouble(), Losses()
        if order.status == "IN_PROGRESS" and position < len(self.plan):
            rules = self.plan[position]
            if rules.after:
                order.wait.timer = self.now + rules.after
            if rules.group:
                order.lanes = {each: Lane() for each in rules.group}

    def enter(self, status: OrderStatus) -> None:
        self.order.status = status
        self.decision.entries.append(("order", None, status, None))

    def end(self, status: OrderStatus) -> None:
        self.enter(status)
        self.release(None)
        steps = self.order.steps
        for position, step in enumerate(steps):
            if step.limit_key:
                # It is the hash of something that may be personal, and is no longer needed.
                steps[position] = replace(step, limit_key="")

    # Recording

    def note(
        self, position: int, action: str, status: StepStatus | None = None, work: Work | None = None
    ) -> None:
        """Audit what happened to the step, and move it to `status` if that is new."""
        step = self.order.steps[position]
        if status is step.status:
            status = None
        elif status:
            step = self.edit_step(position)
            step.status = status
            step.started_at = step.started_at or self.now
        attempt = step.attempts if work == "run" else step.undo_attempts if work == "undo" else None
        self.decision.entries.append((action, step.name, status, attempt))

    def count_exit(self, position: int, way: Way) -> None:
        seconds = self.now - self.order.reached_at(position, self.inbox.begins_at)
        self.decision.exits += exit_line(self.order.steps[position].name, way, seconds)

    def count_repeat(self) -> None:
        order = self.order
        order.trouble.repeats += 1
        self.decision.trims_audit = order.trouble.repeating_since is not None
        if order.trouble.repeats == REPEATS_IN_FULL:
            order.trouble.repeating_since = self.now

    def edit_step(self, position: int) -> StepState:
        steps = self.order.steps
        if steps[position] is self.before.steps[position]:
            steps[position] = replace(steps[position], updated_at=self.now)
        return steps[position]
