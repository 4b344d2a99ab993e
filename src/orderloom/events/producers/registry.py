"""The producers that an app declares, besides its outbox."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from pydantic import BaseModel, SecretStr, ValidationError

from orderloom.calls.code import check_plain
from orderloom.errors import Invalid, Misconfigured
from orderloom.events.producers.cdc.capture import Capture
from orderloom.events.producers.cdc.snapshot import export_table
from orderloom.events.producers.inputs.debezium.values import schema_of
from orderloom.events.producers.inputs.definition import (
    OPTIONAL_OUTBOX_COLUMNS,
    OUTBOX_COLUMNS,
    DebeziumTable,
    Input,
    Login,
    OutboxTable,
)
from orderloom.events.producers.keys import KeyColumns
from orderloom.events.sources.exports import Export
from orderloom.events.sources.registry import Sources, check_declared_name
from orderloom.events.sources.source import Source, family_of

F = TypeVar("F", bound=Callable[..., Any])


class Producers:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.captures: list[Capture] = []
        self.inputs: dict[str, Input | OutboxTable] = {}
        self._mirrored: set[str] = set()

    def cdc(
        self, model: type[BaseModel], *, table: str, key: str | tuple[str, ...]
    ) -> Callable[[F], F]:
        """Publish the changes of a PostgreSQL `table` as events of the source `model`.

        The decorated function gets a row as a dict. It returns the entity's state, or None to
        publish it as deleted. `key` is the column, or the tuple of columns, that gives the entity's
        key.
        """
        source = self._mirror(model)
        if not isinstance(table, str):
            raise Misconfigured(f"The source {source.name}: table is one name")
        columns = KeyColumns.declared(key, f"The source {source.name}")

        def register(to_state: F) -> F:
            check_plain(to_state, f"The @app.cdc function of {source.name}")
            capture = Capture(source, table, columns, to_state, _digest_of(to_state))
            self.captures.append(capture)
            self._sources.offer_export(Export(source, partial(export_table, capture)))
            return to_state

        return register

    def input(
        self,
        name: str,
        *,
        url: str,
        topics: Sequence[str],
        types: Sequence[str] = (),
        heartbeat: str | None = None,
        direct: bool = False,
        login: Mapping[str, Any] | None = None,
        registry: str | None = None,
    ) -> Callable[[F], F]:
        """Copy another service's Kafka topics or NATS subjects into the log.

        The decorated function gets a `Message`, and returns an `Event`, a list of them, or None.
        `types` are those of the events. If it raises `Unavailable`, the message is tried again.
        With the URL of a `registry`, `message.record()` reads Avro, Protobuf and JSON Schema.

        Views of these events can be fresh only if you say how to tell that none is missing. Either
        name a `heartbeat` topic to which the producer writes regularly, or pass `direct=True` if
        the producer writes straight to the topics, with no queue of its own.
        """
        check_declared_name(name, "an input")
        if isinstance(topics, str) or isinstance(types, str) or not topics:
            raise Misconfigured(f'The input {name}: give topics and types as lists, such as ["a"]')
        if not types:
            raise Misconfigured(
                f"The input {name} must name the event types that its function returns, as in "
                'types=["PaymentCaptured.v1"], so that their views know to wait for it'
            )
        families = frozenset(map(family_of, types))
        declared = _declaration(name, url, topics, heartbeat, direct, login, registry)

        def register(function: F) -> F:
            # It may yield its events, as well as list them.
            if not inspect.isgeneratorfunction(function):
                check_plain(function, f"The function of the input {name}")
            self._add(declared(families=families, reading=function))
            return function

        return register

    def debezium(
        self,
        model: type[BaseModel],
        *,
        url: str,
        topic: str,
        key: str | tuple[str, ...],
        heartbeat: str | None = None,
        direct: bool = False,
        columns: Mapping[str, str] | None = None,
        partial_snapshots: bool = False,
        login: Mapping[str, Any] | None = None,
        registry: str | None = None,
    ) -> Callable[[F], F]:
        """Publish Debezium's changes: the decorated function gets a row, and returns the state.

        `columns` gives PostgreSQL's types, such as `numeric(10,2)`, for messages without schemas.
        Messages in Avro need the URL of their schema `registry`.
        """
        source = self._mirror(model)
        about = f"The source {source.name}"
        key_columns, schemas = KeyColumns.declared(key, about), {}
        for column, column_type in (columns or {}).items():
            if (schema := schema_of(column_type)) is None:
                raise Misconfigured(
                    f"{about}: {column_type!r} is not one of numeric(p,s), date, time, timetz, "
                    "timestamp, timestamptz, interval, uuid, json, jsonb, bytea and text"
                )
            schemas[column] = schema
        declared = _declaration(source.name, url, [topic], heartbeat, direct, login, registry)

        def register(to_state: F) -> F:
            check_plain(to_state, f"The @app.debezium function of {source.name}")
            table = DebeziumTable(source, key_columns, to_state, schemas, partial_snapshots)
            self._add(declared(families=frozenset([family_of(source.types[0])]), reading=table))
            return to_state

        return register

    def outbox_table(self, table: str, *, columns: Mapping[str, str | None] | None = None) -> None:
        """Relay a service's own outbox table. `columns` maps the usual names to the table's."""
        names = {name: name for name in (*OUTBOX_COLUMNS, *OPTIONAL_OUTBOX_COLUMNS)}
        for name, theirs in (columns or {}).items():
            if name not in names or (theirs is None and name in OUTBOX_COLUMNS):
                raise Misconfigured(
                    f"The outbox table {table} needs {', '.join(OUTBOX_COLUMNS)}, and may have "
                    f"{', '.join(OPTIONAL_OUTBOX_COLUMNS)}. columns= maps these to its own names."
                )
        self._add(OutboxTable(table, {**names, **(columns or {})}))

    def inputs_of(self, families: Collection[str]) -> list[Input]:
        """The broker inputs that bring any of these event types, named without their version."""
        on_brokers = [each for each in self.inputs.values() if isinstance(each, Input)]
        return [each for each in on_brokers if not each.families.isdisjoint(families)]

    def is_captured(self, source: Source) -> bool:
        return any(each.source.name == source.name for each in self.captures)

    def _add(self, input: Input | OutboxTable) -> None:
        if self.inputs.setdefault(input.name, input) is not input:
            raise Misconfigured(f"The input {input.name} is defined twice")

    def _mirror(self, model: type[BaseModel]) -> Source:
        """The source of a table's rows, whose versions only one producer can give."""
        source = self._sources.of(model)
        if not source.whole_state or source.name in self._mirrored:
            raise Misconfigured(f"The source {source.name} must be versioned, and have one table")
        self._mirrored.add(source.name)
        return source


