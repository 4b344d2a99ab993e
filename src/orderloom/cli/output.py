"""What commands print. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

Part = str | Table
"""Of what a command prints."""

_CONTROL = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {
    "COMPLETE": "green",
    "IN_PROGRESS": "cyan",
    "ROLLING_BACK": "yellow",
    "ROLLBACKED": "magenta",
    "FAILED": "red",
}


def say(message: Part) -> None:
    console = Console()
    if isinstance(message, Table):
        if not console.is_terminal:
            console.width = 1000
        console.print(message)
    else:
        console.print(_text(message), soft_wrap=True)


def warn(message: str) -> None:
    """To standard error, so that `--json` output stays clean."""
    Console(stderr=True).print(_text(message), soft_wrap=True)


def print_json(value: object) -> None:
    print(to_json(value, indent=2).decode())


def table(
    headers: Iterable[str], rows: Iterable[Iterable[object]], *, empty: str = "None."
) -> Part:
    # Folded, never cut: a shortened id is of no use.
    columns = (Column(_text(header), overflow="fold") for header in headers)
    made = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        made.add_row(*map(_text, row))
    return made if made.row_count else empty


def table_of(rows: Sequence[Mapping[str, object]], *, empty: str) -> Part:
    """Each row has its cells by heading."""
    return table(rows[0], [row.values() for row in rows]) if rows else empty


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
