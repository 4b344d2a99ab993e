"""A user's function, in whichever of Python's callable forms it comes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_type_hints

from orderloom.errors import Misconfigured


@dataclass(frozen=True)
class Code:
    function: Callable[..., Any]
    timeout: float

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(
            _body_of(self.function)
        )


def check_runs(function: object, what: str) -> None:
    """Calling a generator runs none of its code, and so must never count as having done it."""
    if not callable(function):
        raise Misconfigured(f"{what} must be a function")
    body = _body_of(function)
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise Misconfigured(f"{what} is a generator, so it would never run. Take out its `yield`.")


def check_plain(function: Any, what: str) -> None:
    """Nothing awaits such a function, so its coroutine would be taken for its answer."""
    check_runs(function, what)
    if Code(function, 0).is_async:
        raise Misconfigured(f"{what} must be a plain `def`, which works from its arguments alone")


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    if not isinstance(name := getattr(function, "__name__", None), str):
        raise Misconfigured(
            f'A {type(function).__name__} has no name: give the step one, with name="..."'
        )
    return name


def return_type_of(function: Callable[..., Any]) -> Any:
    """Raises `NameError` if the annotation names something that its module does not have."""
    annotation = inspect.signature(function).return_annotation
    if annotation is inspect.Signature.empty:
        return Any
    # Only the return annotation has to resolve; a parameter's may be a local name.
    holder = type("Holder", (), {"__annotations__": {"result": annotation}})
    namespace = getattr(inspect.unwrap(_body_of(function)), "__globals__", {})
    return get_type_hints(holder, namespace, namespace, include_extras=True)["result"]


def _body_of(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__
