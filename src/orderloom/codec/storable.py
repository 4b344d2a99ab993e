"""JSON that is safe to store: within the limits, and free of what PostgreSQL refuses."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from orderloom.codec.exact import loads, nests_deeper
from orderloom.errors import Invalid, TooLarge

MAX_DOCUMENT_BYTES = 512 * 1024
MAX_BATCH_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 64

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def parse(text: bytes) -> Any:
    """Read JSON from outside without rounding it, and refuse what could not be stored."""
    try:
        value = loads(text, long_floats=True)
    except ValueError as error:
        cause = _TOO_DEEP if nests_deeper(text, MAX_DEPTH) else f"not valid JSON: {error}"
        raise Invalid(f"The document is {cause}") from None
    check_storable(value)
    return value


def check_storable(value: object) -> None:
    """Refuse NUL, lone surrogates, NaN, infinity and deep nesting, naming the field."""
    if fault := _find_fault(value, 0):
        cause, *path = fault
        raise Invalid.of({printable(".".join(reversed(path)), 200): cause})


def check_written(text: bytes) -> None:
    """Refuse a NUL that only the JSON shows. Bytes may be written as text, or as base64."""
    if b"\\u0000" in text:
        check_storable(loads(text))


def check_size(text: bytes, what: str) -> None:
    if len(text) > MAX_DOCUMENT_BYTES:
        limit = f"{MAX_DOCUMENT_BYTES // 1024:,} KiB"
        raise TooLarge(f"{what}: {len(text):,} bytes is over the limit of {limit}")


def check_name(text: str, what: str, limit: int) -> None:
    """Refuse an id or key that is empty, too long or cannot be stored."""
    if not isinstance(text, str) or not 0 < len(text) <= limit:
        raise Invalid.of({what: f"must be text of 1 to {limit} characters"})
    if _UNSTORABLE.search(text):
        check_storable({what: text})


def printable(text: str, limit: int = 2000) -> str:
    """Any text, made storable and cut to length. For messages, never for users' data."""
    return _UNSTORABLE.sub("\ufffd", text if len(text) <= limit else text[: limit - 1] + "…")


def _find_fault(value: object, depth: int) -> list[str] | None:
    """The cause, followed by the path to it from the inside out."""
    children: Iterator[tuple[object, object]]
    if isinstance(value, str):
        if found := _UNSTORABLE.search(value):
            return ["contains a NUL character" if found[0] == "\0" else "contains a lone surrogate"]
        return None
    if isinstance(value, dict):
        children = iter(value.items())
    elif isinstance(value, (list, tuple, set, frozenset)):
        children = enumerate(value)
    elif (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and not value.is_finite()
    ):
        return ["is not a finite number"]
    else:
        return None
    if depth >= MAX_DEPTH:
        return [_TOO_DEEP]
    for key, child in children:
        if fault := _find_fault(child, depth + 1) or (
            _find_fault(key, depth) if isinstance(key, str) else None
        ):
            return [*fault, str(key)]
    return None
