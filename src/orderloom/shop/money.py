"""Amounts and currencies."""

from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, Field, PlainSerializer

EXACT = Context(prec=80, rounding=ROUND_HALF_UP)
"""Wide enough that no sum of a cart's lines is rounded on the way."""

_WHOLE_DIGITS = 15
_DECIMAL_PLACES = 20


def round_to_minor_unit(amount: Decimal, currency: str) -> Decimal:
    # Adding zero turns -0.00 into 0.00.
    return EXACT.add(amount.quantize(_minor_unit(currency), context=EXACT), 0)


@cache
def currencies() -> frozenset[str]:
    from babel.numbers import list_currencies

    return frozenset(list_currencies())


@cache
def _minor_unit(currency: str) -> Decimal:
    from babel.numbers import get_currency_precision

    return Decimal(1).scaleb(-get_currency_precision(currency))


def _known_currency(code: str) -> str:
    if code.upper() not in currencies():
        raise ValueError("must be an ISO 4217 currency code, such as GBP")
    return code.upper()


def _within_limits(amount: Decimal) -> Decimal:
    if amount.adjusted() >= _WHOLE_DIGITS or int(amount.as_tuple().exponent) < -_DECIMAL_PLACES:
        raise ValueError(
            f"must have at most {_WHOLE_DIGITS} digits before the point and {_DECIMAL_PLACES} after"
        )
    return amount


Currency = Annotated[str, Field(examples=["GBP"]), AfterValidator(_known_currency)]
Money = Annotated[
    Decimal,
    AfterValidator(_within_limits),
    PlainSerializer("{:f}".format, return_type=str, when_used="json"),
]
