"""Numbers as people write them.

Such as `1,234.50`, `1.234,50`, `1 234,50`, `1'234.50`, `£2.55`, `US $5`, `(1)` and `1-`, to the 15
significant digits that spreadsheets keep.
"""

import re
import unicodedata
from contextlib import suppress
from decimal import Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from orderloom.shop.reading.conventions import Convention

CHARGES = ("discount", "shipping", "tax")
"""Each is a field of the order, and with `line_` before it a field of each line."""
NUMBERS = {"quantity", "unit_price", "line_total", "total", "adjustment", "discount_rate"} | {
    prefix + name for name in CHARGES for prefix in ("", "line_")
}
EXACTLY = "\0"
"""Stands before a number from a workbook, whose point is one however the file writes its texts."""

_SIGN = r"(?:(?:[A-Z]{1,2} (?=\$))?[^\d\s.,()+-]+\.?)?"
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?P<left>{_SIGN}) ?(?P<inside>[-+(]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?:[.,]-{1,2})?(?P<power>[eE][-+]\d{1,2})?"
    rf" ?(?P<closed>\)?) ?(?P<right>{_SIGN}) ?(?P<after>[-)]?)"
)
# Each with its decimal mark and its separator of thousands. India groups digits in its own way.
_LOCALES = {"en": (".", ","), "en_IN": (".", ","), "de": (",", ".")}
_LOOKALIKES = str.maketrans("−–’٫٬", "--'.'", "\u200e\u200f")
_LONGEST = 60
# What a spreadsheet shows of a binary fraction: it wrote 2.5499999999999998 for 2.55.
_SHOWN = Context(prec=15)


class WrittenNumber(NamedTuple):
    readings: dict[str, Decimal]
    """The value under each decimal mark that can read the text."""
    sign: str
    """The currency sign or code beside it, if any."""


class Numbers(Convention):
    def __init__(self, mark: str | None) -> None:
        super().__init__(mark or ".,", lambda text: _written(text).readings)
        self._chosen = mark

    def settle(self) -> None:
        names = {".": "point", ",": "comma"}
        self.check_settled("number", lambda mark, n: f"--decimal {names[mark]} if it is {n:f}")

    def read(self, text: str) -> tuple[Decimal, str]:
        """The value, spelt the same however it was written, and its currency sign."""
        readings, sign = _written(text)
        if not readings:
            raise ValueError("is not a number")
        if self._chosen and self._chosen not in readings:
            raise ValueError(f"is not a number with {self._chosen!r} as its --decimal mark")
        return next(readings[mark] for mark in (*self.ways, *readings) if mark in readings), sign


def sign_beside(text: str) -> str:
    return _written(text).sign


@lru_cache(maxsize=4096)
def _written(text: str) -> WrittenNumber:
    from babel.numbers import parse_decimal

    if re.fullmatch(rf"{EXACTLY}-?\d+(\.\d+)?(E[-+]\d\d)?", text):
        return WrittenNumber(dict.fromkeys(".,", _tidy(Decimal(text[1:]))), "")
    plain = " ".join(unicodedata.normalize("NFKC", text).translate(_LOOKALIKES).split())
    # Babel knows where the thousands are only among the digits 0 to 9.
    plain = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), plain)
    found = _NUMBER.fullmatch(plain.lstrip("'")) if len(plain) <= _LONGEST else None
    if not found or (found["left"] and found["right"]):
        return WrittenNumber({}, "")
    around = "".join(found.group("before", "inside", "closed", "after"))
    if around not in ("", "+", "-", "()"):
        return WrittenNumber({}, "")
    readings = {}
    for locale, (mark, separator) in _LOCALES.items():
        with suppress(ValueError, ArithmeticError):
            value = parse_decimal(re.sub("[' ]", separator, found["digits"]), locale, strict=True)
            minus = "-" if around in ("-", "()") else ""
            readings[mark] = _tidy(Decimal(f"{minus}{value:f}{found['power'] or ''}"))
    return WrittenNumber(readings, (found["left"] or found["right"]).replace(" ", ""))


def _tidy(value: Decimal) -> Decimal:
    return Decimal(f"{value.normalize(_SHOWN):f}") if value else Decimal(0)
