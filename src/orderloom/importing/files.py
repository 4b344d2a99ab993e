"""What a function under `@app.importer` is given, and what it yields."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class ImportFile:
    path: Path
    encoding: str = "utf-8-sig"
    currency: str | None = None
    timezone: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ImportedOrder:
    details: BaseModel | Mapping[str, Any]
    key: str
    """The same order always has the same key, so that importing it again adds nothing."""
    line: int


@dataclass(frozen=True)
class RefusedOrder:
    line: int
    cause: str


Importer = Callable[[ImportFile], Iterable[ImportedOrder | RefusedOrder]]
