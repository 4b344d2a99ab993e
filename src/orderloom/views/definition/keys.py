"""What a view's keys stand for, so that a producer's `0.20` is the row or the lookup `0.2`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, get_args
from urllib.parse import unquote

from pydantic import TypeAdapter

from orderloom.codec.annotations import classes_of
from orderloom.codec.keys import key_text
from orderloom.events.sources.markers import Key
from orderloom.views.definition.columns import column_of

Kind = Literal["text", "number", "time"]
Kinds = tuple[Kind, ...]
"""Of each piece of a key. Empty where every piece is taken as it is spelt."""

_KINDS: dict[str, Kind] = {"numeric": "number", "float8": "number", "timestamptz": "time"}
_READERS: dict[Kind, Callable[[str], object]] = {
    "text": str,
    "number": Decimal,
    "time": datetime.fromisoformat,
}


def kinds_of(annotations: Sequence[Any]) -> Kinds:
    """For a key that is made of values of these types. A list counts as its items do."""
    columns = [column_of("", each) for each in annotations]
    kinds = tuple(_KINDS.get(each.item or each.type, "text") for each in columns)
    return kinds if set(kinds) - {"text"} else ()


def respelt(key: str, kinds: Kinds) -> str:
    """A producer's key, as its values would have made it. One that holds none stays as it is."""
    if not kinds:
        return key
    try:
        pieces = zip(kinds, key.split("/"), strict=True)
        return "/".join(key_text(_READERS[kind](piece)) or "" for kind, piece in pieces)
    except (ValueError, ArithmeticError):
        return key


def pieces_of(key: str) -> list[str]:
    return [unquote(piece) for piece in key.split("/")]


@dataclass(frozen=True)
class KeyParameter:
    """A view's parameter that is marked `Key()`."""

    annotation: Any
    validate: Callable[[Any], Any]
    is_tuple: bool

    @classmethod
    def of(cls, hint: Any) -> "KeyParameter | None":
        if not any(isinstance(each, Key) for each in get_args(hint)):
            return None
        annotation = get_args(hint)[0]
        is_tuple = any(issubclass(each, tuple) for each in classes_of(hint))
        return cls(annotation, TypeAdapter(annotation).validate_python, is_tuple)

    @property
    def pieces(self) -> tuple[Any, ...]:
        """Their annotations. Empty unless it is a tuple that lists them."""
        listed = get_args(self.annotation) if self.is_tuple else ()
        return () if ... in listed else listed

    def read(self, key: str) -> Any:
        """The row's key as the parameter's type."""
        return self.validate(pieces_of(key) if self.is_tuple else key)
