"""What one caller may see of a view: whose rows, and whether their personal values."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from orderloom.errors import Forbidden, Invalid
from orderloom.privacy.personal import EVERYONE, PersonalField, blank, marked_fields
from orderloom.views.definition.shape import Shape
from orderloom.views.definition.view import OWNER_TYPES, View
from orderloom.views.definition.views import Views
from orderloom.views.generations.generation import Generation
from orderloom.views.query.filters import Query, parse
from orderloom.views.query.records import Row


class Owner(NamedTuple):
    field: str
    id: str


@dataclass(frozen=True)
class Hidden:
    """The places in a view's rows that may hold a personal value."""

    view: str
    fields: tuple[PersonalField, ...]

    def blanked(self, row: Row) -> Row:
        row = deepcopy(row)
        blank(self.fields, row, None, EVERYONE)
        return row

    def query(self, shape: Shape, parameters: Mapping[str, Any], takes: Collection[str]) -> Query:
        """It is read as if the view lacked those fields, so no parameter can tell their values."""
        hidden = {each.path[0] for each in self.fields}
        shown = replace(
            shape,
            columns=tuple(each for each in shape.columns if each.name not in hidden),
            search=tuple(name for name in shape.search if name not in hidden),
        )
        refusal = Forbidden(
            f"This query reads a field that may be personal, so it needs the grant "
            f"personal:{self.view}. Those fields are: {', '.join(sorted(hidden))}"
        )
        parse(shape, parameters, takes)
        try:
            query = parse(shown, parameters, takes)
        except Invalid:
            raise refusal from None
        if query.search and shown.search != shape.search:
            # The matches of a prefix are sorted by a word of the row, which may be a hidden one.
            if query.search.by_prefix:
                raise refusal
            query.search = replace(query.search, within=shown.search)
        return query


@dataclass(frozen=True)
class Sight:
    owner: Owner | None = None
    """The view is as if it had only this owner's rows."""
    sees_personal: Callable[[str], bool] = lambda _: True
    """Whether it may see the personal values of the flow, the source or the view of this name."""

    def hidden(self, views: Views, generation: Generation) -> Hidden | None:
        name, shape = generation.view, generation.shape
        if self._sees_whole(views, name, shape):
            return None
        view = views.get(name, generation.version)
        if _has_personal_keys(views, shape, view):
            raise Forbidden(
                f"The keys of {name} are personal, so it needs the grant personal:{name}"
            )
        fields = marked_fields(view.row_model) if view else ()
        if _personal_sources(shape) and not any(len(each.path) == 1 for each in fields):
            fields = _possibly_personal(shape, view)
        return Hidden(name, fields) if fields else None

    def hides_keys(self, views: Views, name: str) -> bool:
        """Whether reports on this view may name personal keys: its own, or a lower view's."""
        if name not in views.names:
            # Without its code, nothing says what it is grouped by.
            return not self.sees_personal(name)
        for view in (each for each in views if each.name == name):
            shape = views.shape(view)
            if _has_personal_keys(views, shape, view) and not self._sees_whole(views, name, shape):
                return True
            if any(self.hides_keys(views, lower) for lower in view.lower_views):
                return True
        return False

    def _sees_whole(self, views: Views, name: str, shape: Shape) -> bool:
        if self.sees_personal(name):
            return True
        holders = _holders(views, shape)
        return bool(holders) and all(map(self.sees_personal, holders))


EVERYTHING = Sight()


def _personal_sources(shape: Shape) -> set[str]:
    personal = (each for each in shape.parameters if each.privacy.fields or each.inherits_personal)
    return {each.view or each.source for each in personal}


def _holders(views: Views, shape: Shape) -> set[str]:
    """Whose the rows' personal values are: the flow's if a row is an order, else their sources'."""
    of_flows = {source.name for source in views.sources if source.any_version}
    keyed_by = {p.source for p in shape.parameters if p.join == "One" and p.source in of_flows}
    names = keyed_by or _personal_sources(shape)
    return {name.rpartition(".")[0] if name in of_flows else name for name in names}


def _has_personal_keys(views: Views, shape: Shape, view: View | None) -> bool:
    """Whether it groups by a personal field, or has the keys of a view that does."""
    # A shape has only the marks of sources. Those of derived parts and of rows are in the code.
    models = {each.name: each.source.model for each in view.parameters} if view else {}
    for part in shape.parameters:
        if part.join in ("Many", "Sum", "Count"):
            marked = marked_fields(models[part.name]) if part.name in models else ()
            personal = set(map(str, (*part.privacy.fields, *marked)))
            if not personal.isdisjoint((part.on or "").split(", ")):
                return True
        elif part.join == "One" and part.view and part.view in views.names:
            lower = views.newest(part.view)
            if _has_personal_keys(views, views.shape(lower), lower):
                return True
    return False


def _possibly_personal(shape: Shape, view: View | None) -> tuple[PersonalField, ...]:
    """For a row that marks nothing. Its function may have put a personal value anywhere it fits.

    An erasure makes such a value None, so a number, a time or a choice that cannot be None is none.
    """
    return tuple(
        PersonalField(((column.name,),), None)
        for column in shape.columns
        if view is None
        or column.type == "jsonb"
        or (column.type == "text" and not column.choices)
        or view.may_be_none(column.name)
    )


def owner_fields(views: Views, generation: Generation) -> tuple[str, ...]:
    """The fields that say whose a row is. They come from the code, so they need no rebuild."""
    if generation.view not in views.names:
        return ()
    view = views.get(generation.view, generation.version) or views.newest(generation.view)
    columns = map(generation.shape.by_name.get, view.owners)
    return tuple(each.name for each in columns if each and each.type in OWNER_TYPES)


def owner_of(views: Views, generation: Generation) -> str | None:
    """The owner fields as a feed stores them."""
    return ",".join(owner_fields(views, generation)) or None
