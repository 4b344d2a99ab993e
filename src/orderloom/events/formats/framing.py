"""A key or a value that names its schema: a zero byte, the schema's id in four, and the body."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from orderloom.errors import Invalid

_PREFIX = 5

read_json = msgspec.json.Decoder(float_hook=Decimal).decode


class Undecodable(Invalid):
    """The text quotes nothing of the message, which may be personal."""


@dataclass(frozen=True, eq=False)
class Schema:
    format: str
    read: Callable[[bytes], Any]
    definition: Any = None
    """Of an Avro schema: its JSON, with the schemas that it refers to written out."""


Schemas = Mapping[int, Schema | str]
"""By id. A text says why there is none."""


def schema_id(data: bytes | None) -> int | None:
    """None if it names no schema."""
    if data and data[0] == 0 and len(data) >= _PREFIX:
        return int.from_bytes(data[1:_PREFIX])
    return None


def split(data: bytes, schemas: Schemas | None) -> tuple[Schema, bytes] | None:
    """Its schema and its body. None if it names no schema."""
    if (number := schema_id(data)) is None:
        return None
    if schemas is None:
        raise Undecodable("It names a schema in a registry. Give the input registry=.")
    if isinstance(schema := schemas[number], str):
        raise Undecodable(schema)
    return schema, data[_PREFIX:]


def read_with(schema: Schema, body: bytes) -> Any:
    try:
        return schema.read(body)
    except Exception:
        raise Undecodable(f"It is not the {schema.format} that its schema describes.") from None


def record_of(data: bytes | None, schemas: Schemas | None) -> Any:
    if not data:
        return None
    if framed := split(data, schemas):
        return read_with(*framed)
    try:
        value = read_json(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Undecodable("It names no schema, and is not JSON.") from None
    is_wrapped = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    return value["payload"] if is_wrapped else value
