"""A flow as the state machine sees it: its steps' rules, without their code."""

from dataclasses import dataclass
from typing import Literal

from orderloom.errors import Misconfigured


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int = 3
    first_delay: float = 0.5
    max_delay: float = 30

    def __post_init__(self) -> None:
        if not (self.attempts >= 1 and self.first_delay >= 0 and self.max_delay >= 0):
            raise Misconfigured("A RetryPolicy needs 1 or more attempts, and no negative delay")

    def delay(self, failures: int, jitter: float) -> float:
        """Doubles with each failure. A `jitter` from 0 to 1 takes up to a quarter off."""
        doubled = self.first_delay * 2.0 ** min(failures - 1, 60)
        return min(doubled, self.max_delay) * (1 - jitter / 4)


@dataclass(frozen=True, slots=True)
class StepRules:
    name: str
    retry: RetryPolicy = RetryPolicy()
    undo_retry: RetryPolicy | None = None
    """None where the step has no undo."""
    transactional: bool = False
    signal: str | None = None
    signal_timeout: float | None = None
    conditional: bool = False
    on_exhausted: Literal["rollback", "hold"] = "rollback"
    pivot: bool = False
    expose: bool = False


Plan = tuple[StepRules, ...]
