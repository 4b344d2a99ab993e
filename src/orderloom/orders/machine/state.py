"""Where an order stands. This is what its row stores; `orders.reports` has what clients see."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from orderloom.orders.machine.rules import Plan, StepRules

MOST_UNCOUNTED_LOSSES = 10
"""For one step. Past that, it is probably the step itself that makes nodes lose their leases."""


PAUSE = "(pause)"
"""A pause is a limit of zero, under this name. Its key is the step's name."""


class OrderStatus(StrEnum):
    """An order ends `COMPLETE`, or `FAILED` once all that it started has been undone."""

    SCHEDULED = "SCHEDULED"
    IN_PROGRESS = "IN_PROGRESS"
    COMPLETE = "COMPLETE"
    ROLLING_BACK = "ROLLING_BACK"
    FAILED = "FAILED"

    @property
    def ended(self) -> bool:
        return self in ("COMPLETE", "FAILED")


_UNDER_WAY = OrderStatus.IN_PROGRESS, OrderStatus.ROLLING_BACK


class StepStatus(StrEnum):
    """A step is `COMPLETE` once it has run or been skipped, and `ROLLBACKED` once it is undone."""

    SCHEDULED = "SCHEDULED"
    IN_PROGRESS = "IN_PROGRESS"
    COMPLETE = "COMPLETE"
    ROLLING_BACK = "ROLLING_BACK"
    ROLLBACKED = "ROLLBACKED"


Reason = Literal["rejected", "error", "timeout", "cancelled"]
Operation = Literal["run", "undo", "wait"]
Work = Literal["check", "run", "undo", "cancel_children", "collect_children"]
Attention = Literal["held", "undo_failing", "overrun", "unreadable", "stranded", "broken"]


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an order rolls back. The message is safe to show to a client."""

    step: str | None
    reason: Reason
    message: str | None = None


# Structs, because each transition copies and encodes them, which they do several times faster.
class StepState(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """Stored as an array, which halves an order's row. New fields go at the end."""

    name: str
    status: StepStatus = StepStatus.SCHEDULED
    attempts: int = 0
    started_at: float | None = None
    updated_at: float | None = None
    returned: bool = False
    """Its code ran to the end, which stays true while it is undone."""
    undo_attempts: int = 0
    skipped: bool = False
    resolved: bool = False
    expose: bool = False
    signal: str | None = None
    """The one that it last took, or else the first that it accepts."""
    signal_position: int | None = None
    """That signal's place in the inbox."""
    revision: int = 1
    """Of the details that it last ran with."""
    group: int | None = None
    """The position of the first step of its parallel group."""
    child_flow: str | None = None
    children: Literal["started", "cancelled", "all_failed", "some_complete"] | None = None
    limit_key: str = ""

    @classmethod
    def of(cls, rules: StepRules) -> Self:
        """A step that has not been reached."""
        return cls(
            rules.name,
            signal=rules.signals[0] if rules.signals else None,
            expose=rules.expose,
            group=rules.group.start if rules.group else None,
            child_flow=rules.child_flow,
        )


class Permit(Struct, frozen=True, array_like=True, gc=False):
    """Leave from a limit for one attempt of the step at `position`."""

    limit: str
    key: str
    position: int


