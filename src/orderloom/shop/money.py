"""Amounts and currencies."""

from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, Field, PlainSerializer

EXACT = Context(prec=100, rounding=ROUND_HALF_UP)
"""Wide enough that no sum of a cart's lines is rounded on the way."""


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
    # This runs for every line at every step, and counting decimal places would cost far more.
    if not -20 <= amount.adjusted() < 15 or len(str(amount)) > 40:
        raise ValueError("must be under 10^15, with up to 20 decimal places")
    return amount


_LIMITED = AfterValidator(_within_limits)
_AS_TEXT = PlainSerializer(lambda amount: f"{amount:f}", return_type=str, when_used="json")

Currency = Annotated[str, Field(examples=["GBP"]), AfterValidator(_known_currency)]
Money = Annotated[Decimal, _LIMITED, _AS_TEXT]
Price = Annotated[Decimal, Field(ge=0), _LIMITED, _AS_TEXT]