def _declaration(
    name: str,
    url: str,
    topics: Sequence[str],
    heartbeat: str | None,
    direct: bool,
    login: Mapping[str, Any] | None,
    registry: str | None,
) -> Callable[..., Input]:
    about = f"The input {name}"
    if not (isinstance(url, str) and url.startswith(("nats://", "kafka://"))):
        raise Misconfigured(f"{about}: its url must start with nats:// or kafka://")
    if registry is not None and not re.fullmatch(r"https?://[^\s,]+", str(registry)):
        raise Misconfigured(f"{about}: its registry must be one http:// or https:// URL")
    for topic in [*topics, *filter(None, [heartbeat])]:
        if not (isinstance(topic, str) and re.fullmatch(r"\S{1,255}", topic)):
            raise Misconfigured(f"{about}: {topic!r} cannot name a topic")
    if heartbeat and direct:
        raise Misconfigured(f"{about}: give either heartbeat= or direct=True")
    try:
        checked = None if login is None else Login.model_validate(login)
    except ValidationError as error:
        raise Misconfigured(f"{about}: login: {Invalid.from_validation(error)}") from None
    return partial(
        Input,
        name=name,
        url=SecretStr(url),
        login=checked,
        registry=SecretStr(str(registry)) if registry else None,
        topics=tuple(dict.fromkeys(topics)),
        heartbeat=heartbeat,
        direct=direct,
    )


def _digest_of(function: Callable[..., Any]) -> str:
    """Empty for one that has no source to read."""
    try:
        return sha256(inspect.getsource(function).encode()).hexdigest()
    except (OSError, TypeError):
        return ""
