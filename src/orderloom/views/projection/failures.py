"""Why a row or a derived part could not be made, in words that hold no personal value."""

import re
import traceback
from collections.abc import Iterable

import asyncpg
from pydantic import ValidationError

from orderloom.calls.guard import Overrun
from orderloom.codec.leaves import leaves
from orderloom.codec.storable import printable
from orderloom.errors import Invalid
from orderloom.privacy.personal import EVERYONE, blank
from orderloom.views.definition.shape import Shape
from orderloom.views.generations.parts import parsed

ATTEMPTS = 3
"""Tries of a user's code, one straight after the other, before there is a dead letter."""


def personal_values(shape: Shape, parts: Iterable[tuple[int, str | None]]) -> set[str]:
    """Of some parts, each given as its parameter's number and its data."""
    origins = [each for each in shape.parameters if each.role == "origin"]
    personal_origin = any(each.privacy.fields or each.inherits_personal for each in origins)
    values: set[str] = set()
    for number, data in parts:
        parameter, blanked = shape.parameters[number], parsed(data)
        blank(parameter.privacy.fields, blanked, None, EVERYONE)
        # Nothing tells where in a derived part, or in a view's row, personal values have gone.
        derived = parameter.role in ("derived", "regrouped")
        if parameter.inherits_personal or (derived and personal_origin):
            blanked = None
        values |= set(leaves(parsed(data))) - set(leaves(blanked))
    return values


def describe(error: BaseException, personal_values: Iterable[str]) -> str:
    """An error of a user's function, or of the database, without the personal values."""
    if isinstance(error, Overrun):
        return f"The function {error}"
    if isinstance(error, asyncpg.PostgresError):
        text = f"The row cannot be stored: {error.args[0]}"
    elif isinstance(error, Invalid):
        text = str(error)
    elif isinstance(error, ValidationError):
        text = f"{error.title} is not valid: {Invalid.from_validation(error)}"
    else:
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__} in {place.name}, line {place.lineno}: {error}"
    text = printable(text, 2000)
    # Word by word, because a function may have split a value or changed its case.
    words = {word for value in personal_values for word in re.findall(r"\w+", value.lower())}
    return re.sub(r"\w+", lambda word: "…" if word[0].lower() in words else word[0], text)
