"""The ways in which a call can end."""

from typing import Any

from msgspec import Struct


class Returned(Struct, frozen=True):
    value: Any


class Raised(Struct, frozen=True):
    error: BaseException
    """It may be SystemExit or CancelledError too: a function ends only its own call."""


class TimedOut(Struct, frozen=True):
    message: str
    error: BaseException | None = None
    """If it was interrupted: its traceback shows where."""


class Deferred(Struct, frozen=True):
    """It lacked something that calls share. That is not its fault, and spends no attempt."""

    seconds: float


class ConnectionLost(Struct, frozen=True):
    """Its transaction was cut off. The commit may have gone through."""

    raised: BaseException | None


Outcome = Returned | Raised | TimedOut | Deferred | ConnectionLost
