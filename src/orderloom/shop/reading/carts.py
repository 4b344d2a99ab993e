"""One order's rows, made into a cart."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import product
from typing import Any, TypeVar

from pydantic import ValidationError

from orderloom import ImportedOrder, Invalid
from orderloom.shop.cart import Cart, Line, ShipTo
from orderloom.shop.money import EXACT, currencies, round_to_minor_unit
from orderloom.shop.reading.columns import Columns, plain, split_sign
from orderloom.shop.reading.dates import Dates
from orderloom.shop.reading.identifiers import (
    as_text,
    identifier,
    intact,
    is_a_name,
    sku,
    spellings,
)
from orderloom.shop.reading.numbers import CHARGES, EXACTLY, Numbers, sign_beside
from orderloom.shop.reading.signs import can_mean, currency_of
from orderloom.shop.reading.table import Row

T = TypeVar("T")

_CALLED_OFF = {"cancelled", "canceled", "void", "voided", "failed", "wccancelled", "wcfailed"}


class BadRow(Exception):
    def __init__(self, row: Row, cause: str) -> None:
        super().__init__(cause)
        self.line = row.line


@dataclass(frozen=True)
class CartReader:
    columns: Columns
    numbers: Numbers
    dates: Dates
    currency: str | None
    """For the orders that state none."""

    def read(self, rows: list[Row]) -> ImportedOrder:
        self._check_stands(rows)
        currency = self._currency(rows)
        items = [row for row in rows if self._is_item(row)] or rows
        lines = {row.line: self._line(row, currency) for row in items}
        ship_to = {name: self._joined(rows, f"ship_to.{name}") for name in ShipTo.model_fields}
        customer_id, customer_name, email = self._customer(rows)
        ship_to["name"] = ship_to["name"] or customer_name
        times = [self._cell(row, "placed_at", self.dates.read) for row in rows]
        if self.dates.are_stated and not any(times):
            raise BadRow(rows[0], f"{self.columns.header_of('placed_at')} is empty")
        fields: dict[str, Any] = {
            "reference": self._agreed(rows, "reference", _id),
            "customer_id": customer_id,
            "currency": currency,
            # An order that was keyed in over some minutes has several.
            "placed_at": min(filter(None, times), default=None),
            "ship_to": ship_to if any(ship_to.values()) else None,
            "payment_method": self._agreed(rows, "payment_method", str),
            "adjustment": _spelt(self._adjustment(rows, lines, currency), currency) or None,
            "lines": list(lines.values()),
        }
        try:
            cart = Cart(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise BadRow(rows[0], str(Invalid.from_validation(error))) from None
        known_by = None if customer_id else email or customer_name
        opaque = {"customer_id": known_by} if known_by else {}
        emails = {email: customer_id} if email and customer_id else {}
        aliases = spellings(rows[0].cells["reference"])
        return ImportedOrder(cart, cart.reference, rows[0].line, opaque, emails, aliases)

    def is_struck_out(self, row: Row) -> bool:
        """Shops keep an item that was taken off its order with a quantity of 0 and no price."""
        figures = [row.cells.get(name, "0") for name in ("quantity", "unit_price", "line_total")]
        with suppress(ValueError):
            return "quantity" in row.cells and not any(self.numbers.read(f)[0] for f in figures)
        return False

    def _is_item(self, row: Row) -> bool:
        named = "sku" in row.cells or "name" in row.cells
        return (named or not self.columns.layout.has_order_rows) and not self.is_struck_out(row)

    def _check_stands(self, rows: list[Row]) -> None:
        for row in rows:
            name = "cancelled_at" if "cancelled_at" in row.cells else "status"
            if name == "cancelled_at" or plain(row.cells.get(name, "")) in _CALLED_OFF:
                raise BadRow(
                    row,
                    f"{self.columns.header_of(name)} says that it was called off; "
                    f"pass --column {name}= to import such orders too",
                )

    def _line(self, row: Row, currency: str) -> Line:
        quantity = self._cell(row, "quantity", self._quantity)
        read_price = partial(self._price, currency=currency)
        price = self._cell(row, "unit_price", read_price)
        total = self._cell(row, "line_total", read_price) if price is None else None
        if quantity and total is not None:
            share = EXACT.divide(total, quantity)
            # What a rounded price leaves over goes into the adjustment.
            exact = share.quantize(Decimal("0.0001"), context=EXACT) == share
            price = _spelt(share if exact else round_to_minor_unit(share, currency), currency)
        if quantity is None or price is None:
            empty = "quantity" if quantity is None else self.columns.price
            raise BadRow(row, f"{self.columns.header_of(empty)} is empty")
        code = self._cell(row, "sku", sku)
        try:
            return Line(sku=code, name=row.cells.get("name"), quantity=quantity, unit_price=price)
        except ValidationError as error:
            raise BadRow(row, str(Invalid.from_validation(error))) from None

    def _comes_to(self, row: Row, line: Line | None, currency: str) -> Decimal:
        """A row's total, with its own discounts, shipping and tax."""
        amount = partial(self._amount, currency=currency)
        ours = line.amount if line else Decimal(0)
        stated = self._cell(row, "line_total", amount) if line else None
        rate = self._cell(row, "discount_rate", self._rate) or 0
        charges = [
            _signed(charge, each)
            for charge in CHARGES
            for part in self.columns.parts_of(f"line_{charge}")
            if (each := self._cell(row, part, amount))
        ]
        if stated is None or not _differ(stated, ours, currency):
            return ours * (1 - rate) + sum(charges)
        # The stated total may have some of these in it already, and none may count twice.
        every = [*charges, -ours * rate]
        for included in product(
            *((Decimal(0), each) for each in every if "unit_price" in row.cells)
        ):
            if not _differ(ours + sum(included), stated, currency):
                return stated + sum(every) - sum(included)
        return stated * (1 - rate) + sum(charges)

    def _rate(self, text: str) -> Decimal:
        value, sign = self.numbers.read(text)
        if sign == "%" or re.search("%|percent|pct", self.columns.header_of("discount_rate"), re.I):
            # A workbook holds 0.1 in a cell that shows 10%.
            if not sign and 0 < value < 1:
                raise ValueError(
                    f"may be {value}% or {value:%}; write it as text with its % sign, "
                    "or give shares a header without one"
                )
            value /= 100
        if sign not in ("", "%") or not 0 <= value <= 1:
            raise ValueError("is not a share, such as 0.15 or 15%")
        return value

    def _quantity(self, text: str) -> int:
        value, unit = self.numbers.read(text)
        if unit or value != int(value):
            raise ValueError("is not a whole number")
        if value < 1:
            raise ValueError("must be 1 or more")
        return int(value)

    def _price(self, text: str, currency: str) -> Decimal:
        if (price := self._amount(text, currency)) < 0:
            raise ValueError("must be 0 or more")
        return _spelt(price, currency)

    def _amount(self, text: str, currency: str) -> Decimal:
        value, sign = self.numbers.read(text)
        if sign and not can_mean(sign, currency):
            raise ValueError(f"is not an amount in {currency}")
        if value.adjusted() > 30:
            raise ValueError("is too large")
        return value

    def implied(self, row: Row) -> str | None:
        """The currency of an order that has no cell for it."""
        price = self.columns.price
        sign = sign_beside(row.cells.get(price, "")) or split_sign(self.columns.header_of(price))[1]
        return self.currency or currency_of(sign)

    def _currency(self, rows: list[Row]) -> str:
        currency = self._agreed(rows, "currency", self._currency_named) or self.implied(rows[0])
        if not currency:
            raise BadRow(rows[0], "it states no currency; pass one with --currency")
        for header in map(self.columns.header_of, ("unit_price", "line_total", "total")):
            if (sign := split_sign(header)[1]) and not can_mean(sign, currency):
                raise BadRow(rows[0], f"it is in {currency}, and a header says {header}")
        return currency

    def _currency_named(self, text: str) -> str:
        if self.currency and text.upper() not in currencies() and can_mean(text, self.currency):
            return self.currency
        if currency := currency_of(text):
            return currency
        raise ValueError("does not name one currency; write its code, or pass --currency")

    def _customer(self, rows: list[Row]) -> tuple[str | None, str | None, str | None]:
        """The id, the name and the email. The customer's column may hold any of them."""
        stated = self._agreed(rows, "customer_id", _id) or ""
        if "@" in stated and not is_a_name(stated):
            return None, None, stated
        # eBay writes a remark in place of an email that it no longer gives out.
        with_email = [row for row in rows if "@" in row.cells.get("email", "")]
        if stated and not is_a_name(stated):
            return stated, None, self._agreed(with_email[:1], "email", str)
        return None, stated or None, self._agreed(with_email, "email", str.lower)

    def _adjustment(self, rows: list[Row], lines: dict[int, Line], currency: str) -> Decimal:
        """What makes our total the one that the file states, or that its amounts add up to."""
        amount = partial(self._amount, currency=currency)
        ours = sum((line.amount for line in lines.values()), Decimal(0))
        if (stated := self._agreed(rows, "total", amount)) is not None:
            return stated - ours if _differ(stated, ours, currency) else Decimal(0)
        total = self._agreed(rows, "adjustment", amount) or Decimal(0)
        total += sum(self._comes_to(row, lines.get(row.line), currency) for row in rows)
        for charge in CHARGES:
            for part in self.columns.parts_of(charge):
                # The rows that do not state the order's amount may have a zero in its place.
                stating = [row for row in rows if self._cell(row, part, amount)]
                total += _signed(charge, self._agreed(stating, part, amount) or Decimal(0))
        return total - ours

    def _joined(self, rows: list[Row], name: str) -> str | None:
        parts = (self._agreed(rows, part, as_text) for part in self.columns.parts_of(name))
        return (" " if name == "ship_to.name" else ", ").join(filter(None, parts)) or None

    def _agreed(self, rows: list[Row], name: str, read: Callable[[str], T]) -> T | None:
        """An order's own field, which may stand on one of its rows or on all of them."""
        stating = [row for row in rows if name in row.cells]
        if not stating:
            return None
        first, value = stating[0], self._cell(stating[0], name, read)
        for row in stating:
            one, other = first.cells[name], row.cells[name]
            if one == other or (name.startswith("ship_to.") and plain(one) == plain(other)):
                continue
            if self._cell(row, name, read) != value:
                header = self.columns.header_of(name)
                raise BadRow(row, f"{header} differs from the one on line {first.line}")
        return value

    def _cell(self, row: Row, name: str, read: Callable[[str], T]) -> T | None:
        if (text := row.cells.get(name)) is None:
            return None
        try:
            return read(text)
        except ValueError as error:
            raise BadRow(
                row, f"{self.columns.header_of(name)} {text.lstrip(EXACTLY)[:40]!r} {error}"
            ) from None


def _id(text: str) -> str:
    return intact(identifier(text))


def _signed(charge: str, amount: Decimal) -> Decimal:
    """Files write a discount with a minus and without."""
    return -abs(amount) if charge == "discount" else amount


def _differ(one: Decimal, other: Decimal, currency: str) -> bool:
    return round_to_minor_unit(one, currency) != round_to_minor_unit(other, currency)


def _spelt(amount: Decimal, currency: str) -> Decimal:
    """2.5 and 2.500 are both 2.50, so that a file that was saved again gives the same orders."""
    rounded = round_to_minor_unit(amount, currency)
    return rounded if rounded == amount else amount.normalize()
