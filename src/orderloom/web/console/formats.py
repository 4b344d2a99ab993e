"""Values as people read them: the templates' filters."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from pydantic_core import to_json

from orderloom.durations import Duration, in_seconds
from orderloom.orders.machine.state import Attention
from orderloom.orders.store.stored import ATTENTION

_MOST_COLUMNS = 12
_MOST_ROWS = 2000
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: float) -> str:
    return f"{value:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(span: Duration) -> str:
    seconds = max(in_seconds(span), 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s".replace(".0", "")
    unit, size = next((unit, size) for unit, size in _UNITS if size == 1 or seconds >= 2 * size)
    return f"{seconds // size:,.0f} {unit}"


def relative(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    text = duration(int(abs(seconds)))
    return f"{text} ago" if seconds > 0 else f"in {text}"


def in_utc(moment: datetime, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return moment.astimezone(UTC).strftime(pattern)


def short_id(text: str) -> str:
    """Both ends of a long id. Ids that are made in order differ only towards their end."""
    return text if len(text) <= 20 else f"{text[:8]}…{text[-8:]}"


def short_ids(ids: Iterable[str]) -> dict[str, str]:
    """Each id as a list shows it: both ends, or what sets it apart if another has those ends."""
    alike = defaultdict(list)
    for id in ids:
        alike[short_id(id)].append(id)
    shown = {}
    for short, group in alike.items():
        start = max(_common_start(group) - 6, 0)
        end = max(_common_start([id[start:][::-1] for id in group]) - 6, 0)
        for id in group:
            middle = ("…" if start else "") + id[start : len(id) - end] + ("…" if end else "")
            shown[id] = short if len(group) == 1 else middle
    return shown


def _common_start(texts: list[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))


def explained(attention: Attention | None) -> str:
    return ATTENTION[attention] if attention else ""


def as_json(value: object) -> str:
    return to_json(value, indent=2).decode()


def table_columns(value: object) -> list[str]:
    """The columns of a list that reads well as a table; none for anything else."""
    if not isinstance(value, list) or len(value) > _MOST_ROWS:
        return []
    if not all(isinstance(item, dict) for item in value):
        return []
    names = list(dict.fromkeys(name for item in value for name in item))
    return names if len(names) <= _MOST_COLUMNS else []


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(number, counted, duration, relative, in_utc),
        *(short_id, short_ids, explained, as_json, table_columns),
    )
}
