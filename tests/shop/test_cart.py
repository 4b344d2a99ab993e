from decimal import Decimal
from fractions import Fraction
from math import floor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from orderloom import Invalid
from orderloom.shop import Cart
from tests.shop.carts import cart, line


@pytest.mark.parametrize(
    ("details", "total"),
    [
        (cart(line(quantity=6, unit_price="2.55")), "15.30"),
        (cart(line(unit_price="0.005")), "0.01"),
        (cart(line(unit_price="0.004"), line(unit_price="0.004")), "0.01"),
        (cart(line(unit_price="0")), "0.00"),
        (cart(line(unit_price="10"), adjustment="-10.004"), "0.00"),
        (cart(line(unit_price=0.1, quantity=3)), "0.30"),
        (cart(line(unit_price="100.5"), currency="jpy"), "101"),
        (cart(line(unit_price="1.2345"), currency="KWD"), "1.235"),
    ],
)
def test_the_total_is_rounded_once_half_up_to_the_minor_unit(details, total):
    assert str(Cart(**details).total) == total


@given(
    st.lists(
        st.tuples(st.integers(1, 10**9), st.decimals(0, 10**14, places=20)), min_size=1, max_size=5
    )
)
def test_the_total_is_exact_however_large(items):
    ordered = Cart(**cart(*(line(quantity=count, unit_price=price) for count, price in items)))
    pence = floor(sum(count * Fraction(price) for count, price in items) * 100 + Fraction(1, 2))
    assert Fraction(ordered.total) == Fraction(pence, 100)
    assert Cart.model_validate_json(ordered.model_dump_json()) == ordered


def test_money_is_written_without_an_exponent():
    ordered = Cart(**cart(line(unit_price=Decimal("1E+3")), adjustment="0.0000001"))
    written = ordered.model_dump(mode="json")
    assert (written["lines"][0]["unit_price"], written["adjustment"]) == ("1000", "0.0000001")


@pytest.mark.parametrize(
    ("details", "named"),
    [
        (cart(currency="XYZ"), "currency"),
        (cart(lines=[]), "lines"),
        (cart(coupon="x"), "coupon"),
        (cart(line(colour="red")), "lines.0.colour"),
        (cart(line(sku=" ")), "a sku or a name"),
        (cart(line(quantity=0)), "lines.0.quantity"),
        (cart(line(quantity=1.5)), "lines.0.quantity"),
        (cart(line(quantity=True)), "lines.0.quantity"),
        (cart(line(quantity=10**30)), "lines.0.quantity"),
        (cart(line(unit_price="-0.01")), "lines.0.unit_price"),
        (cart(line(unit_price="NaN")), "lines.0.unit_price"),
        (cart(line(unit_price="1E+999999999")), "lines.0.unit_price"),
        (cart(line(unit_price="0E-999999999")), "lines.0.unit_price"),
        (cart(line(unit_price="0." + "1" * 99)), "lines.0.unit_price"),
        (cart(adjustment="-9.51"), "adjustment"),
        (cart(placed_at="2024-01-01T10:00:00"), "placed_at"),
        (cart(placed_at="0001-01-01T00:00:00+14:00"), "placed_at"),
    ],
)
def test_a_wrong_cart_is_refused_by_field(details, named):
    with pytest.raises(ValidationError) as refusal:
        Cart(**details)
    assert named in str(Invalid.from_validation(refusal.value))
