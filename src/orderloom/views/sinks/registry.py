"""The sinks that an app declares."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from orderloom.calls.code import check_runs
from orderloom.durations import Duration, seconds_of
from orderloom.errors import Misconfigured
from orderloom.views.definition.views import Views
from orderloom.views.sinks.function import Function
from orderloom.views.sinks.store import RowChange, Server

F = TypeVar("F", bound=Callable[[list[RowChange]], Any])

ViewOrName = Callable[..., Any] | str


@dataclass(frozen=True, eq=False)
class Sink:
    name: str
    """Its view's name, a dot, and its own."""
    view: str
    target: Server | Function


class Sinks:
    def __init__(self, views: Views) -> None:
        self._views = views
        self._sinks: dict[str, Sink] = {}

    def __iter__(self) -> Iterator[Sink]:
        return iter(self._sinks.values())

    @overload
    def sink(self, view: ViewOrName, server: Server, /, *, name: str | None = ...) -> None: ...
    @overload
    def sink(
        self, view: ViewOrName, /, *, name: str | None = ..., timeout: Duration = ...
    ) -> Callable[[F], F]: ...
    def sink(
        self,
        view: ViewOrName,
        server: Server | None = None,
        /,
        *,
        name: str | None = None,
        timeout: Duration = 30,
    ) -> Callable[[F], F] | None:
        """Keep a copy of a view's rows in a server, or give their changes to a function.

        `name` tells two sinks of one view apart. `timeout` is for each call of the function.
        """
        view_name = self._name_of(view)
        if isinstance(server, Server):
            self._add(view_name, name or server.kind, server)
            return None
        if server is not None:
            raise Misconfigured(
                "A sink is OpenSearch(url), Redis(url), or a function under @app.sink(view)"
            )
        seconds = seconds_of(timeout, "A sink's timeout", above_zero=True)

        def register(function: F) -> F:
            check_runs(function, "A sink's function")
            own = name or getattr(function, "__name__", "")
            self._add(view_name, own, Function(function, seconds))
            return function

        return register

    def _add(self, view: str, name: str, target: Server | Function) -> None:
        if not re.fullmatch(r"[\w-]{1,63}", name):
            raise Misconfigured(f"Give the sink of {view} a name= of letters, digits, _ and -")
        sink = Sink(f"{view}.{name}", view, target)
        if sink.name in self._sinks:
            raise Misconfigured(f"{view} has two sinks named {name}: give one another name=")
        for other in self:
            if isinstance(target, Server) and isinstance(other.target, Server):
                first, second = sorted([target.territory(view), other.target.territory(other.view)])
                if second.startswith(first):
                    raise Misconfigured(
                        f"The sinks {other.name} and {sink.name} would remove each other's rows: "
                        f"give one another {target.apart_by}="
                    )
        self._sinks[sink.name] = sink

    def _name_of(self, view: ViewOrName) -> str:
        names = {each.name for each in self._views if view in (each.name, each.function)}
        if len(names) != 1:
            known = ", ".join(self._views.names) or "none so far"
            raise Misconfigured(f"app.sink takes one view, or its name. The views are: {known}")
        return names.pop()
