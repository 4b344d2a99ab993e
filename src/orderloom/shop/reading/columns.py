"""Which column of a file holds which field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orderloom import Invalid
from orderloom.shop.reading.layouts import LAYOUTS, USUAL, Layout
from orderloom.shop.reading.numbers import CHARGES
from orderloom.shop.reading.signs import is_sign

_NEEDED = (("reference",), ("quantity",), ("unit_price", "line_total"), ("sku", "name"))
_OF_SEVERAL = {prefix + name for name in CHARGES for prefix in ("", "line_")}
_FIGURE = re.compile(r"\W*\d[\d\W]*")
_LAST_WORD = re.compile(r"(.+?)[\s_(\[]+([^\s_()\[\]]+)[)\]]?")


@dataclass(frozen=True)
class Columns:
    headers: Sequence[str]
    places: dict[str, int]
    """Each field's place in a row. A field's further columns are `field+`, `field++` and so on."""
    chosen: Mapping[str, str]
    """The headers that the user named, by field. An empty one leaves its field unread."""
    layout: Layout

    @classmethod
    def match(cls, headers: Sequence[str], chosen: Mapping[str, str]) -> "Columns":
        exact = [header.strip() for header in headers]
        simple = [plain(split_sign(header)[0]) for header in exact]
        layout = next((each for each in LAYOUTS if each.fits(simple)), Layout())
        places: dict[str, int] = {}
        for name, header in chosen.items():
            if (place := _place_of(header, exact, simple)) is not None:
                places[name] = place
            elif name in _OF_SEVERAL:
                several = [_place_of(each.strip(), exact, simple) for each in header.split("+")]
                if None not in several:
                    places |= _parts(name, several)
        for name, known in (USUAL | layout.fields).items():
            for together in () if name in chosen else known.split():
                found = (simple.index(each) for each in together.split("+") if each in simple)
                if free := [place for place in found if place not in places.values()]:
                    places |= _parts(name, free)
                    break
        columns = cls(exact, places, chosen, layout)
        bare = columns._price_header == "price"
        if "line_total" in places and columns.price_may_be_either and not bare:
            del places["unit_price"]
        return columns

    @property
    def whole(self) -> bool:
        return not (self.missing or self.absent)

    @property
    def look_like_headers(self) -> bool:
        """Otherwise the line may be somebody's order, which a message must not show."""
        values = [each for each in self.headers if "@" in each or _FIGURE.fullmatch(each)]
        return len(self.headers) > 1 and not values

    @property
    def missing(self) -> list[str]:
        return [either[0] for either in _NEEDED if not self.places.keys() & either]

    @property
    def absent(self) -> list[str]:
        """The headers that the user named and the file lacks."""
        return [
            header for name, header in self.chosen.items() if header and name not in self.places
        ]

    @property
    def unused(self) -> dict[int, str]:
        used = self.places.values()
        return {at: header for at, header in enumerate(self.headers) if header and at not in used}

    @property
    def price(self) -> str:
        return "unit_price" if "unit_price" in self.places else "line_total"

    @property
    def price_may_be_either(self) -> bool:
        """Some programs write the price of one under this header, and some the line's."""
        named = "unit_price" in self.chosen or self.layout.name
        return self._price_header in ("price", "itemprice", "productprice") and not named

    @property
    def _price_header(self) -> str:
        return plain(split_sign(self.header_of("unit_price"))[0])

    def parts_of(self, name: str) -> list[str]:
        return [part for part in self.places if part.rstrip("+") == name]

    def header_of(self, name: str) -> str:
        return self.headers[self.places[name]] if name in self.places else name

    def check_distinct(self) -> None:
        for name in self.places:
            if self.headers.count(header := self.header_of(name)) > 1:
                raise Invalid(
                    f"Two columns are headed {header!r}. Rename the one that is not {name}."
                )


def _place_of(header: str, exact: list[str], simple: list[str]) -> int | None:
    if header and header in exact:
        return exact.index(header)
    return simple.index(plain(header)) if plain(header) and plain(header) in simple else None


def _parts(name: str, places: list[Any]) -> dict[str, int]:
    return {name + "+" * count: place for count, place in enumerate(places)}


def check_fields(chosen: Mapping[str, str]) -> None:
    if unknown := chosen.keys() - USUAL:
        raise Invalid(
            f"--column: no field is named {min(unknown)!r}. There are {', '.join(USUAL)}."
        )


def split_sign(header: str) -> tuple[str, str]:
    """`Price (EUR)` is a price, and says in what. `Price (cents)` stays as it is."""
    found = _LAST_WORD.fullmatch(header)
    if found and re.search("price|total", found[1], re.IGNORECASE) and is_sign(found[2]):
        return found[1], found[2]
    return header, ""


def plain(text: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())
