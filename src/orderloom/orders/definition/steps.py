"""A step as its author wrote it: its code, its undo and its rules."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from orderloom.calls.code import Code, check_runs, name_of, return_type_of
from orderloom.codec import roundtrip
from orderloom.durations import Duration, seconds_of
from orderloom.errors import Misconfigured
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.limits import Limit
from orderloom.orders.definition.options import D, adapter_of, checked_policy, rules_of
from orderloom.orders.machine.rules import RetryPolicy
from orderloom.orders.reports import Child

DEFAULT_TIMEOUT = 60.0

R_co = TypeVar("R_co", covariant=True)


class Step(Generic[D, R_co]):
    """A step of a flow. `@flow.step` turns your function into one.

    Use it to declare the undo, and to read the result in a later step with `ctx.result(step)`.
    Calling it calls your function.
    """

    if TYPE_CHECKING:

        @property
        def returns(self) -> R_co: ...

    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], child_flow: str | None = None
    ) -> None:
        check_runs(function, f"Step {options.get('name') or getattr(function, '__name__', '')}")
        self.function = function
        self.options = options
        self.rules = rules_of(options.get("name") or name_of(function), options, child_flow)
        self.name = self.rules.name
        self.limit: Limit | None = options.get("limit")
        self.adapter = adapter_of(options.get("transactional"), f"Step {self.name}")
        self.forward = self._code(function, options.get("timeout", DEFAULT_TIMEOUT))
        self.backward: Code | None = None
        self.group: object | None = None
        """Steps that run at once share one."""
        self.shared_commit: object | None = None
        """Steps that commit together share one."""
        self._has_own_undo = False
        self._copies: list[Step[Any, Any]] = []

    def __call__(self, ctx: Context[D]) -> Any:
        return self.function(ctx)

    @overload
    def undo(self, function: Callable[[Context[D]], Any], /) -> Callable[[Context[D]], Any]: ...
    @overload
    def undo(
        self, /, *, retry: RetryPolicy = ..., timeout: Duration = ...
    ) -> Callable[[Callable[[Context[D]], Any]], Callable[[Context[D]], Any]]: ...
    def undo(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        retry: RetryPolicy = RetryPolicy(),  # noqa: B008
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> Callable[..., Any]:
        """Declare the decorated function as what reverses this step.

        An undo is retried for ever. Once it has failed as often as `retry` has attempts, the order
        also asks for attention. It is called for the step that failed too, unless that is
        transactional, so it must cope with an effect that never happened.
        """

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            if self._has_own_undo:
                raise Misconfigured(f"Step {self.name} already has an undo")
            check_runs(function, f"The undo of step {self.name}")
            self._set_undo(function, checked_policy(retry, f"Step {self.name}"), timeout)
            self._has_own_undo = True
            return function

        return register if function is None else register(function)

    def copy(self, options: dict[str, Any]) -> "Step[Any, Any]":
        """For another flow or version. It keeps its undo, and each option not given anew."""
        step: Step[Any, Any] = Step(self.function, self.options | options, self.rules.child_flow)
        if self.backward and self.rules.undo_retry:
            step._set_undo(self.backward.function, self.rules.undo_retry, self.backward.timeout)
        self._copies.append(step)
        return step

    def encode_result(self, value: object) -> str:
        """The result as JSON that is certain to read back. Raises if it cannot be stored."""
        checked = self.result_type.validate_python(value)
        return roundtrip.write(self.result_type, checked, "The result").decode()

    def read_result(self, text: str) -> Any:
        return roundtrip.read(self.result_type, text)

    @cached_property
    def may_return_none(self) -> bool:
        try:
            return self.result_type.validate_python(None) is None
        except ValidationError:
            return False

    @cached_property
    def result_type(self) -> TypeAdapter[Any]:
        try:
            hint = dict[str, Child] if self.rules.child_flow else return_type_of(self.function)
            return TypeAdapter(hint)
        except (NameError, PydanticUserError) as error:
            raise Misconfigured(
                f"The return type of step {self.name} cannot be stored as JSON "
                f"({type(error).__name__}). Return a pydantic model or a plain value."
            ) from None

    def _set_undo(
        self, function: Callable[..., Any], retry: RetryPolicy, timeout: Duration
    ) -> None:
        """Its copies get it too, since an undo may be declared further down than a new version."""
        self.rules = replace(self.rules, undo_retry=retry)
        self.backward = self._code(function, timeout)
        for step in self._copies:
            if not step._has_own_undo:
                step._set_undo(function, retry, timeout)

    def _code(self, function: Callable[..., Any], timeout: Duration) -> Code:
        seconds = seconds_of(timeout, f"The timeout of step {self.name}", above_zero=True)
        code = Code(function, seconds)
        needs_async = self.adapter is None or self.adapter.is_async
        if self.rules.transactional and code.is_async != needs_async:
            raise Misconfigured(
                f"Step {self.name} is transactional through {self.adapter or 'asyncpg'}, so it and "
                f"its undo must be {'`async def`' if needs_async else 'plain `def`'}"
            )
        return code
