"""A producer's snapshot of one source."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel


@dataclass(frozen=True)
class Entity:
    """What a function under `@app.export` yields. A state of None is a deleted entity."""

    key: str
    version: int | None
    state: BaseModel | None
    time: datetime | None = None
