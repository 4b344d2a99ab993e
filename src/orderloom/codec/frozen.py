"""Telling which models cannot be changed in memory, so that one instance may serve many readers."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from inspect import getmembers_static
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, EmailStr, NaiveDatetime

from orderloom.codec.annotations import alternatives, is_model

_VALUES = (
    *(NoneType, bool, int, float, Decimal, str, EmailStr, bytes, UUID, Enum),
    *(date, time, timedelta, datetime, AwareDatetime, NaiveDatetime),
)


def is_frozen_throughout(model: type[BaseModel]) -> bool:
    """False where in doubt."""
    return _is_frozen(model, ())


def _is_frozen(annotation: Any, within: tuple[Any, ...]) -> bool:
    return all(_is_frozen_member(each, within) for each in alternatives(annotation))


def _is_frozen_member(member: Any, within: tuple[Any, ...]) -> bool:
    if member in within or get_origin(member) is Literal:
        return True
    if get_origin(member) in (tuple, frozenset):
        inner = [each for each in get_args(member) if each is not ...]
    elif is_model(member) and not _can_be_changed(member):
        inner = [field.annotation for field in member.model_fields.values()]
    else:
        return isinstance(member, type) and issubclass(member, _VALUES)
    return bool(inner) and all(_is_frozen(each, (*within, member)) for each in inner)


def _can_be_changed(model: type[BaseModel]) -> bool:
    return (
        not model.model_config.get("frozen")
        or model.model_config.get("extra") == "allow"
        or bool(model.__private_attributes__)
        or bool(getmembers_static(model, lambda each: isinstance(each, cached_property)))
    )
