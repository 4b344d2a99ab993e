"""Reading Avro."""

import json
from collections.abc import Callable, Iterable
from decimal import MAX_PREC
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

from orderloom.events.formats.framing import Schema


def schema_of(text: str, references: Iterable[str]) -> Schema:
    """Each of `references` comes after those that it refers to."""
    named: dict[str, Any] = {}
    for each in references:
        parse_schema(json.loads(each), named)
    definition = _written_out(parse_schema(json.loads(text), named), named, set())
    return Schema("Avro", reader_of(definition), partial(_type_of, definition), definition)


def reader_of(definition: Any) -> Callable[[bytes], Any]:
    parsed = parse_schema(definition)
    _lift_precisions(parsed)

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        value = schemaless_reader(stream, parsed, None)
        # Avro has no tags, so what is left over is the only sign of another schema's message.
        if stream.tell() != len(body):
            raise ValueError
        return value

    return read


def _lift_precisions(schema: Any) -> None:
    """A producer may write a decimal longer than its schema says, which fastavro would round."""
    if isinstance(schema, dict):
        if schema.get("logicalType") == "decimal":
            schema["precision"] = MAX_PREC
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        _lift_precisions(part)


def _type_of(definition: Any, body: bytes) -> str | None:
    """A topic with several kinds of event may have a union of them as its schema."""
    if isinstance(definition, list):
        branch: Any = schemaless_reader(BytesIO(body), "long", None)
        definition = definition[branch]
    name: str | None = definition.get("name") if isinstance(definition, dict) else definition
    return name


def _written_out(schema: Any, named: dict[str, Any], seen: set[str]) -> Any:
    """With each named type defined at its first use."""
    if isinstance(schema, list):
        return [_written_out(each, named, seen) for each in schema]
    if isinstance(schema, str):
        is_first_use = schema in named and schema not in seen
        return _written_out(named[schema], named, seen) if is_first_use else schema
    whole = {name: value for name, value in schema.items() if not name.startswith("__")}
    if whole.get("type") in ("record", "enum", "fixed"):
        seen.add(whole["name"])
    for part in whole.keys() & {"type", "fields", "items", "values"}:
        whole[part] = _written_out(whole[part], named, seen)
    return whole
