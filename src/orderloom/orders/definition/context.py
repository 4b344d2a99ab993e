"""What a step is given, and what it can raise to steer its order."""

import math
import time
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import blake2s
from typing import Any, Generic, Protocol, cast, overload

from msgspec import Struct
from pydantic import BaseModel
from typing_extensions import TypeVar

from orderloom.durations import LONGEST, Duration, in_seconds
from orderloom.errors import Misconfigured
from orderloom.orders.machine.state import Failure, Work

D_co = TypeVar("D_co", bound=BaseModel, covariant=True)
Deps_co = TypeVar("Deps_co", covariant=True, default=Any)
Db_co = TypeVar("Db_co", covariant=True, default=Any)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class StepReturning(Protocol[T_co]):
    @property
    def name(self) -> str: ...
    @property
    def returns(self) -> T_co: ...


class SignalOf(Protocol[T_co]):
    @property
    def name(self) -> str: ...
    def read_body(self, text: str) -> T_co: ...


class Occasion(Struct, frozen=True):
    """What a context is made for. Few steps ask, so the answers are worked out only then.

    The answers here are for a context that belongs to no attempt.
    """

    flow_name: str
    step_name: str
    work: Work

    def now(self) -> float:
        return time.time()

    def reached_at(self) -> float:
        return self.now()

    def amendment(self, details: Any) -> str:
        """The new details as they are stored."""
        raise Misconfigured(
            "ctx.amend is only for a step: not for an undo, a `when`, or a parallel group"
        )


@dataclass(slots=True)
class Context(Generic[D_co, Deps_co, Db_co]):
    """The one argument of a step or an undo: its order, and what is known of this attempt.

    `Context[Cart]` types `details`. A second argument types `deps`, and a third `db`.
    """

    order_id: str
    details: D_co
    """What was ordered. An undo gets the details as they were when its step ran."""
    results: Mapping[str, Any]
    """What the completed steps returned, by name, read back from JSON."""
    attempt: int = 1
    """Counts from 1, for the step and for its undo separately."""
    fence: int = 0
    """Rises each time that the order is given to a node."""
    failure: Failure | None = None
    """In an undo: why the order is rolling back."""
    signal: Any = None
    """The body of the signal that started this step, as plain JSON values."""
    deps: Deps_co = None  # type: ignore[assignment]
    """What the app's lifespan yielded."""
    _occasion: Occasion = field(default=Occasion("", "", "run"), repr=False)
    signal_name: str | None = None
    """The name of the signal that started this step."""
    _signals: Mapping[str, tuple[str, str]] | None = field(default=None, repr=False)
    """By name, the body and the sender of each that has started a step."""
    _amended: str | None = field(default=None, repr=False)
    _connection: Any = field(default=None, repr=False)

    @property
    def run_key(self) -> str:
        """The forward step's idempotency key, so that an undo can void it."""
        # A hash, because gateways limit a key's length and alphabet, and ids are the caller's.
        flow, step = self._occasion.flow_name, self._occasion.step_name
        return blake2s(f"{flow}/{step}/{self.order_id}".encode()).hexdigest()[:32]

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of this step. The undo has another."""
        work = self._occasion.work
        return self.run_key if work == "run" else f"{self.run_key}-{work}"

    @property
    def db(self) -> Db_co:
        """A connection or a session, whose transaction commits with the step's transition."""
        if self._connection is None:
            raise Misconfigured("ctx.db is only for a step that is transactional, and its undo")
        return cast(Db_co, self._connection)

    @property
    def now(self) -> datetime:
        """The engine's time, which timers go by and the test harness moves."""
        return datetime.fromtimestamp(self._occasion.now(), UTC)

    @property
    def reached_at(self) -> datetime:
        """When the order reached this step, before any wait. It is the same for every attempt."""
        return datetime.fromtimestamp(self._occasion.reached_at(), UTC)

    # An `async def` is unwrapped here and not in `flow.step`. There mypy would find it to fit both
    # overloads, because a context has `Any` in it, and would give the step no types at all.
    @overload
    def result(self, step: StepReturning[Awaitable[T]]) -> T: ...
    @overload
    def result(self, step: StepReturning[T]) -> T: ...
    def result(self, step: StepReturning[Any]) -> Any:
        """What `step` returned. Raises `LookupError` if it was skipped or has not returned.

        A step that an operator resolved has the result None.
        """
        if step.name not in self.results:
            raise LookupError(f"Step {step.name} has no result: it was skipped or has not returned")
        return self.results[step.name]

    def received(self, signal: SignalOf[T]) -> T:
        """Return the body of the latest `signal` that started this step or an earlier one."""
        return signal.read_body(self._latest(signal.name)[0])

    def sender(self, signal: SignalOf[Any] | str) -> str:
        """Return the name of the key or the person that sent it, or the `actor` given in Python."""
        return self._latest(signal if isinstance(signal, str) else signal.name)[1]

    def _latest(self, name: str) -> tuple[str, str]:
        if name not in (signals := self._signals or {}):
            raise LookupError(f"No step so far has been started by the signal {name}")
        return signals[name]

    def amend(self, details: D_co) -> None:  # type: ignore[misc]
        """Replace the order's details, if this attempt returns or raises `KeepWaiting`.

        The order's `revision` rises by one, up to 1,000 times. Submitting the first details again,
        under the same id or key, is still a repeat.
        """
        self._amended = self._occasion.amendment(details)


class Reject(Exception):
    """Raise it in a step to roll the order back, with no retry. Clients see its message."""


class RetryAfter(Exception):
    """Raise it in a step to run again after that time. This spends no attempt.

    The order frees its slot meanwhile. Only a poll's first round makes an event and audit entries.
    """

    def __init__(self, seconds: Duration) -> None:
        super().__init__(seconds)
        self.seconds = max(float(in_seconds(seconds)), 0)
        if math.isnan(self.seconds) or self.seconds > LONGEST:
            raise ValueError("RetryAfter takes a timedelta or seconds, up to ten years")


class KeepWaiting(Exception):
    """Raise it in a step to drop the signal that started it, and wait for the next one."""
