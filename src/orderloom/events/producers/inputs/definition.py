"""What `@app.input`, `@app.debezium` and `app.outbox_table` declare."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import BaseModel, ConfigDict, SecretStr

from orderloom.events.log.stream import Message
from orderloom.events.producers.keys import KeyColumns
from orderloom.events.sources.source import Source


@dataclass(frozen=True, slots=True)
class Event:
    """What a function under `@app.input` makes of a message."""

    _: KW_ONLY
    type: str
    data: BaseModel | Mapping[str, Any] | None
    """The entity's state. None deletes the entity."""
    key: str | bytes | int | UUID | None = None
    version: int | None = None
    time: datetime | None = None
    """The message's, by default."""
    id: str | None = None
    """Tells apart the events of an unversioned source. By default, the message's place does."""


class Login(BaseModel):
    """How an input gets into its broker. Each field is like the setting `broker_<field>`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    user: str | None = None
    password: SecretStr | None = None
    tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    credentials_file: Path | None = None
    options: dict[str, Any] | None = None


@dataclass(frozen=True)
class DebeziumTable:
    source: Source
    key: KeyColumns
    to_state: Callable[[dict[str, Any]], Any]
    columns: Mapping[str, Mapping[str, Any]]
    """Schemas of columns, for messages that carry none."""
    partial_snapshots: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Input:
    name: str
    url: SecretStr
    login: Login | None
    registry: SecretStr | None
    topics: tuple[str, ...]
    heartbeat: str | None
    direct: bool
    families: frozenset[str]
    """The types that it brings, without their versions."""
    reading: Callable[[Message], object] | DebeziumTable


@dataclass(frozen=True, eq=False)
class OutboxTable:
    name: str
    columns: Mapping[str, str | None]
    """The table's name for each column. None for one that it lacks."""


OUTBOX_COLUMNS = ("seq", "event_type", "payload", "published_at")
OPTIONAL_OUTBOX_COLUMNS = ("event_id", "entity_key", "entity_version", "event_time")
