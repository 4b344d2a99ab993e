"""Values as keys. Equal values give one key, however they were spelt."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum

from pydantic_core import to_jsonable_python

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_MOST_ZEROS = 600
"""Beyond the length of any key. 1e999999999 is not written out."""


def key_text(value: object) -> str | None:
    """The key that a value names: 17850, '17850' and 17850.0 are one entity."""
    if value is None or type(value) is str:
        return value or None
    return str(to_jsonable_python(one_spelling(value)))


def one_spelling(value: object) -> object:
    """A number without needless zeros, and a time that has a zone in UTC. Others stay the same."""
    if isinstance(value, (float, Decimal)) and not isinstance(value, Enum):
        number = Decimal(str(value))
        if not number.is_finite():
            return value
        number = number.normalize(_EXACT) or Decimal(0)
        return f"{number:f}" if abs(number.adjusted()) < _MOST_ZEROS else str(number)
    if isinstance(value, time) and value.utcoffset() is not None:
        return datetime.combine(date(2000, 1, 2), value).astimezone(UTC).timetz()
    if isinstance(value, datetime) and value.utcoffset() is not None:
        # The first and the last hours that Python knows may have no equal in UTC.
        with suppress(OverflowError):
            return value.astimezone(UTC)
    return value
