"""A request for rows, checked against a view's columns."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import asyncpg
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from orderloom.codec.storable import check_storable, printable
from orderloom.db.pages import DEFAULT_LIMIT, MAX_LIMIT
from orderloom.errors import Invalid
from orderloom.views.definition.columns import KEY, PYTHON_TYPES, Column, ColumnType
from orderloom.views.definition.shape import Shape
from orderloom.views.query.search import Search

MAX_VALUES, MAX_SORT_FIELDS = 1000, 4
OPERATORS = ("ne", "lt", "lte", "gt", "gte", "in", "isnull", "has")
"""What may follow a field's name and two underscores. The name alone asks for `eq`."""
PAGING = ("limit", "cursor", "sort")
COUNTING = ("group__by", "sum__of")
NUMBERS = ("bigint", "numeric", "float8")
WORD = Column("_word", "text")
"""What the matches of a prefix are sorted by: the row's first word that starts with it."""

_Bigint = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Rank = tuple[Annotated[int, Field(ge=0, le=10**6)], _Bigint, str]
"""A match's place in a search store's answer: its score, how new it is, and its key."""

_RANK, _IN_STORE = "_rank", "_in_store"
_RANKS: TypeAdapter[Rank] = TypeAdapter(Rank)
_READERS: dict[str, TypeAdapter[Any]] = {
    **{name: TypeAdapter(python_type) for name, python_type in PYTHON_TYPES.items()},
    "bigint": TypeAdapter(_Bigint),
    "numeric": TypeAdapter(Annotated[Decimal, Field(max_digits=1000)]),
}
_LIMITS: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=1, le=MAX_LIMIT)])


@dataclass(frozen=True)
class Filter:
    column: Column
    operator: str
    value: Any
    is_owner: bool = False
    """Whether it is what keeps a reader to their own rows."""


@dataclass(frozen=True)
class Sort:
    column: Column
    descending: bool

    def __str__(self) -> str:
        return f"-{self.column.name}" if self.descending else self.column.name


@dataclass
class Query:
    filters: list[Filter] = field(default_factory=list)
    sort: list[Sort] | None = None
    """As it was asked for, with the key at its end."""
    search: Search | None = None
    group_by: Column | None = None
    sum_of: Column | None = None
    limit: int = DEFAULT_LIMIT
    after: list[Any] | None = None
    """The values of `order` in the last row of the page before."""
    after_rank: Rank | None = None
    """In place of `after`, if a search store gave the page before."""
    in_store: bool = False
    """Whether a search store named the matches of the page before. It forgives typos."""

    @property
    def order(self) -> list[Sort]:
        by_word = [Sort(WORD, False)] if self.search and self.search.by_prefix else []
        return self.sort or [*by_word, Sort(KEY, False)]

    @property
    def cursor(self) -> str:
        """What asks for this place again."""
        place: dict[str, Any] = {_RANK: self.after_rank}
        if self.after is not None:
            place = dict(zip(map(str, self.order), self.after, strict=True))
            place |= {_IN_STORE: True} if self.in_store else {}
        return urlsafe_b64encode(to_json(place, inf_nan_mode="strings")).decode().rstrip("=")

    def following(self, row: asyncpg.Record) -> "Query":
        return replace(self, after=[row[sort.column.name] for sort in self.order])


def parse(shape: Shape, parameters: Mapping[str, Any], takes: Collection[str] = PAGING) -> Query:
    """Values are a query string's text, or Python's own. None is "not given" except in a filter.

    Filters and search are always taken. `takes` names the other parameters that are.
    """
    query = Query()
    for name, value in sorted(parameters.items(), key=lambda item: item[0] == "cursor"):
        try:
            if value == "":
                raise ValueError("is empty")
            if name not in (*PAGING, *COUNTING, "q", "q__prefix"):
                query.filters.append(_filter(shape, name, value))
            elif name not in (*takes, "q", "q__prefix"):
                raise ValueError("is not a parameter of this route")
            elif value is not None:
                _take(query, shape, name, value)
        except ValidationError as error:
            raise Invalid.of({printable(name, 200): error.errors()[0]["msg"]}) from None
        except ValueError as error:
            raise Invalid.of({printable(name, 200): str(error)}) from None
    return query


def owned_by(column: Column, owner: str) -> Filter:
    """An id matches only as it is written: 007 does not own the rows of 7."""
    with suppress(ValueError):
        if str(value := _typed(column.type, owner)) == owner:
            return Filter(column, "eq", value, is_owner=True)
    return Filter(column, "in", [], is_owner=True)


def newest_first(shape: Shape) -> Sort | None:
    """The order that the view's author has indexed for all its rows, if it is a descending one."""
    leading = (index[0] for index in shape.indexes if index[0].startswith("-"))
    return next((Sort(shape.by_name[name[1:]], True) for name in leading), None)


