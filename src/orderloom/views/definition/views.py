"""The views that an app defines, in all their versions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar, overload

from orderloom.errors import Misconfigured, NotFound, unknown_name
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import family_of
from orderloom.privacy.erased import Privacy
from orderloom.views.definition.columns import field_paths
from orderloom.views.definition.derivations import Derivations
from orderloom.views.definition.joins import (
    Count,
    History,
    Lookup,
    Many,
    One,
    Origin,
    Sum,
    Taken,
    names_in,
)
from orderloom.views.definition.parameters import Parameter
from orderloom.views.definition.shape import JoinName, PartShape, Role, Shape
from orderloom.views.definition.view import View, define
from orderloom.views.definition.view_source import ViewSource

F = TypeVar("F", bound=Callable[..., Any])


class Views:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._derivations = Derivations(sources)
        self._views: dict[tuple[str, int], View] = {}

    def __iter__(self) -> Iterator[View]:
        return iter(self._views.values())

    @property
    def names(self) -> list[str]:
        return sorted({view.name for view in self})

    @overload
    def view(self, function: F, /) -> F: ...
    @overload
    def view(
        self,
        /,
        *,
        name: str | None = ...,
        version: int = ...,
        indexes: Sequence[str | Sequence[str]] = ...,
        search: Sequence[str] = ...,
        max_lag: float = ...,
        owner: str | Sequence[str] | None = ...,
        partitions: int = ...,
    ) -> Callable[[F], F]: ...
    def view(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        version: int = 1,
        indexes: Sequence[str | Sequence[str]] = (),
        search: Sequence[str] = (),
        max_lag: float = 5,
        owner: str | Sequence[str] | None = None,
        partitions: int = 1,
    ) -> F | Callable[[F], F]:
        """Define a view. The decorated function builds one row from the entities that belong to it.

        Annotate each parameter with `One`, `Many`, `Lookup`, `History`, `Sum` or `Count`. Return a
        pydantic model, or None for no row. The function must be pure, and a test can still call it.
        Other views can take its rows, by naming the function where they would name a source.

        Each of the `indexes` is a field or a tuple of fields, with `-` for descending. `search`
        lists the fields that `q=` looks in. From a lag of `max_lag`, answers are not `fresh`.
        `owner` is the field that says whose a row is, for readers' tokens, or several such fields.
        `partitions` is how many processes can build its rows at once, for a function that is slow.
        """
        namespace = sys._getframe(1).f_locals

        def register(function: F) -> F:
            view_name = name or function.__name__
            try:
                if (view_name, version) in self._views:
                    raise Misconfigured(f"version {version} is defined twice")
                view = define(
                    function,
                    self._derivations,
                    namespace,
                    name=view_name,
                    version=version,
                    indexes=indexes,
                    search=search,
                    max_lag=max_lag,
                    owner=owner,
                    partitions=partitions,
                )
                self._refuse_circle(view)
            except Misconfigured as error:
                raise Misconfigured(f"View {view_name}: {error}") from None
            self._views[view_name, version] = view
            self._derivations.offer(function, view.as_source)
            return function

        return register(function) if function else register

    def derive(self, *origins: Taken) -> Callable[[F], F]:
        """Make new entities out of others, such as one for each line of an order.

        The decorated function gets one entity of each origin, all with the same key, and returns a
        dict of new entities. Views can then take their model like any source. An origin may also
        be a view's function, which stands for its rows.
        """
        namespace = sys._getframe(1).f_locals

        def register(function: F) -> F:
            try:
                self._derivations.add(function, origins, namespace)
            except Misconfigured as error:
                raise Misconfigured(f"Derivation {function.__name__}: {error}") from None
            return function

        return register

    def get(self, name: str, version: int) -> View | None:
        return self._views.get((name, version))

    def newest(self, name: str) -> View:
        if versions := [view for view in self if view.name == name]:
            return max(versions, key=lambda view: view.version)
        raise self.unknown(name)

    def unknown(self, name: str) -> NotFound:
        return unknown_name("view", name, self.names)

    def shape(self, view: View) -> Shape:
        parameters = sorted((*view.parameters, *view.origins), key=lambda each: each.number)
        return Shape(
            view.columns,
            tuple(path for path in field_paths(view.row_model) if "." in path),
            view.indexes,
            view.search,
            view.max_lag,
            tuple(map(self._stored, parameters)),
        )

    def privacy(self, source_name: str) -> Privacy:
        """The personal fields of every model of that source, and how its entities name orders."""
        models = [source for source in self.sources if source.name == source_name]
        fields = tuple(dict.fromkeys(field for source in models for field in source.personal))
        # Find the views that are keyed by order id. Those take a flow's source with `One`, and only
        # a flow's sources have `any_version`.
        joins = [
            parameter.join
            for view in self
            if any(p.source.any_version and isinstance(p.join, One) for p in view.parameters)
            for parameter in view.parameters
            if parameter.source.name == source_name and not parameter.derivation
        ]
        naming_orders = {"order_id", *(join.by for join in joins if isinstance(join, Many))}
        order_fields = {
            spelling
            for source in models
            for name, field in source.model.model_fields.items()
            for spelling in (name, field.validation_alias)
            if name in naming_orders and isinstance(spelling, str)
        }
        keyed_by_order = any(source.any_version for source in models) or any(
            isinstance(join, (One, History)) for join in joins
        )
        return Privacy(fields, keyed_by_order, tuple(sorted(order_fields)))

    def _refuse_circle(self, new: View) -> None:
        """A view reads whichever version of another is live, so all versions count as one."""
        sorter = TopologicalSorter[str]()
        for view in (*self, new):
            sorter.add(view.name, *view.lower_views)
        try:
            sorter.prepare()
        except CycleError as error:
            circle = " reads ".join(reversed(error.args[1]))
            raise Misconfigured(f"views cannot read each other in a circle: {circle}") from None

    def _stored(self, parameter: Parameter) -> PartShape:
        source, (join, on, role) = parameter.source, _placing(parameter)
        fields = tuple(dict.fromkeys(path for each in source.models for path in field_paths(each)))
        if source.any_version and source.name.endswith(".Progress"):
            # Release 0.2.0 refuses to start if a generation has a field that it does not know.
            fields = tuple(path for path in fields if path != "late")
        if isinstance(source, ViewSource):
            # Copies have every column, and are made anew when that view is promoted.
            fields = ()
        if derivation := parameter.derivation:
            # Under a name of its own, since neither events nor erasures reach it directly.
            name = f"{source.name} from {', '.join(each.name for each in derivation.origins)}"
            nothing = Privacy((), False, ())
            part = PartShape(
                parameter.number, parameter.name, join, on, name, True, (), fields, nothing, role
            )
            summed = parameter.join.field if isinstance(parameter.join, Sum) else None
            return replace(part, field=summed)
        privacy = self.privacy(source.name)
        impersonal = tuple(
            (each.types[0], tuple(field for field in privacy.fields if field not in each.personal))
            for each in self.sources
            if role == "event" and each.name == source.name
        )
        return PartShape(
            parameter.number,
            parameter.name,
            join,
            on,
            source.name,
            source.versioned,
            tuple(sorted(set(map(family_of, source.types)))),
            fields,
            privacy,
            role,
            impersonal,
            view=parameter.lower_view,
            inherits_personal=isinstance(source, ViewSource) and source.holds_personal,
        )


def _placing(parameter: Parameter) -> tuple[JoinName, str | None, Role]:
    derivation, join = parameter.derivation, parameter.join
    role: Role = "entity" if not derivation else "derived" if derivation.function else "regrouped"
    match join:
        case One():
            return "One", None, role
        case Many():
            return "Many", ", ".join(names_in(join.by)), role
        case Lookup():
            return "Lookup", join.via, role
        case History():
            return "History", None, "event"
        case Origin():
            return "Origin", None, "origin"
        case Sum():
            return "Sum", ", ".join(names_in(join.by)), "total"
        case Count():
            return "Count", ", ".join(names_in(join.by)), "total"
