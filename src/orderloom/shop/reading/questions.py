"""What only the user can say about a file's columns. It is asked before anything is stored."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import cast

from orderloom.shop.cart import Cart
from orderloom.shop.reading.carts import BadRow, CartReader
from orderloom.shop.reading.columns import Columns, plain
from orderloom.shop.reading.dates import is_date
from orderloom.shop.reading.numbers import CHARGES, EXACTLY
from orderloom.shop.reading.signs import is_sign
from orderloom.shop.reading.table import Row

# By a header's words, the first that fits.
_LOOKS_LIKE = {
    "": r"weight|qty|quantity|profit|margin|^refund|phone|tracking|(code|\bid|\bno|\bnr|number|zip"
    r"|days|method|address( line)?|street|city|items|units|\bcount|\brep) ?\d?$",
    "tax": r"tax|\b(vat|gst|mwst|ust|tva|iva|btw)\b",
    "discount": r"discount|\b(disc|off|savings?)\b|coupon|promo|voucher|rebate|rabatt|remise"
    r"|descuento|d?e?sconto|korting",
    "shipping": r"\bship|freight|postage|carriage|handling|delivery|surcharge|^(s h|p p)$|versand"
    r"|porto|\bde port\b|livraison|env[ií]o|spedizione|verzend|frakt",
    "price": r"^(sale|sold|selling|final|actual) price",
    "total": r"total|amount|sales|revenue|betrag|gesamt|montant|importe|line ?price"
    r"|\b(paid|sum|summe|value|net|gross|charged?)\b",
}
_WHEN = re.compile(r"\bdata\b|(date|datum|fecha|time)\b|\b(at|on|day|created|ordered|placed|utc)$")
# The fields that each kind of column may be, with what that would mean.
_MEANINGS = {
    "price": {"unit_price": "the price of one", "line_total": "the line's total"},
    "total": {"total": "the order's total", "line_total": "each line's total"},
    "discount": {
        "discount": "an amount off the order",
        "line_discount": "an amount off each line",
        "discount_rate": "a share off each line",
    },
    "shipping": {"shipping": "the order's shipping", "line_shipping": "each line's shipping"},
    "tax": {"tax": "tax to add to the order", "line_tax": "tax to add to each line"},
    "date": {"placed_at": "when the order was placed"},
}
_CENT = Decimal("0.01")


def how_to_settle(kind: str, header: str) -> str:
    choices = [
        f"--column {shlex.quote(f'{name}={header}')} if it is {meaning}"
        for name, meaning in _MEANINGS[kind].items()
    ]
    if kind != "price":
        choices.append(f"--column {next(iter(_MEANINGS[kind]))}= to leave it unread")
    several = " Join headers with + to add them up." if kind in CHARGES else ""
    return f"Pass {', or '.join(choices)}.{several}"


def suspects(columns: Columns) -> dict[int, str]:
    """By place: what each unused column may be, unless another settles that."""
    said = {*columns.places, *columns.chosen}
    settled = {kind for kind, fields in _MEANINGS.items() if said & fields.keys()}
    settled -= {"total", "price"}
    if "total" in columns.chosen:
        settled.add("total")
    if columns.layout.name or columns.chosen.keys() & _MEANINGS["price"]:
        settled.add("price")
    kinds = {place: _kind(header) for place, header in columns.unused.items()}
    return {place: kind for place, kind in kinds.items() if kind not in settled}


class Questions:
    def __init__(self, reader: CartReader) -> None:
        self._reader = reader
        self._columns = columns = reader.columns
        self._suspects = suspects(columns)
        self._price_in_doubt = columns.price_may_be_either
        self._unexplained = [
            part
            for part in columns.places
            if plain(columns.header_of(part)) in columns.layout.unexplained.split()
            and part.rstrip("+") not in columns.chosen
        ]
        self._several: Row | None = None
        """The first row on which it matters whose price it is."""
        self._settled = Counter[bool]()
        """How many such rows another column settles. A few can add up by chance."""

    def about(self, orders: Iterable[list[Row]]) -> Iterator[str]:
        currencies: set[bool] = set()
        for rows in orders:
            currencies.add(any("currency" in r.cells or self._reader.implied(r) for r in rows))
            has_total = any("total" in r.cells or self._value(r, "adjustment") for r in rows)
            cart = self._cart(rows, has_total)
            for row in rows:
                if self._price_in_doubt:
                    self._weigh_price(row, cart)
                yield from self._about_unexplained(row)
                for place, text in row.unread.items():
                    if place in self._suspects and self._matters(place, row, has_total, cart):
                        header, shown = self._columns.headers[place], text.lstrip(EXACTLY)[:40]
                        advice = how_to_settle(self._suspects.pop(place), header)
                        yield f"Line {row.line}: {header} {shown!r} would go unread. {advice}"
            in_doubt = self._suspects or self._price_in_doubt or self._unexplained
            if True in currencies and not in_doubt:
                break
        if self._several and self._settled[True] <= self._settled[False]:
            header = self._columns.header_of("unit_price")
            doubt = f"{header} may be for one item or for the whole line"
            yield f"Line {self._several.line}: {doubt}. {how_to_settle('price', header)}"
        if currencies == {False}:
            yield "The file does not say which currency it is in. Pass one, as in --currency GBP."

    def _about_unexplained(self, row: Row) -> Iterator[str]:
        columns = self._columns
        in_doubt = row.cells.get("currency") not in columns.layout.explained_in
        for part in list(self._unexplained) if in_doubt else ():
            if part in self._unexplained and self._value(row, part):
                parts = columns.parts_of(name := part.rstrip("+"))
                counted, left_out = (
                    shlex.quote(f"{name}={'+'.join(map(columns.header_of, each))}")
                    for each in (parts, [each for each in parts if each not in self._unexplained])
                )
                self._unexplained = [each for each in self._unexplained if each not in parts]
                yield (
                    f"Line {row.line}: the other amounts may allow for {columns.header_of(part)} "
                    f"already. Pass --column {left_out} if they do, or --column {counted} if not."
                )

    def _cart(self, rows: list[Row], has_total: bool) -> Cart | None:
        """None for an order that is refused, or where nothing is compared with its sums."""
        if "total" in self._suspects.values() or (self._price_in_doubt and has_total):
            with suppress(BadRow):
                return cast(Cart, self._reader.read(rows).details)
        return None

    def _matters(self, place: int, row: Row, has_total: bool, cart: Cart | None) -> bool:
        kind, text = self._suspects[place], row.unread[place]
        header = _words(self._columns.headers[place])
        if kind == "date":
            has_year = re.search(r"\D\d{4}|^\d{4}\D|\d/\d+/\d", text)
            return bool(has_year or _WHEN.search(header)) and is_date(text)
        if has_total or not (value := self._number(re.sub(r"(?i) off$", "", text))):
            return False
        quantity, price = self._value(row, "quantity"), self._value(row, "unit_price")
        total = self._value(row, "line_total")
        product = None if quantity is None or price is None else quantity * price
        if kind == "price":
            return "line_total" not in row.cells and value != price
        if kind == "discount" and total is not None and not re.search("order|cart", header):
            # A line's total is what is left after its discount, unless it plainly is not.
            return total == product
        if kind == "total" and cart:
            ours = total, product, _sum(cart), cart.total
            return not any(each is not None and abs(value - each) < _CENT for each in ours)
        return kind != "total"

    def _weigh_price(self, row: Row, cart: Cart | None) -> None:
        """Only another column can show that a price is for one item."""
        quantity, price = self._value(row, "quantity"), self._value(row, "unit_price")
        if not (quantity and price) or quantity <= 1:
            return
        self._several = self._several or row
        totals = [text for at, text in row.unread.items() if self._suspects.get(at) == "total"]
        stated, product = set(map(self._number, totals)), quantity * price
        sums = {*stated, self._value(row, "total")}
        # A line's total may have a discount or tax in it.
        total = self._value(row, "line_total")
        fits_its_line = total is not None and abs(total - product) < abs(total - price)
        self._settled[fits_its_line or product in stated or bool(cart and _sum(cart) in sums)] += 1

    def _value(self, row: Row, name: str) -> Decimal | None:
        return self._number(row.cells.get(name, ""))

    def _number(self, text: str) -> Decimal | None:
        with suppress(ValueError):
            value, sign = self._reader.numbers.read(text)
            # SAVE10 is no amount.
            return value if len(sign) < 4 or is_sign(sign) else None
        return None


def looks_like_a_price(header: str) -> bool:
    return _kind(header) == "total" or "price" in _words(header)


def _sum(cart: Cart) -> Decimal:
    return sum((line.amount for line in cart.lines), Decimal(0))


def _kind(header: str) -> str:
    """Whatever is not money may hold the date."""
    words = _words(header)
    fitting = (kind for kind, pattern in _LOOKS_LIKE.items() if re.search(pattern, words))
    return ("" if _WHEN.search(words) else next(fitting, "")) or "date"


def _words(header: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()))
