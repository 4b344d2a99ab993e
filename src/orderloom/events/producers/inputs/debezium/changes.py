"""One of Debezium's messages, as a change to a row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from orderloom.events.formats.framing import Schema, Undecodable, read_with, split
from orderloom.events.log.stream import Message
from orderloom.events.producers.inputs.debezium.avro import in_connects_terms
from orderloom.events.producers.inputs.debezium.values import Converter, converter_for
from orderloom.events.producers.inputs.translation import WrongFormat

Row = dict[str, Any]
Converters = Mapping[str, Converter]

_STEPS = {"r": 0, "d": 1, "t": 1, "c": 2, "u": 2}
"""By Debezium's `op`, the order of changes at one place in the write-ahead log.

A snapshot's row comes first, then a deletion or a truncation, then an insert or an update.
"""
_INCREMENTAL = 3
"""The step of an incremental snapshot's row, which comes after all of those."""
_OF_BINARY_LOGS = "mysql", "mariadb"

_CONVERTERS = (
    "value.converter has to be org.apache.kafka.connect.json.JsonConverter or, with registry=, "
    "io.confluent.connect.avro.AvroConverter."
)
_THEN = "After a change to the connector, delete its earlier messages and take a new snapshot."
_FLATTENED = (
    "It is a record without Debezium's envelope. Take ExtractNewRecordState out of the connector's "
    f"transforms, or read the topic with @app.input. {_CONVERTERS} {_THEN}"
)
_OTHER_CONVERTER = f"It is not one of Debezium's change messages. {_CONVERTERS} {_THEN}"
_OTHER_CONNECTOR = (
    "Its connector.class is not Debezium's for PostgreSQL, MySQL or MariaDB. Read it with "
    "@app.input."
)


class _Origin(msgspec.Struct):
    connector: str = "postgresql"
    ts_ms: int = 0
    snapshot: str | bool | None = None
    db: str | None = None
    schema: str | None = None
    table: str | None = None
    # PostgreSQL's place.
    lsn: int | str | None = None
    sequence: str | None = None
    # MySQL's and MariaDB's.
    file: str = ""
    pos: int = 0


class _Value(msgspec.Struct):
    """With schemas enabled it has the first two fields, and otherwise the rest."""

    schema: msgspec.Raw = msgspec.Raw(b"null")
    payload: "_Value | None" = None
    op: str | None = None
    before: Row | None = None
    after: Row | None = None
    source: _Origin | None = None
    ts_ms: int | None = None


_decode = msgspec.json.Decoder(_Value | None, float_hook=Decimal).decode


@dataclass(slots=True)
class Change:
    op: str
    before: Row | None
    after: Row | None
    converters: Converters | None
    """For the columns that need one. None if the message has no schema."""
    rank: int
    """Orders a row's changes: four times their place in the write-ahead log, plus a step."""
    time: int
    """Of the commit, in milliseconds."""
    lag: int
    """Milliseconds from the commit until the connector read it."""
    ends_snapshot: bool
    begins_snapshot: bool = False
    table: str = ""
    """With its schema, or on MySQL its database."""
    shares_rank: bool = False
    """Whether the row's next change may have the same rank, so that an equal one is no repeat."""

    @property
    def lsn(self) -> int:
        """Its place in the write-ahead log."""
        return self.rank // 4

    @property
    def is_of_full_snapshot(self) -> bool:
        return self.op == "r" and self.rank % 4 != _INCREMENTAL