def _take(query: Query, shape: Shape, name: str, value: Any) -> None:
    if name == "limit":
        query.limit = _LIMITS.validate_python(value)
    elif name == "sort":
        query.sort = _order(shape, _listed(value))
    elif name == "group__by":
        query.group_by = _column(shape, str(value), "names no field of this view")
    elif name == "sum__of":
        numbers = {each.name: each for each in shape.columns if each.type in NUMBERS}
        if str(value) not in numbers:
            raise ValueError(
                f"needs a number, of which this view has: {', '.join(numbers) or 'none'}"
            )
        query.sum_of = numbers[str(value)]
    elif name == "cursor":
        _take_cursor(query, str(value))
    elif not shape.search:
        raise ValueError("this view has no search: give it search=[...]")
    else:
        query.search = (query.search or Search()).and_for(str(value), prefix=name != "q")


def _filter(shape: Shape, name: str, value: Any) -> Filter:
    field_name, _, operator = name.rpartition("__")
    if name in shape.by_name or operator not in OPERATORS:
        field_name, operator = name, "eq"
    if operator == "isnull" and field_name in shape.by_name:
        return Filter(shape.by_name[field_name], operator, _typed("boolean", value))
    if operator == "has":
        column = shape.by_name.get(field_name)
        if column is None or column.item is None:
            lists = ", ".join(each.name for each in shape.columns if each.item) or "none"
            raise ValueError(f"needs a list of plain values, of which this view has: {lists}")
        return Filter(column, operator, _value(replace(column, type=column.item), value))
    column = _column(shape, field_name, "is not a filter of this view")
    if operator != "in":
        return Filter(column, operator, _value(column, value, exact=operator in ("eq", "ne")))
    values = _listed(value)
    if not 0 < len(values) <= MAX_VALUES:
        raise ValueError(f"takes 1 to {MAX_VALUES} values")
    return Filter(column, operator, [_value(column, each) for each in values])


def _order(shape: Shape, names: Sequence[Any]) -> list[Sort]:
    if not 0 < len(names) <= MAX_SORT_FIELDS:
        raise ValueError(f"takes 1 to {MAX_SORT_FIELDS} fields")
    order: dict[str, Sort] = {}
    for name in map(str, names):
        column = _column(shape, name.removeprefix("-"), "names no field of this view")
        order.setdefault(column.name, Sort(column, name.startswith("-")))
        if column is KEY:
            return list(order.values())
    sorts = list(order.values())
    return [*sorts, Sort(KEY, sorts[-1].descending)]


def _column(shape: Shape, name: str, refusal: str) -> Column:
    column = shape.by_name.get(name)
    if column is None or not column.comparable:
        plain = ", ".join(each.name for each in shape.by_name.values() if each.comparable)
        raise ValueError(f"{refusal}, whose plain fields are: {plain}")
    return column


def _listed(value: Any) -> Sequence[Any]:
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(value)
    return str(value).split(",")


def _value(column: Column, given: Any, *, exact: bool = True) -> Any:
    if given is None or given == "":
        raise ValueError("is empty")
    if isinstance(given, (list, tuple, set, dict)):
        raise ValueError(f"takes one value; for several, use {column.name}__in")
    value = _typed(column.type, given.value if isinstance(given, Enum) else given)
    if exact and column.choices and value not in column.choices:
        raise ValueError(f"must be one of: {', '.join(column.choices)}")
    return value


def _typed(column_type: ColumnType, given: Any) -> Any:
    check_storable(given)
    if column_type in ("date", "timestamptz"):
        # Pydantic would read 2011 and 20110131 as seconds since 1970.
        if not re.match(r"\d{4}-", str(given)):
            raise ValueError("must be written as in 2026-01-31 or 2026-01-31T09:30:00Z")
        if re.search(r":[\d.]+ \d\d(:?\d\d)?$", str(given)):
            raise ValueError("has a space before its zone: in a URL, write + as %2B")
    value = _READERS[column_type].validate_python(str(given) if column_type == "text" else given)
    if not isinstance(value, datetime):
        return value
    try:
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is outside the years 1 to 9999") from None


def _take_cursor(query: Query, cursor: str) -> None:
    order = query.order
    try:
        place = {**from_json(urlsafe_b64decode(cursor + "=="))}
        if list(place) == [_RANK] and query.search and not (query.sort or query.search.by_prefix):
            query.after_rank, query.in_store = _RANKS.validate_python(place[_RANK]), True
            return
        if query.search and query.sort and not query.search.by_prefix:
            query.in_store = place.pop(_IN_STORE, None) is True
        if list(place) != list(map(str, order)) or place[str(order[-1])] is None:
            raise ValueError
        query.after = [
            None if value is None else _typed(sort.column.type, value)
            for sort, value in zip(order, place.values(), strict=True)
        ]
    except (ValueError, TypeError):
        raise ValueError("is not the next_cursor of a page with this sort") from None
