"""The options of a step, and the rules that they come to."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, Generic, Literal, TypedDict, TypeVar

from pydantic import BaseModel

from orderloom.calls.code import check_plain, check_runs
from orderloom.codec.storable import check_name
from orderloom.db.lending.protocol import Adapter
from orderloom.durations import Duration, seconds_of
from orderloom.errors import Misconfigured
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.limits import Limit
from orderloom.orders.definition.signals import Signal
from orderloom.orders.machine.rules import DEFAULT_RETRY, RetryPolicy, StepRules

D = TypeVar("D", bound=BaseModel)


class CommonOptions(TypedDict, Generic[D], total=False):
    name: str | None
    retry: RetryPolicy
    timeout: Duration
    when: Callable[[Context[D]], bool | Awaitable[bool]] | None
    after: Duration | None
    at: Callable[[Context[D]], datetime | None] | None
    on_exhausted: Literal["rollback", "hold"]
    expose: bool
    late_after: Duration | None


class StepOptions(CommonOptions[D], total=False):
    transactional: bool | Adapter
    signal: Signal[Any] | str | Sequence[Signal[Any] | str] | None
    signal_timeout: Duration | None
    on_timeout: Literal["rollback", "continue"]
    pivot: bool
    limit: Limit | None


class ChildrenOptions(CommonOptions[D], total=False):
    on_failure: Literal["rollback", "continue"]
    until: Literal["complete"] | None


_CHOICES = {
    "on_exhausted": ("rollback", "hold"),
    "on_timeout": ("rollback", "continue"),
    "on_failure": ("rollback", "continue"),
}


def rules_of(name: str, options: dict[str, Any], child_flow: str | None) -> StepRules:
    """Raises `Misconfigured`, naming the option that is wrong."""
    check_name(name, "A step's name", 200)
    step = f"Step {name}"
    known = (ChildrenOptions if child_flow else StepOptions).__optional_keys__
    if unknown := options.keys() - known:
        raise Misconfigured(f"{step} has no option named {', '.join(sorted(unknown))}")
    for option, choices in _CHOICES.items():
        if options.get(option, "rollback") not in choices:
            raise Misconfigured(f'{step}: {option} is "{choices[0]}" or "{choices[1]}"')
    for option, check in (("when", check_runs), ("at", check_plain)):
        if options.get(option) is not None:
            check(options[option], f"{step}: `{option}`")

    if options.get("until") not in (None, "complete"):
        raise Misconfigured(f'{step}: until can only be "complete"')

    signals = [each.name if isinstance(each, Signal) else each for each in signals_in(options)]
    for signal in signals:
        check_name(signal, f"{step}: signal", 200)
    limit, late_after = options.get("limit"), options.get("late_after")
    if not (limit is None or isinstance(limit, Limit)):
        raise Misconfigured(f"{step}: limit must be what app.limit() has returned")
    after, signal_timeout = (
        None if options.get(option) is None else seconds_of(options[option], f"{step}: {option}")
        for option in ("after", "signal_timeout")
    )
    if signal_timeout is not None and not signals:
        raise Misconfigured(f"{step} has a signal_timeout but no signal")
    if signal_timeout is None and options.get("on_timeout") == "continue":
        raise Misconfigured(f"{step} has on_timeout but no signal_timeout")
    if after is not None and options.get("at"):
        raise Misconfigured(f"{step} has both after= and at=. Give one of them.")
    return StepRules(
        name,
        checked_policy(options.get("retry", DEFAULT_RETRY), step),
        transactional=bool(options.get("transactional")),
        after=after,
        signals=tuple(dict.fromkeys(signals)),
        signal_timeout=signal_timeout,
        on_timeout=options.get("on_timeout", "rollback"),
        on_exhausted=options.get("on_exhausted", "rollback"),
        pivot=bool(options.get("pivot")),
        expose=bool(options.get("expose")),
        limit=limit.name if limit else None,
        child_flow=child_flow,
        on_failure=options.get("on_failure", "rollback"),
        until_complete=options.get("until") == "complete",
        late_after=late_after_of(late_after, step),
    )


def signals_in(options: dict[str, Any]) -> list[Any]:
    given = options.get("signal")
    if isinstance(given, (tuple, list)):
        if not given:
            raise Misconfigured("signal= is empty. Name at least one signal, or leave it out")
        return list(given)
    return [] if given is None else [given]


def late_after_of(given: Duration | None, what: str) -> float | None:
    return None if given is None else seconds_of(given, f"{what}: late_after", above_zero=True)


def adapter_of(transactional: object, what: str) -> Adapter | None:
    """None for code that is not transactional, or that uses asyncpg."""
    if not isinstance(transactional or False, (int, Adapter)):
        raise Misconfigured(f"{what}: transactional is True, SQLAlchemy(...) or Django(...)")
    return transactional if isinstance(transactional, Adapter) else None


def checked_policy(retry: object, what: str) -> RetryPolicy:
    if not isinstance(retry, RetryPolicy):
        raise Misconfigured(f"{what}: retry must be a RetryPolicy, as in RetryPolicy(attempts=5)")
    return retry
