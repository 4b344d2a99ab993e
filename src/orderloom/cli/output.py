"""What commands print. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

T = TypeVar("T")

_CONTROL = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {
    "COMPLETE": "green",
    "IN_PROGRESS": "cyan",
    "ROLLING_BACK": "yellow",
    "ROLLBACKED": "magenta",
    "FAILED": "red",
}


def say(message: str) -> None:
    Console().print(_text(message), soft_wrap=True)


def warn(message: str) -> None:
    """To standard error, so that `--json` output stays clean."""
    Console(stderr=True).print(_text(message), soft_wrap=True)


def print_json(value: object) -> None:
    print(to_json(value, indent=2).decode())


def confirm(value: object, message: str, as_json: bool) -> None:
    """Say what was done, or with `--json` print what it was done to."""
    if as_json:
        print_json(value)
    else:
        say(message)


def print_list(
    items: Sequence[T],
    row: Callable[[T], Mapping[str, object]],
    *,
    empty: str,
    as_json: bool,
    warnings: Iterable[str] = (),
) -> None:
    """A table whose `row` gives an item's cells by heading, or with `--json` the whole items."""
    if as_json:
        print_json({"items": items})
        return
    rows = [row(item) for item in items]
    print_table([*rows[0]] if rows else [], [[*each.values()] for each in rows], empty=empty)
    for warning in warnings:
        warn(warning)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "None."
) -> None:
    # Folded, never cut: a shortened id is of no use.
    columns = (Column(_text(header), overflow="fold") for header in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table if table.row_count else _text(empty))


def progress_bar() -> Progress:
    """Shown on a terminal only."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _text(value: object) -> Text:
    if isinstance(value, datetime):
        value = f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    elif isinstance(value, bool):
        value = "yes" if value else ""
    text = "" if value is None else str(value)
    return Text(printable(text), _STYLES.get(text, ""))
