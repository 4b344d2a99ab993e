"""The shop's importers."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from orderloom import ImportedOrder, ImportFile, Invalid, RefusedOrder
from orderloom.shop.money import currencies
from orderloom.shop.reading.carts import BadRow, CartReader
from orderloom.shop.reading.columns import Columns
from orderloom.shop.reading.dates import Dates, in_zone
from orderloom.shop.reading.grouping import MOST_ROWS, grouped
from orderloom.shop.reading.identifiers import is_nothing
from orderloom.shop.reading.numbers import CHARGES, NUMBERS, Numbers
from orderloom.shop.reading.questions import Questions, how_to_settle, looks_like_a_price, suspects
from orderloom.shop.reading.table import Row, Table

_OF_A_LINE = {"sku", "name"} | NUMBERS - {"total", "adjustment", *CHARGES}
_OF_AN_ORDER = ("reference", "customer_id", "email", "currency")
_NEVER_WORDS = {*_OF_AN_ORDER, "placed_at", "time", "cancelled_at", *NUMBERS}
_ORPHAN = "has no reference"
_DIGIT = re.compile(r"\d")
_SUMMARY = re.compile(r"((grand |sub ?)?totals?|sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)


def read_csv(file: ImportFile) -> Iterator[ImportedOrder | RefusedOrder]:
    """One row per line item. Whatever is wrong with the file as a whole is raised first."""
    table = Table(file)
    columns = table.columns
    _check_header(columns, file.path.name)
    dates = Dates(file.date_order, file.timezone, columns.layout.date_order)
    reader = CartReader(columns, Numbers(file.decimal), dates, _currency(file))
    if columns.layout.name:
        file.note(f"Recognised as an order export of {columns.layout.name}")
    if columns.unused:
        file.note(f"Columns not used: {', '.join(columns.unused.values())}")
    for name in columns.places:
        file.reads(columns.header_of(name), name.rstrip("+"))
    with grouped(_observed(_item_rows(table, file), reader)) as orders:
        if questions := list(Questions(reader).about(orders())):
            raise Invalid("\n".join(questions))
        if not dates.are_stated:
            file.note("No dates are read, so each order is placed at the time of its import")
        for rows in orders():
            reference = rows[0].cells.get("reference")
            try:
                if len(rows) == MOST_ROWS:
                    raise BadRow(rows[0], "it has too many lines for the limit of 512 KiB")
                for row in rows:
                    if fault := table.fault_of(row):
                        raise BadRow(row, fault)
                    if reference is None or _ORPHAN in row.cells:
                        raise BadRow(row, f"{columns.header_of('reference')} is empty")
                order = reader.read(rows)
                for row in filter(reader.is_struck_out, rows):
                    file.note(f"Line {row.line} was left out: its quantity and its price are 0")
                yield order
            except BadRow as bad:
                which = f"order {reference[:128]}: " if reference else ""
                yield RefusedOrder(bad.line, f"{which}{bad}")


def read_json_lines(file: ImportFile) -> Iterator[ImportedOrder | RefusedOrder]:
    """As for any flow, but a cart is known by its reference and takes the command's defaults."""
    currency = _currency(file)
    for order in file.json_lines():
        if isinstance(order, RefusedOrder):
            yield order
            continue
        cart = ({"currency": currency} if currency else {}) | dict(order.details)
        try:
            cart |= _local_time(cart, file)
        except ValueError as error:
            yield RefusedOrder(order.line, f"placed_at {error}")
            continue
        reference = cart.get("reference")
        yield ImportedOrder(cart, reference if isinstance(reference, str) else None, order.line)


def _local_time(cart: dict[str, Any], file: ImportFile) -> dict[str, str]:
    try:
        moment = datetime.fromisoformat(cart["placed_at"])
    except (KeyError, TypeError, ValueError):
        return {}
    return {} if moment.tzinfo else {"placed_at": in_zone(moment, file.timezone).isoformat()}


def _check_header(columns: Columns, name: str) -> None:
    if not columns.headers:
        raise Invalid(f"{name} is empty")
    if not (columns.places or columns.look_like_headers):
        raise Invalid(f"{name} has no line of headers. Add one, such as Order,SKU,Qty,Unit Price.")
    found = f" Its headers are {', '.join(columns.headers)[:1000]}."
    if columns.absent:
        raise Invalid(f"--column: {name} has no header {columns.absent[0]!r}.{found}")
    if columns.missing:
        others = [f"--column {each}=HEADER" for each in columns.missing if each != "unit_price"]
        advice = [f"Name each with {' '.join(others)}."] if others else []
        if "unit_price" in columns.missing:
            likely = list(filter(looks_like_a_price, columns.unused.values()))
            advice.append(how_to_settle("price", likely[0] if len(likely) == 1 else "HEADER"))
        lacking = ", ".join(columns.missing).replace("unit_price", "the price")
        raise Invalid(f"{name} has no column for {lacking}.{found} {' '.join(advice)}")
    columns.check_distinct()


def _currency(file: ImportFile) -> str | None:
    if file.currency and file.currency.upper() not in currencies():
        raise Invalid(f"--currency {file.currency} is not an ISO 4217 code, such as GBP")
    return file.currency.upper() if file.currency else None


def _item_rows(table: Table, file: ImportFile) -> Iterator[Row]:
    """The rows that are line items, each under its order's reference if it has one."""
    above: dict[str, str] = {}
    for row in table.rows(suspects(table.columns)):
        cells = row.cells
        for name in list(cells):
            if name.rstrip("+") in _NEVER_WORDS and is_nothing(cells[name]):
                del cells[name]
        if _is_remark(cells):
            file.note(f"Line {row.line} is not a line item, and was passed over")
            continue
        if "time" in cells:
            cells["placed_at"] = f"{cells.get('placed_at', '')} {cells['time']}".strip()
        if "reference" in cells:
            above = cells
        elif cells.keys() <= _OF_A_LINE and above.keys() - _OF_A_LINE - {"reference"}:
            # Merged cells: all that belongs to the order stands on its first row alone.
            cells["reference"] = above["reference"]
        elif above and all(above.get(name) == cells[name] for name in cells.keys() - _OF_A_LINE):
            # This row may belong to the order above. Attach it there, so that the order is refused
            # and not imported with a line missing.
            cells["reference"], cells[_ORPHAN] = above["reference"], ""
        else:
            above = {}
        yield row


def _is_remark(cells: dict[str, str]) -> bool:
    """A sum, a note or a row of units."""
    reference = cells.get("reference")
    if reference is None:
        item = cells.get("sku") or cells.get("name")
        figures = "".join(cells.get(name, "") for name in ("quantity", "unit_price", "line_total"))
        return item is None or bool(_SUMMARY.fullmatch(item)) or not _DIGIT.search(figures)
    if len(cells) == 1:
        return " " in reference or not _DIGIT.search(reference)
    return bool(_SUMMARY.fullmatch(reference))


def _observed(rows: Iterator[Row], reader: CartReader) -> Iterator[Row]:
    """Pass the rows on, learning how the file writes its numbers and dates."""
    for row in rows:
        # A row with too many cells has values in the wrong columns, so it teaches nothing.
        for name, text in () if row.overflows else row.cells.items():
            if name.rstrip("+") in NUMBERS:
                reader.numbers.observe(text, row.line)
            elif name == "placed_at":
                reader.dates.observe(text, row.line)
        yield row
    reader.numbers.settle()
    reader.dates.settle()
