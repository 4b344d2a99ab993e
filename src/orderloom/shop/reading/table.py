"""The rows of a CSV file, wherever its header stands and whatever separates its cells."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from orderloom import ImportFile, Invalid
from orderloom.shop.reading.columns import Columns, check_fields

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_LONGEST_CELL = 8 * 1024 * 1024


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By field, without the empty ones."""
    width: int
    overflows: bool
    """Whether its cells have been pushed past the last column."""


class Table:
    def __init__(self, file: ImportFile) -> None:
        check_fields(file.columns)
        # Under the default limit, one long cell would end the whole file and not just its order.
        csv.field_size_limit(_LONGEST_CELL)
        self._file = file
        self._header_line, self._separator, self.columns = _find_header(file)
        self.columns.check_distinct()
        self._widths: Counter[int] = Counter()
        self._last_line = ""
        self._last_row = 0

    def rows(self) -> Iterator[Row]:
        """Every row below the header, but for empty ones and repeats of the header."""
        headers, places = self.columns.headers, self.columns.places.items()
        reader = csv.reader(
            self._lines(), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        line = self._header_line + 1
        try:
            for raw in reader:
                row = [cell.strip() for cell in raw]
                if any(row) and row != headers:
                    cells = {name: row[at] for name, at in places if at < len(row) and row[at]}
                    self._widths[len(row)] += 1
                    self._last_row = line
                    yield Row(line, cells, len(row), self._overflows(row))
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            # Past a stray quote there is no telling where rows begin, so no order can be trusted.
            raise Invalid(
                f"Line {line}: a quoted cell is not closed properly ({error}). Put the whole cell "
                'in quotes, and write a quote inside it as "".'
            ) from None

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
        extra, price = row[len(self.columns.headers) :], self.columns.places["unit_price"]
        if not extra:
            return False
        # An unquoted 2,55 pushes nothing but an empty cell out, if the last column is empty.
        halves = row[price : price + 2]
        return any(extra) or (self._separator == "," and all(map(str.isdigit, halves)))

    def _lines(self) -> Iterator[str]:
        for line in islice(self._file.lines(), self._header_line, None):
            self._last_line = line
            # A SKU is the same one whether or not macOS or a web page has had its hands on it.
            yield unicodedata.normalize("NFC", line).replace("\xa0", " ")


def _find_header(file: ImportFile) -> tuple[int, str, Columns]:
    """The first line that, split by one of the separators, names every needed column."""
    closest = Columns([], {}, [])
    for number, line in enumerate(islice(file.lines(), _LINES_ABOVE_HEADER + 1), 1):
        for separator in _SEPARATORS:
            headers = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = Columns.match(headers, file.columns)
            if not columns.missing and not columns.absent:
                return number, separator, columns
            closest = max(closest, columns, key=lambda each: len(each.places))
    if not any(line.strip() for line in file.lines()):
        raise Invalid(f"{file.path.name} is empty")
    # A line in which nothing was recognised may be somebody's order, and is not shown.
    found = f" Its headers are {', '.join(closest.headers)[:1000]}." if closest.places else ""
    if closest.absent:
        raise Invalid(f"--column: {file.path.name} has no header {closest.absent[0]!r}.{found}")
    options = " ".join(f"--column {name}=HEADER" for name in closest.missing)
    raise Invalid(
        f"{file.path.name} has no column for {', '.join(closest.missing)}.{found} "
        f"Name each with {options}."
    )
