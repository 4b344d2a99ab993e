"""The rows of a CSV file or a workbook, wherever its header stands.

Cells are separated by commas, semicolons, tabs or bars, and up to 100 lines may stand above the
header. Empty rows and repeats of the header are skipped. A row with too many cells, or one that is
cut short, refuses its order. A quote that is never closed stops the import.
"""

import csv
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from orderloom import ImportFile, Invalid
from orderloom.shop.reading import workbooks
from orderloom.shop.reading.columns import Columns, check_fields
from orderloom.shop.reading.numbers import EXACTLY, NUMBERS

_SEPARATORS = ",;\t|"
_LAST_HEADER = 101
_LONGEST_CELL = 8 * 1024 * 1024


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By field, without the empty ones."""
    unread: dict[int, str]
    """By place, the cells of the unused columns that are watched."""
    width: int
    overflows: bool
    """Whether its cells have been pushed past the last column."""


class _Header(NamedTuple):
    columns: Columns
    line: int
    separator: str = ""


class Table:
    """If no line names every needed column, `columns` are those of the one that came closest."""

    def __init__(self, file: ImportFile) -> None:
        check_fields(file.columns)
        # Under the default limit, one long cell would end the whole file and not just its order.
        csv.field_size_limit(_LONGEST_CELL)
        self._file = file
        self._sheet: list[list[str | float]] | None = None
        is_workbook = file.path.suffix.lower() in workbooks.SUFFIXES
        header = self._open_sheet() if is_workbook else self._best(self._split_lines())
        self.columns, self._header_line, self._separator = header
        self._widths: Counter[int] = Counter()
        self._last_line = "\n"
        self._last_row = 0

    def rows(self, watched: Collection[int]) -> Iterator[Row]:
        """Every row below the header, but for empty ones and repeats of the header."""
        headers, places = self.columns.headers, self.columns.places.items()
        records = self._records() if self._sheet is None else enumerate(self._sheet, 1)
        for line, raw in records:
            row = [_text(cell) for cell in raw]
            if line > self._header_line and any(row) and row != headers:
                cells = {
                    name: row[at] if name.rstrip("+") in NUMBERS else row[at].lstrip(EXACTLY)
                    for name, at in places
                    if at < len(row) and row[at]
                }
                unread = {at: row[at] for at in watched if at < len(row) and row[at]}
                self._widths[len(row)] += 1
                self._last_row = line
                yield Row(line, cells, unread, len(row), self._overflows(row))

    def fault_of(self, row: Row) -> str | None:
        """What is wrong with a row's shape, beside those of all the rows that were read."""
        expected = len(self.columns.headers)
        if row.overflows or (
            row.width > expected and row.width > self._widths.most_common(1)[0][0]
        ):
            return (
                f"the row has {row.width} cells and the header {expected}; "
                f"put quotes around a cell that contains {self._separator!r}"
            )
        # Some programs drop empty cells from the end of a row, but not from the last row alone.
        if row.line == self._last_row and not self._last_line.endswith(("\n", "\r")):
            shorter = sum(count for width, count in self._widths.items() if width < expected)
            if row.width < expected and shorter == 1:
                return "the file ends in the middle of this row"
        return None

    def _overflows(self, row: list[str]) -> bool:
        extra, price = row[len(self.columns.headers) :], self.columns.places[self.columns.price]
        if not extra:
            return False
        # An unquoted 2,55 pushes nothing but an empty cell out, if the last column is empty.
        halves = row[price : price + 2]
        return any(extra) or (self._separator == "," and all(map(str.isdigit, halves)))

    def _records(self) -> Iterator[tuple[int, Sequence[str | float]]]:
        def lines() -> Iterator[str]:
            for text in islice(self._file.lines(), self._header_line, None):
                self._last_line = text
                yield text

        reader = csv.reader(lines(), delimiter=self._separator, skipinitialspace=True, strict=True)
        line = self._header_line + 1
        try:
            for raw in reader:
                yield line, raw
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            # Past a stray quote there is no telling where rows begin, so no order can be trusted.
            raise Invalid(
                f"Line {line}: a quoted cell is not closed properly ({error}). Put the whole cell "
                'in quotes, and write a quote inside it as "".'
            ) from None

    def _split_lines(self) -> Iterator[tuple[int, Sequence[str], str]]:
        for number, line in enumerate(self._file.lines(), 1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                yield number, cells, separator

    def _open_sheet(self) -> _Header:
        found = {
            name: (self._best((number, row, "") for number, row in enumerate(rows, 1)), rows)
            for name, rows in workbooks.sheets_of(self._file.path, self._file.sheet)
        }
        if len(full := [name for name, (header, _) in found.items() if header.columns.whole]) > 1:
            raise Invalid(
                f"{self._file.path.name} has orders on several sheets: {', '.join(full)}. "
                "Import each with --sheet NAME."
            )
        name = max(full or found, key=lambda name: len(found[name][0].columns.places), default="")
        header, self._sheet = found.get(name, (self._best([]), []))
        return header

    def _best(self, lines: Iterable[tuple[int, Sequence[str | float], str]]) -> _Header:
        """The first of these that names every needed column, or else the one that names most."""
        closest = _Header(Columns.match([], {}), 0)
        for number, cells, separator in takewhile(lambda each: each[0] <= _LAST_HEADER, lines):
            if any(headers := list(map(_text, cells))):
                header = _Header(Columns.match(headers, self._file.columns), number, separator)
                if header.columns.whole:
                    return header
                closest = max(closest, header, key=_likelihood)
        return closest


def _likelihood(header: _Header) -> tuple[int, bool, int]:
    columns = header.columns
    return len(columns.places), header.line > 0 and columns.look_like_headers, len(columns.headers)


def _text(cell: str | float) -> str:
    if isinstance(cell, float):
        return f"{EXACTLY}{cell:.15G}"
    # A SKU is the same one whether or not macOS or a web page has had its hands on it.
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()
