"""A key or a value that names its schema: a zero byte, the schema's id in four, and the body."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import msgspec

from orderloom.errors import Invalid

_PREFIX = 5

read_json = msgspec.json.Decoder(float_hook=Decimal).decode


class Undecodable(Invalid):
    """The text quotes nothing of the message, which may be personal."""


class NeedsRegistry(Undecodable):
    def __init__(self) -> None:
        super().__init__("It names a schema in a registry. Give the input registry=.")


@dataclass(frozen=True, eq=False)
class Schema:
    format: str
    read: Callable[[bytes], Any]
    type_of: Callable[[bytes], str | None] = lambda _: None
    """The full name of the record that a body is."""
    definition: Any = None
    """Of an Avro schema: its JSON, with the schemas that it refers to written out."""


Schemas = Mapping[int, Schema | str]
"""By id. A text says why there is none."""


def schema_id(data: bytes | None) -> int | None:
    """None if it names no schema. An id is a signed number, and never negative."""
    if data and len(data) >= _PREFIX and data[0] == 0 and data[1] < 0x80:
        return int.from_bytes(data[1:_PREFIX])
    return None


def split(data: bytes, schemas: Schemas | None) -> tuple[Schema, bytes] | None:
    """Its schema and its body. None if it names no schema."""
    if (number := schema_id(data)) is None:
        return None
    if schemas is None:
        raise NeedsRegistry
    if isinstance(schema := schemas[number], str):
        raise Undecodable(schema)
    return schema, data[_PREFIX:]


def read_with(schema: Schema, body: bytes) -> Any:
    try:
        return schema.read(body)
    except OverflowError:
        raise Undecodable("It has a time outside the years 1 to 9999.") from None
    except Exception:
        raise Undecodable(f"It is not the {schema.format} that its schema describes.") from None


def record_type_of(data: bytes, schemas: Schemas | None) -> str | None:
    if not (framed := split(data, schemas)):
        return None
    schema, body = framed
    name: str | None = read_with(replace(schema, read=schema.type_of), body)
    return name


def record_of(data: bytes | None, schemas: Schemas | None, what: str = "value") -> Any:
    if not data:
        return None
    if framed := split(data, schemas):
        return read_with(*framed)
    try:
        value = read_json(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Undecodable(f"Its {what} names no schema, and is not JSON.") from None
    is_wrapped = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    return value["payload"] if is_wrapped else value