def read_change(message: Message) -> Change | None:
    """None for a tombstone, and for a message about no row."""
    try:
        change, converters = _read_value(message)
        if change is None or change.op == "m":
            return None
        if not (change.op in _STEPS and (origin := change.source)):
            raise WrongFormat(_FLATTENED)
        if origin.connector not in ("postgresql", *_OF_BINARY_LOGS):
            raise WrongFormat(_OTHER_CONNECTOR)
        return Change(
            change.op,
            change.before,
            change.after,
            converters,
            _rank(change.op, origin),
            origin.ts_ms,
            (change.ts_ms or origin.ts_ms) - origin.ts_ms,
            origin.snapshot in ("last", "last_in_data_collection"),
            origin.snapshot in ("first", "first_in_data_collection"),
            f"{origin.schema or origin.db}.{origin.table}" if origin.table else "",
            origin.connector in _OF_BINARY_LOGS and change.op in ("c", "u", "d"),
        )
    except Undecodable as error:
        raise WrongFormat(f"{error} {_CONVERTERS}") from None
    except msgspec.ValidationError:
        # A table's own column may be named `source` or `op`.
        is_record = message.value.lstrip().startswith((b"{", b"\0"))
        raise WrongFormat(_FLATTENED if is_record else _OTHER_CONVERTER) from None
    except (msgspec.MsgspecError, ValueError, LookupError, TypeError, RecursionError):
        raise WrongFormat(_OTHER_CONVERTER) from None


def read_key(message: Message) -> tuple[Row, Converters | None]:
    """The columns in a Kafka message's key."""
    if framed := split(message.key or b"", message.schemas):
        raw, described = in_connects_terms(framed[0])
        return read_with(raw, framed[1]), _of_fields(described["fields"])
    key = msgspec.json.decode(message.key or b"{}", type=Row)
    if key.keys() != {"schema", "payload"}:
        return key, None
    return key["payload"], _of_fields(key["schema"]["fields"])


def sent_at(heartbeat: Message) -> int | None:
    """By the connector's own account, in milliseconds."""
    try:
        value, _ = _read_value(heartbeat)
    except (msgspec.MsgspecError, Undecodable, WrongFormat):
        return None
    return value.ts_ms if value else None


def _read_value(message: Message) -> tuple[_Value | None, Converters | None]:
    if framed := split(message.value, message.schemas):
        if framed[0].format != "Avro":
            raise WrongFormat(_OTHER_CONVERTER)
        raw, converters = _of_avro(framed[0])
        return msgspec.convert(read_with(raw, framed[1]), _Value), converters
    value = _decode(message.value or b"null")
    if value is None or message.value.replace(b" ", b"", 4) == b'{"schema":null,"payload":null}':
        return None, None
    return value.payload or value, _of_json(bytes(value.schema)) if value.payload else None


def _rank(op: str, origin: _Origin) -> int:
    lsn = origin.lsn
    if origin.connector in _OF_BINARY_LOGS:
        # One event of a binary log holds many changes, whose order only the topic tells.
        step = _STEPS["u" if op == "d" else op]
        place = (int(origin.file.rpartition(".")[2] or 0) << 34) + origin.pos
        rank = 4 * place + (_INCREMENTAL if origin.snapshot == "incremental" else step)
    elif origin.snapshot == "incremental":
        # This snapshot's rows are read while changes still flow, so each is placed after the last
        # change that the connector sent.
        places = filter(None, [lsn, *msgspec.json.decode(origin.sequence or "[]")])
        rank = 4 * max(map(int, places), default=0) + _INCREMENTAL
    else:
        rank = 4 * int(lsn) + _STEPS[op]  # type: ignore[arg-type]
    if not (0 <= rank < 2**62 and 0 <= origin.ts_ms < 2**47):
        raise ValueError
    return rank


@lru_cache(maxsize=64)
def _of_json(schema: bytes) -> Converters | None:
    return _of_envelope(envelope) if (envelope := msgspec.json.decode(schema)) else None


@lru_cache(maxsize=64)
def _of_avro(schema: Schema) -> tuple[Schema, Converters]:
    raw, envelope = in_connects_terms(schema)
    return raw, _of_envelope(envelope)


def _of_envelope(envelope: Mapping[str, Any]) -> Converters:
    parts = {each["field"]: each for each in envelope.get("fields", ())}
    from_mysql = any(each["field"] == "pos" for each in parts.get("source", {}).get("fields", ()))
    return _of_fields(parts.get("after", {}).get("fields", ()), from_mysql)


def _of_fields(fields: Iterable[dict[str, Any]], from_mysql: bool = False) -> Converters:
    found = {each["field"]: converter_for(each, from_mysql=from_mysql) for each in fields}
    return {name: convert for name, convert in found.items() if convert}
