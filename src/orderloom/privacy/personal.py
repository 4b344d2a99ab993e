"""Where a model's personal fields are, whose they are, and how to blank them in its JSON."""

import dataclasses
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

from orderloom.errors import Misconfigured

EACH = "*"
"""In a path: every item of a list, or every value of a dict."""

_Spellings = tuple[tuple[str, ...], ...]
"""Per step of a path, the names under which JSON may have it: the field's own, then its aliases."""
_Enclosing = tuple[tuple[type, _Spellings], ...]


@dataclass(frozen=True)
class Personal:
    """Marks a field that an erasure sets to None, so the field must be nullable.

    The value belongs to the person whose id is in the field that `of` names. Without `of`, the
    entity's key is that id.
    """

    of: str | None = None


@dataclass(frozen=True)
class PersonalField:
    spellings: _Spellings
    person: _Spellings | None
    """The field that names the person. None: the entity's key does."""

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(names[0] for names in self.spellings)

    @property
    def of(self) -> tuple[str, ...] | None:
        return tuple(names[0] for names in self.person) if self.person else None

    def __str__(self) -> str:
        return ".".join(self.path)


class _Everyone:
    def __contains__(self, person: object) -> bool:
        return True


EVERYONE: Container[Any] = _Everyone()
"""Includes guests, whose person is None."""


@cache
def personal_fields(model: type[BaseModel]) -> tuple[PersonalField, ...]:
    """At any depth. `Personal(of=...)` names a field of the nearest model that has it."""
    return tuple(dict.fromkeys(_marked(*mark) for mark in _find(model, (), ())))


@cache
def marked_fields(model: type[BaseModel]) -> tuple[PersonalField, ...]:
    """The same places, for hiding them. That needs no person, so a model may lack the `of`."""
    return tuple(dict.fromkeys(PersonalField(path, None) for _, path, *_ in _find(model, (), ())))


def persons(fields: Sequence[PersonalField], data: Any, key: str | None) -> set[str]:
    """Whose values the parsed JSON `data` holds."""
    return {who for field in fields for who, _, _ in _values(field, data, key) if who is not None}


def texts(fields: Sequence[PersonalField], data: Any, key: str | None) -> set[str]:
    """The texts among the personal values, at any depth."""

    def within(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, (dict, list)):
            for child in value.values() if isinstance(value, dict) else value:
                yield from within(child)

    found = (place for field in fields for place in _values(field, data, key))
    return {text for _, holder, place in found for text in within(holder[place])}


def blank(
    fields: Sequence[PersonalField], data: Any, key: str | None, erased: Container[str | None]
) -> bool:
    """Set the values of the `erased` persons to None, in place. True if there were any."""
    # All are found first, because the field that names a person may be personal too.
    found = [place for field in fields for place in _values(field, data, key) if place[0] in erased]
    for _, holder, place in found:
        holder[place] = None
    return bool(found)


def _values(
    field: PersonalField, node: Any, person: str | None, depth: int = 0
) -> Iterator[tuple[str | None, Any, Any]]:
    """Each value that is set: whose it is, its container and its place there."""
    if field.person and depth == len(field.person) - 1:
        named = [node[place] for place in _places(node, field.person[-1])]
        person = str(named[0]) if named else None
    for place in _places(node, field.spellings[depth]):
        if depth == len(field.spellings) - 1:
            yield person, node, place
        else:
            yield from _values(field, node[place], person, depth + 1)


def _places(node: Any, names: tuple[str, ...]) -> list[Any]:
    if isinstance(node, dict):
        return [
            place for place in (node if EACH in names else names) if node.get(place) is not None
        ]
    if isinstance(node, list) and EACH in names:
        return [place for place, item in enumerate(node) if item is not None]
    return []


def _find(
    annotation: Any,
    path: _Spellings,
    enclosing: _Enclosing,
    nullable: bool = False,
) -> Iterator[tuple[Personal, _Spellings, _Enclosing, bool]]:
    """Each mark with its place, the models around it, and whether it may be None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        if marker := next((each for each in arguments if isinstance(each, Personal)), None):
            yield marker, path, enclosing, nullable or takes_none(arguments[0])
        else:
            yield from _find(arguments[0], path, enclosing, nullable)
    elif origin in (Union, UnionType):
        for member in arguments:
            yield from _find(member, path, enclosing, nullable or NoneType in arguments)
    elif isinstance(origin, type):
        for item in arguments[-1:] if issubclass(origin, Mapping) else arguments:
            yield from _find(item, (*path, (EACH,)), enclosing)
    elif fields := _fields(annotation):
        visits = sum(model is annotation for model, _ in enclosing)
        for names, kind in fields.values() if visits < 2 else ():
            for found in _find(kind, (*path, *names), (*enclosing, (annotation, path))):
                if visits:
                    raise Misconfigured(
                        f"{annotation.__name__} contains itself, so it cannot have Personal fields "
                        f"of its own: mark the whole of {path[0][0]} as Personal instead"
                    )
                yield found


def _marked(
    marker: Personal,
    path: _Spellings,
    enclosing: _Enclosing,
    nullable: bool,
) -> PersonalField:
    name = f"{enclosing[0][0].__name__}.{PersonalField(path, None)}"
    if not nullable:
        raise Misconfigured(f"{name} is Personal, so erasure sets it to None: add `| None`")
    if marker.of is None:
        return PersonalField(path, None)
    for model, prefix in reversed(enclosing):
        if marker.of in (fields := _fields(model)):
            return PersonalField(path, (*prefix, *fields[marker.of][0]))
    raise Misconfigured(f"{name} is Personal(of={marker.of!r}), but there is no such field")


def takes_none(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return any(map(takes_none, get_args(annotation)))
    return annotation in (NoneType, Any)


def _fields(kind: Any) -> dict[str, tuple[_Spellings, Any]]:
    """By name: the step that leads to the field (none for a root model), and its annotation."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        kind.model_rebuild()
        fields: dict[str, tuple[_Spellings, Any]] = {}
        for name, field in kind.model_fields.items():
            choices = getattr(field.validation_alias, "choices", [field.validation_alias])
            aliases = [
                each for each in (*choices, field.serialization_alias) if isinstance(each, str)
            ]
            step = () if kind.__pydantic_root_model__ else (tuple(dict.fromkeys([name, *aliases])),)
            fields[name] = step, field.rebuild_annotation()
        return fields
    if dataclasses.is_dataclass(kind) or is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        return {name: (((name,),), hint) for name, hint in hints.items()}
    return {}