# A field's `name` is what it is stored under.
class Lane(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """How the work on one step, or on its undo, is going."""

    in_flight: Work | None = None
    """What has durably started and not yet been heard of."""
    condition_met: bool = False
    failures: int = 0
    conflicts: int = field(default=0, name="excuses")
    """Attempts that the database undid, as for a deadlock. They are no failures."""
    retry_at: float | None = None
    overran: bool = False
    gave_up: bool = False
    """In a parallel group: its last attempt has failed for good."""


class Wait(Struct, gc=False):
    """What keeps the order from going on: a timer, a signal, its children or a limit."""

    timer: float | None = field(default=None, name="starts_at")
    signal: str | None = field(default=None, name="waiting_for")
    deadline: float | None = None
    goes_on_after_deadline: bool = field(default=False, name="outlives_deadline")
    children: bool = field(default=False, name="waiting_for_children")
    bound_by_children: bool = False
    """The step has no undo, so one child that cannot be cancelled forbids a cancel."""
    permit: Permit | None = None
    """Asked for while nothing is in flight, and held while something is."""


class Trouble(Struct, gc=False):
    """What has gone wrong at this position."""

    cause: str | None = None
    failed_at: int | None = None
    """The position of the step that has failed for good."""
    asks_for_person: bool = field(default=False, name="holding")
    """That failure holds the order, instead of rolling it back."""
    times_set_aside: int = 0
    repeats: int = 0
    repeating_since: float | None = None
    """From then on, the audit trail keeps only the newest repeats."""


class Losses(Struct, gc=False):
    """Attempts at this position that were never heard of again."""

    in_a_row: int = field(default=0, name="losses")
    uncounted: int = field(default=0, name="pardoned")
    """Those whose process lived on, and had only lost its lease."""


NOTHING_UNUSUAL = Wait(), Trouble(), Losses()
"""States can share these, since a `Turn` changes only its copies. They then compare at once."""


class Handled(Struct, gc=False):
    """How much of its inbox the order has acted on."""

    signals: tuple[int, ...] = field(default=(), name="signals_taken")
    """Their places in the inbox."""
    retries: int = field(default=0, name="retries_seen")
    lost_leases: int = field(default=0, name="pardons_seen")


class OrderState(Struct, gc=False):
    steps: list[StepState]
    status: OrderStatus = OrderStatus.SCHEDULED
    position: int = 0
    """In a parallel group, that of its first step."""
    failure: Failure | None = None
    attention: Attention | None = None
    past_pivot: bool = False
    cancellable: bool = True
    lanes: dict[int, Lane] | None = None
    """The unfinished steps of the parallel group at `position`, by their own positions."""
    handled: Handled = field(default_factory=Handled)

    # These are about the step at `position`, and start afresh when the order moves on.
    work: Lane = field(default_factory=Lane)
    """In a parallel group it has only `in_flight`, which is set while any step's is."""
    wait: Wait = field(default_factory=Wait)
    trouble: Trouble = field(default_factory=Trouble)
    losses: Losses = field(default_factory=Losses)

    @classmethod
    def scheduled(cls, plan: Plan, starts_at: float | None = None) -> Self:
        return cls([StepState.of(rules) for rules in plan], wait=Wait(starts_at))

    def copy(self) -> Self:
        """One that can be changed without changing this, except for the steps themselves."""
        return replace(
            self,
            steps=self.steps.copy(),
            handled=replace(self.handled),
            work=replace(self.work),
            wait=replace(self.wait),
            trouble=replace(self.trouble),
            losses=replace(self.losses),
            lanes=self.lanes and {position: replace(lane) for position, lane in self.lanes.items()},
        )

    def lane(self, position: int) -> Lane:
        return self.lanes[position] if self.lanes else self.work

    @property
    def in_flight(self) -> Work | None:
        return self.work.in_flight

    @property
    def current_step(self) -> str | None:
        if self.status in _UNDER_WAY and 0 <= self.position < len(self.steps):
            return self.steps[min(self.lanes) if self.lanes else self.position].name
        return None

    @property
    def operation(self) -> Operation | None:
        if self.work.in_flight == "run":
            return "run"
        if self.status == "IN_PROGRESS":
            waits = (
                self.wait.signal
                or self.wait.children
                or self.sleeping
                or (self.wait.permit and not (self.in_flight or self.next_retry))
            )
            return "wait" if waits else "run"
        if self.status == "ROLLING_BACK":
            return "undo"
        return "wait" if self.sleeping else None

    @property
    def sleeping(self) -> bool:
        return self.wait.timer is not None and not (self.in_flight or self.work.retry_at)

    @property
    def next_retry(self) -> float | None:
        if not self.lanes:
            return self.work.retry_at
        return min(filter(None, (lane.retry_at for lane in self.lanes.values())), default=None)

    @property
    def waiting_until(self) -> float | None:
        if self.attention == "held":
            return None
        return self.wait.deadline if self.wait.signal else self.next_retry or self.wait.timer

    @property
    def waiting_for_limit(self) -> str | None:
        permit = self.wait.permit
        return permit.limit if permit and not self.in_flight and permit.limit != PAUSE else None

    def reached_at(self, position: int, begins_at: float) -> float:
        """When the step before this one ended, or else when the order was to begin."""
        steps = self.steps
        group = steps[position].group
        first = position if group is None else group
        if not first:
            return min(begins_at, steps[position].started_at or begins_at)
        previous = steps[first - 1]
        if previous.group is None:
            return previous.updated_at or begins_at
        ends = [step.updated_at for step in steps[previous.group : first]]
        return max(filter(None, ends), default=begins_at)

    def late_at(self, plan: Plan, begins_at: float) -> float | None:
        """When it will have been too long at its step."""
        if self.status not in ("SCHEDULED", "IN_PROGRESS") or self.position >= len(plan):
            return None
        at_hand = self.lanes or plan[self.position].group or [self.position]
        allowed = min(filter(None, (plan[each].late_after for each in at_hand)), default=None)
        return allowed and self.reached_at(self.position, begins_at) + allowed

    @property
    def position_at_fault(self) -> int:
        """That of the step which has failed for good, or else the order's own."""
        return self.position if self.trouble.failed_at is None else self.trouble.failed_at

    @property
    def task(self) -> str:
        """Names the step or undo at hand, so that an operator's `resolve` can hit no other."""
        if self.status == "ROLLING_BACK":
            return f"undo:{self.position}"
        return f"run:{self.position_at_fault}"

    def newly_uncounted_losses(self, inbox: "Inbox") -> int:
        """How many lost attempts do not count, because their node had only lost its lease."""
        reported = inbox.lost_leases - self.handled.lost_leases
        allowed = MOST_UNCOUNTED_LOSSES - self.losses.uncounted
        return max(min(reported, allowed, self.losses.in_a_row + bool(self.in_flight)), 0)

    def losses_on_arrival(self, inbox: "Inbox") -> int:
        """How many attempts in a row have died with their process, the one in flight included."""
        losses = self.losses.in_a_row + bool(self.work.in_flight)
        if not losses or self.only_overruns:
            return 0
        return losses - self.newly_uncounted_losses(inbox)

    @property
    def only_overruns(self) -> bool:
        """Whatever is in flight has already outlived its timeout."""
        if self.attention != "overrun":
            return False
        return not any(lane.in_flight and not lane.overran for lane in (self.lanes or {}).values())


class Inbox(Struct, frozen=True, gc=False):
    """What others have told the order. They write it; transitions read it."""

    version: int = 0
    cancel_requested: bool = False
    signals: Sequence[str] = ()
    signal_times: Sequence[float] = ()
    retries: int = 0
    resolved: str | None = None
    children_open: int = 0
    children_failed: int = 0
    lost_leases: int = field(default=0, name="pardons")
    """How often a node has said that it dropped the order only because it lost its lease."""
    begins_at: float = 0
    """When it was submitted, or the later time for which it was."""
    paused: Sequence[str] = ()
    """The paused steps of its flow. An empty name stands for all of them."""

    def pauses(self, step: str) -> bool:
        return step in self.paused or "" in self.paused
