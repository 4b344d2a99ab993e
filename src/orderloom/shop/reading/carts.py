"""One order's rows, made into a cart."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from orderloom import ImportedOrder, Invalid
from orderloom.shop.cart import Cart, Line, ShipTo
from orderloom.shop.money import currencies, round_to_minor_unit
from orderloom.shop.reading.columns import Columns, plain, split_sign
from orderloom.shop.reading.dates import Dates
from orderloom.shop.reading.identifiers import as_text, identifier, intact, is_a_name, sku
from orderloom.shop.reading.numbers import Numbers, sign_beside
from orderloom.shop.reading.signs import can_mean, currency_of
from orderloom.shop.reading.table import Row

T = TypeVar("T")


class BadRow(Exception):
    def __init__(self, row: Row, cause: str) -> None:
        super().__init__(cause)
        self.line = row.line


class _Customer(NamedTuple):
    id: str | None = None
    known_by: str | None = None
    """An email or a name, for one who has no id."""
    name: str | None = None


@dataclass(frozen=True)
class CartReader:
    columns: Columns
    numbers: Numbers
    dates: Dates
    currency: str | None
    """For the orders that state none."""

    def read(self, rows: list[Row]) -> ImportedOrder:
        currency = self._currency(rows)
        lines = [self._line(row, currency) for row in rows]
        ship_to = {
            name: self._agreed(rows, f"ship_to.{name}", as_text) for name in ShipTo.model_fields
        }
        customer = self._customer(rows)
        ship_to["name"] = ship_to["name"] or customer.name
        times = [self._cell(row, "placed_at", self.dates.read) for row in rows]
        fields: dict[str, Any] = {
            "reference": self._agreed(rows, "reference", intact),
            "customer_id": customer.id,
            "currency": currency,
            # An order that was keyed in over some minutes has several.
            "placed_at": min(filter(None, times), default=None),
            "ship_to": ship_to if any(ship_to.values()) else None,
            "payment_method": self._agreed(rows, "payment_method", str),
            "adjustment": _spelt(self._adjustment(rows, lines, currency), currency) or None,
            "lines": lines,
        }
        try:
            cart = Cart(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise BadRow(rows[0], str(Invalid.from_validation(error))) from None
        opaque = {"customer_id": customer.known_by} if customer.known_by else {}
        return ImportedOrder(cart, cart.reference, rows[0].line, opaque)

    def _line(self, row: Row, currency: str) -> Line:
        quantity = self._cell(row, "quantity", self._quantity)
        price = self._cell(row, "unit_price", lambda text: self._price(text, currency))
        if quantity is None or price is None:
            empty = "quantity" if quantity is None else "unit_price"
            raise BadRow(row, f"{self.columns.header_of(empty)} is empty")
        code = self._cell(row, "sku", sku)
        try:
            return Line(sku=code, name=row.cells.get("name"), quantity=quantity, unit_price=price)
        except ValidationError as error:
            raise BadRow(row, str(Invalid.from_validation(error))) from None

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

    def _currency(self, rows: list[Row]) -> str:
        in_header = split_sign(self.columns.header_of("unit_price"))[1]
        in_cell = sign_beside(rows[0].cells.get("unit_price", ""))
        stated = self._agreed(rows, "currency", self._currency_named)
        currency = stated or self.currency or currency_of(in_cell or in_header)
        if not currency:
            raise BadRow(rows[0], "it states no currency; pass one with --currency")
        if in_header and not can_mean(in_header, currency):
            raise BadRow(rows[0], f"it is in {currency}, and the prices' header says {in_header}")
        return currency

    def _currency_named(self, text: str) -> str:
        if self.currency and text.upper() not in currencies() and can_mean(text, self.currency):
            return self.currency
        if currency := currency_of(text):
            return currency
        raise ValueError("does not name one currency; write its code, or pass --currency")

    def _customer(self, rows: list[Row]) -> _Customer:
        """The customer's column may hold an id, an email or a name."""
        stated = self._agreed(rows, "customer_id", lambda text: intact(identifier(text)))
        name = stated if stated and is_a_name(stated) else None
        if stated and not name:
            return _Customer(known_by=stated) if "@" in stated else _Customer(id=stated)
        return _Customer(known_by=self._agreed(rows, "email", str.lower) or name, name=name)

    def _adjustment(self, rows: list[Row], lines: list[Line], currency: str) -> Decimal:
        """What makes our total the one that the file states."""

        def amount(text: str) -> Decimal:
            return self._amount(text, currency)

        def differs(stated: Decimal, ours: Decimal) -> bool:
            return round_to_minor_unit(stated, currency) != round_to_minor_unit(ours, currency)

        amounts = [line.amount for line in lines]
        ours = sum(amounts, Decimal(0))
        total = self._agreed(rows, "total", amount)
        if total is None:
            stated = [self._cell(row, "some_total", amount) for row in rows]
            if any(s is None or differs(s, a) for s, a in zip(stated, amounts, strict=True)):
                total = self._order_total(rows, stated, amounts)
        if total is not None:
            return total - ours if differs(total, ours) else Decimal(0)
        adjustment = self._agreed(rows, "adjustment", amount) or Decimal(0)
        for row, exact in zip(rows, amounts, strict=True):
            line_total = self._cell(row, "line_total", amount)
            if line_total is not None and differs(line_total, exact):
                adjustment += line_total - exact
        return adjustment

    def _order_total(
        self, rows: list[Row], stated: list[Decimal | None], amounts: list[Decimal]
    ) -> Decimal | None:
        """The value of a bare `Total` that is not simply each line's quantity times its price."""
        totals = {total for total in stated if total is not None}
        twins = len(rows) > 1 and None not in stated and len(set(amounts)) == 1
        if len(totals) > 1 or (twins and totals != {sum(amounts)}):
            header = self.columns.header_of("some_total")
            raise BadRow(
                rows[0],
                f"{header} may be the order's total or each line's; "
                f"pass --column 'total={header}' or --column 'line_total={header}'",
            )
        return min(totals, default=None)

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
            raise BadRow(row, f"{self.columns.header_of(name)} {text[:40]!r} {error}") from None


def _spelt(amount: Decimal, currency: str) -> Decimal:
    """2.5 and 2.500 are both 2.50, so that a file that was saved again gives the same orders."""
    rounded = round_to_minor_unit(amount, currency)
    return rounded if rounded == amount else amount.normalize()
