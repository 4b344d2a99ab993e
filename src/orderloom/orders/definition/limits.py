"""A limit on how fast, or how many at once, some steps may run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2s
from typing import Any

from orderloom.calls.code import check_plain
from orderloom.codec.keys import one_spelling
from orderloom.codec.storable import check_name
from orderloom.errors import Misconfigured
from orderloom.orders.definition.context import Context


@dataclass(frozen=True)
class Limit:
    """It holds across all nodes. With `key`, it holds for each key by itself."""

    name: str
    per_second: float | None = None
    at_once: int | None = None
    key: Callable[[Context[Any]], object] | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "A limit's name", 200)
        rate, count = self.per_second, self.at_once
        if rate is None and count is None:
            raise Misconfigured(f"Limit {self.name} needs per_second=, at_once= or both")
        if not (rate is None or (isinstance(rate, (int, float)) and 0 < rate < math.inf)):
            raise Misconfigured(f"Limit {self.name}: per_second must be a number above 0")
        if not (count is None or (isinstance(count, int) and 0 < count < 2**31)):
            raise Misconfigured(f"Limit {self.name}: at_once must be a whole number from 1")
        if self.key is not None:
            check_plain(self.key, f"Limit {self.name}: key")


def hashed_key(value: object) -> str:
    """A limit's key or a tenant, as it is stored: short, and not the personal value itself."""
    if value is None:
        return ""
    return blake2s(
        str(one_spelling(value)).encode(errors="surrogatepass"), digest_size=8
    ).hexdigest()
