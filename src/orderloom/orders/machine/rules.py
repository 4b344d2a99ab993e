"""A flow as the state machine sees it: its steps' rules, without their code."""

from dataclasses import dataclass, field
from typing import Literal

from orderloom.durations import Duration, seconds_of
from orderloom.errors import Misconfigured


@dataclass(frozen=True, init=False)
class RetryPolicy:
    """How often a step is tried, and how long the pauses between its attempts are.

    The first pause is `first_delay`. Each later one is twice as long, up to `max_delay`. Up to a
    quarter of each is taken off at random.
    """

    attempts: int
    first_delay: float
    max_delay: float

    def __init__(
        self, attempts: int = 3, first_delay: Duration = 0.5, max_delay: Duration = 30
    ) -> None:
        if not isinstance(attempts, (int, float)) or not attempts >= 1:
            raise Misconfigured("A RetryPolicy needs 1 or more attempts")
        vars(self).update(
            attempts=attempts,
            first_delay=seconds_of(first_delay, "A RetryPolicy's first_delay"),
            max_delay=seconds_of(max_delay, "A RetryPolicy's max_delay"),
        )

    def delay(self, failures: int, jitter: float) -> float:
        """Doubles with each failure. A `jitter` from 0 to 1 takes up to a quarter off."""
        doubled = self.first_delay * 2.0 ** min(failures - 1, 60)
        return min(doubled, self.max_delay) * (1 - jitter / 4)


DEFAULT_RETRY = RetryPolicy(attempts=35)
"""Its pauses add up to between 11 and 15 minutes, so that a step outlasts a usual outage."""


@dataclass(frozen=True, slots=True)
class StepRules:
    name: str
    retry: RetryPolicy = DEFAULT_RETRY
    undo_retry: RetryPolicy | None = None
    """None where the step has no undo."""
    transactional: bool = False
    checked: bool = False
    """Code has to answer first: whether the step applies, when it starts, or under which key."""
    after: float | None = None
    signals: tuple[str, ...] = ()
    """Any one of them starts it."""
    signal_timeout: float | None = None
    on_timeout: Literal["rollback", "continue"] = "rollback"
    on_exhausted: Literal["rollback", "hold"] = "rollback"
    pivot: bool = False
    expose: bool = False
    limit: str | None = None
    group: range | None = None
    """The positions of the steps that run at once with it, its own among them."""
    child_flow: str | None = None
    on_failure: Literal["rollback", "continue"] = "rollback"
    """What a child's failure means. With `until_complete`, the failure of them all."""
    until_complete: bool = False
    """Its children run one at a time, until one is COMPLETE."""
    late_after: float | None = None
    is_plain: bool = field(init=False)
    """It runs alone, as soon as the step before it has ended."""

    def __post_init__(self) -> None:
        waits = self.checked or self.after or self.signals or self.limit or self.child_flow
        object.__setattr__(self, "is_plain", not (waits or self.group or self.late_after))

    @property
    def signal(self) -> str | None:
        """What an order at this step is said to wait for."""
        return " or ".join(self.signals) or None


Plan = tuple[StepRules, ...]
