"""What can happen to an order: the state machine's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orderloom.orders.machine.state import Reason


@dataclass(frozen=True, slots=True)
class Effects:
    """What an attempt asks for, beside its result. It commits with the transition."""

    details: str | None = None
    """The amended details, as JSON."""
    children: Sequence[str] | None = None
    """The orders to start, each as the JSON that submits it."""
    signal_keys: dict[str, str] | None = None
    """By the signal's name."""
    follow_parent: bool = False
    """Cancel the order if its parent is rolling back, which could not cancel it until now."""
    in_turn: bool = False
    """Start only the first child, and each further one if the one before it fails."""


@dataclass(frozen=True, slots=True)
class Resumed:
    """A node has been given the order. If work was in flight, that attempt is lost."""


@dataclass(frozen=True, slots=True)
class Continued:
    """Nothing has happened but the passing of time, and the order is still on its node."""


@dataclass(frozen=True, slots=True)
class Succeeded:
    result: str | None = None
    """JSON text, or None for None."""
    effects: Effects | None = None


@dataclass(frozen=True, slots=True)
class Checked:
    """The step's `when`, `at` and keys have answered."""

    applies: bool
    starts_at: float | None = None
    limit_key: str = ""
    effects: Effects | None = None


@dataclass(frozen=True, slots=True)
class Collected:
    """Every child has ended. `result` says how."""

    result: str
    any_complete: bool


@dataclass(frozen=True, slots=True)
class Failed:
    reason: Reason
    message: str
    retryable: bool = True
    cause: str | None = None
    """The exception's class, if there was one."""
    traceback: str | None = None


@dataclass(frozen=True, slots=True)
class Excused:
    """The database undid the attempt, probably through no fault of the step's."""

    failure: Failed
    """What it counts as if it keeps happening."""


@dataclass(frozen=True, slots=True)
class Postponed:
    seconds: float


@dataclass(frozen=True, slots=True)
class SignalDropped:
    """The step raised `KeepWaiting`."""

    effects: Effects | None = None


@dataclass(frozen=True, slots=True)
class Overran:
    """The attempt is past its timeout and cannot be stopped."""


@dataclass(frozen=True, slots=True)
class SetAside:
    """No live node has the order's version of its flow, or its node met a fault of our own."""

    why: Literal["stranded", "broken"]


Ended = Succeeded | Checked | Collected | Failed | Excused | Postponed | SignalDropped
"""The ways in which an attempt can end."""

Outcome = Ended | Resumed | Continued | Overran | SetAside
