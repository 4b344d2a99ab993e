"""Where an order stands. This is what its row stores; `dto` has what clients see."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class OrderStatus(StrEnum):
    SCHEDULED = "SCHEDULED"
    IN_PROGRESS = "IN_PROGRESS"
    COMPLETE = "COMPLETE"
    ROLLING_BACK = "ROLLING_BACK"
    FAILED = "FAILED"

    @property
    def ended(self) -> bool:
        return self in ("COMPLETE", "FAILED")


class StepStatus(StrEnum):
    SCHEDULED = "SCHEDULED"
    IN_PROGRESS = "IN_PROGRESS"
    COMPLETE = "COMPLETE"
    ROLLING_BACK = "ROLLING_BACK"
    ROLLBACKED = "ROLLBACKED"


Reason = Literal["rejected", "error", "timeout", "cancelled"]
Operation = Literal["run", "undo", "wait"]


@dataclass(frozen=True, slots=True)
class Failure:
    step: str | None
    reason: Reason
    message: str | None = None
