"""The typed columns that a row model becomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from orderloom.codec.annotations import alternatives, annotations_of, is_model

ColumnType = Literal[
    "text", "bigint", "numeric", "float8", "boolean", "timestamptz", "date", "jsonb"
]

# bool is an int, and datetime is a date, so their order matters.
PYTHON_TYPES: dict[ColumnType, type] = {
    "boolean": bool,
    "bigint": int,
    "numeric": Decimal,
    "float8": float,
    "timestamptz": datetime,
    "date": date,
    "text": str,
}
# As text, ten minutes would sort before five seconds.
_BY_FORMAT: dict[str | None, ColumnType] = {
    "date-time": "timestamptz",
    "date": "date",
    "duration": "jsonb",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    choices: tuple[str, ...] = ()
    """The only values that it can have, for an enum or a literal."""
    item: ColumnType | None = None
    """For a list of plain values: their type."""

    @property
    def quoted(self) -> str:
        return quote(self.name)

    @property
    def comparable(self) -> bool:
        """Whether it can be filtered, sorted and indexed."""
        return self.type != "jsonb"


KEY = Column("key", "text")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def columns_of(model: type[BaseModel]) -> tuple[Column, ...]:
    excluded = {name for name, field in model.model_fields.items() if field.exclude}
    return tuple(
        column_of(name, annotation)
        for name, annotation in annotations_of(model).items()
        if name not in excluded
    )


def field_paths(
    annotation: Any, within: tuple[Any, ...] = (), *, optional: bool = False
) -> Iterator[str]:
    """The dotted name of every field inside it, however deep, or only of those with a default."""
    for member in alternatives(annotation):
        if member in within:
            continue
        if is_model(member):
            for name, field in member.model_fields.items():
                if not (optional and field.is_required()):
                    yield name
                inner = field_paths(field.annotation, (*within, member), optional=optional)
                yield from (f"{name}.{path}" for path in inner)
        else:
            for argument in get_args(member):
                yield from field_paths(argument, (*within, member), optional=optional)


def column_of(name: str, annotation: Any) -> Column:
    members = _members(annotation)
    column_type = _column_type(members)
    closed = column_type == "text" and all(map(_values, members))
    choices = tuple(value for member in members for value in _values(member)) if closed else ()
    return Column(name, column_type, choices, _item_type(members))


def _members(annotation: Any) -> list[Any]:
    return [member for member in alternatives(annotation) if member is not NoneType]


def _column_type(members: list[Any]) -> ColumnType:
    types = {_type_of(type(value)) for member in members for value in _values(member)}
    types |= {_type_of(member) for member in members if not _values(member)}
    if types in ({"bigint", "float8"}, {"bigint", "numeric"}):
        types.remove("bigint")
    return types.pop() if len(types) == 1 else "jsonb"


def _item_type(members: list[Any]) -> ColumnType | None:
    if not all(get_origin(each) in (list, set, frozenset, tuple, Sequence) for each in members):
        return None
    items = [item for member in members for item in get_args(member) if item is not ...]
    types = {_column_type(_members(item)) for item in items}
    return types.pop() if len(types) == 1 and types != {"jsonb"} else None


def _values(member: Any) -> list[Any]:
    is_enum = isinstance(member, type) and issubclass(member, Enum)
    values = member if is_enum else get_args(member) if get_origin(member) is Literal else ()
    return [getattr(value, "value", value) for value in values if value is not None]


def _type_of(member: Any) -> ColumnType:
    for column_type, python_type in PYTHON_TYPES.items():
        if isinstance(member, type) and issubclass(member, python_type):
            return column_type
    try:
        # Such as AwareDatetime, UUID and URLs, which are written as strings.
        schema = TypeAdapter(member).json_schema(mode="serialization")
    except PydanticUserError:
        return "jsonb"
    if schema.get("type") == "string":
        return _BY_FORMAT.get(schema.get("format"), "text")
    return "jsonb"
