"""What a value has lost on its way through JSON and back."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Set
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_json

_SEQUENCES = (list, tuple, deque)
_SECRETS = (Secret, SecretStr, SecretBytes)
_ABSENT: Any = object()


class Cause(StrEnum):
    CHANGED = "Its validators and serializers must leave it unchanged"
    HIDDEN = "It must not be excluded or Secret"
    UNDECLARED = "It is a field of a subclass, so name that subclass in the annotation"


class LostValue(NamedTuple):
    path: tuple[object, ...]
    cause: Cause


def losses(given: Any, back: Any, path: tuple[object, ...] = ()) -> Iterator[LostValue]:
    """Values count as the same if their JSON is.

    Python's `==` is too strict. It tells a tuple from a list, and it takes a time in the hour that
    repeats each autumn to differ from the same instant in any other zone.
    """
    if given == back:
        return
    if isinstance(given, _SECRETS):
        yield LostValue(path, Cause.HIDDEN)
    elif _is_record(given) and _is_record(back):
        yield from _field_losses(given, back, path)
    elif _is_record(given) and isinstance(back, dict):
        yield from _untyped_losses(given, back, path)
    elif (pairs := _paired_items(given, back)) is not None:
        for key, before, after in pairs:
            yield from losses(before, after, (*path, key))
    elif _plain(given) != _plain(back):
        yield LostValue(path, Cause.CHANGED)


def _field_losses(given: Any, back: Any, path: tuple[object, ...]) -> Iterator[LostValue]:
    kept = _fields(back)
    declared = getattr(type(given), "__pydantic_fields__", {})
    for name, value in _fields(given).items():
        place = (*path, name)
        if name not in kept:
            yield LostValue(place, Cause.UNDECLARED)
        elif name in declared and declared[name].exclude:
            yield from (LostValue(place, Cause.HIDDEN) for _ in losses(value, kept[name]))
        else:
            yield from losses(value, kept[name], place)


def _untyped_losses(
    given: Any, back: dict[str, Any], path: tuple[object, ...]
) -> Iterator[LostValue]:
    """Under `Any` a model comes back as the dict that it wrote, so only what is missing counts."""
    if isinstance(given, RootModel):
        yield from losses(given.root, back, path)
        return
    decorators = getattr(given, "__pydantic_decorators__", None)
    if decorators and decorators.model_serializers:
        return
    declared = getattr(type(given), "__pydantic_fields__", {})
    for name, value in _fields(given).items():
        field = declared.get(name)
        alias = (field and field.serialization_alias) or name
        after = back.get(alias, back.get(name, _ABSENT))
        if after is not _ABSENT:
            inner = losses(value, after, (*path, name))
            yield from (loss for loss in inner if loss.cause is not Cause.CHANGED)
        elif field and (field.exclude or field.exclude_if):
            if field.exclude and value != field.default:
                yield LostValue((*path, name), Cause.HIDDEN)
        else:
            yield LostValue((*path, name), Cause.UNDECLARED)


def _paired_items(given: Any, back: Any) -> Iterator[tuple[object, Any, Any]] | None:
    """Each item with its place and what it came back as. None if they do not pair up."""
    if isinstance(given, Mapping) and isinstance(back, Mapping):
        same_keys = _plain(dict.fromkeys(given)) == _plain(dict.fromkeys(back))
        return zip(back, given.values(), back.values(), strict=False) if same_keys else None
    if isinstance(given, Set) and isinstance(back, (Set, *_SEQUENCES)):
        given, back = sorted(given, key=_plain), sorted(back, key=_plain)
    if isinstance(given, _SEQUENCES) and isinstance(back, _SEQUENCES) and len(given) == len(back):
        return zip(range(len(back)), given, back, strict=True)
    return None


def _is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, BaseModel):
        declared = {name: vars(record).get(name) for name in type(record).model_fields}
        return declared | (record.model_extra or {})
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _plain(value: object) -> bytes:
    """JSON without the serializers of the field that holds it."""
    try:
        return to_json(value, fallback=lambda unknown: unknown.__getstate__() or str(unknown))
    except ValueError:
        return repr(value).encode()
