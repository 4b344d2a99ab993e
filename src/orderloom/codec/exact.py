"""Reading JSON without rounding its numbers."""

import json
import math
import re
from decimal import Decimal
from itertools import accumulate
from typing import Any

from pydantic_core import from_json

from orderloom.errors import Invalid

# A float keeps 15 digits, and PostgreSQL writes a `numeric` into JSON with all that it has.
_LONG_FRACTION = re.compile(rb"\.(?:\d{7}|(?<=\d{10}\.)\d)")
_TEXT_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_STEPS = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}
_PARSERS_DEPTH = 200


def may_round(text: bytes) -> bool:
    return _LONG_FRACTION.search(text) is not None


def loads(text: bytes, *, long_floats: bool = False) -> Any:
    """A number that a float would round comes out as text, which a Decimal field reads exactly.

    With `long_floats`, 2.5499999999999998 is taken for the float 2.55, as some clients write it.
    """
    value = from_json(text, allow_inf_nan=False)
    read_number = _number_or_long_float if long_floats else _number
    return json.loads(text, parse_float=read_number) if may_round(text) else value


def nests_deeper(text: bytes, levels: int) -> bool:
    """For JSON that could not be read, since the parser gives every fault as one kind of error."""
    steps = (_STEPS.get(token[0], 0) for token in _TEXT_OR_BRACKET.finditer(text))
    return any(depth > levels for depth in accumulate(steps))


def load_value(text: bytes, what: str = "The data") -> Any:
    try:
        return loads(text)
    except ValueError as error:
        cause = "nested too deeply" if nests_deeper(text, _PARSERS_DEPTH) else "not valid JSON"
        raise Invalid(f"{what} is {cause}: {error}") from None


def load_object(text: bytes, what: str = "The data") -> dict[str, Any]:
    value = load_value(text, what)
    if not isinstance(value, dict):
        raise Invalid(f"{what} is not a JSON object")
    return value


def _number(text: str) -> float | str:
    number = float(text)
    out_of_range = "e" in text.lower() and not 0 < abs(number) < math.inf
    return number if out_of_range or Decimal(repr(number)) == Decimal(text) else text


def _number_or_long_float(text: str) -> float | str:
    number = _number(text)
    is_long_float = isinstance(number, str) and Decimal(f"{float(text):.17g}") == Decimal(text)
    return float(text) if is_long_float else number
