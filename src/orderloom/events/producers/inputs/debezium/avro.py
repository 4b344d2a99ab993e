"""Debezium's messages in Avro, read into what they would have been in JSON with schemas."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from orderloom.events.formats.framing import Schema


@lru_cache(maxsize=64)
def in_connects_terms(schema: Schema) -> tuple[Schema, dict[str, Any]]:
    """One that leaves numbers and bytes as they are, and Kafka Connect's schema for those.

    Avro's own dates would fail on a whole message for one of Debezium's infinite ones.
    """
    from orderloom.events.formats.avro import reader_of

    raw = replace(schema, read=reader_of(_without_logical_types(schema.definition)))
    return raw, _connect_schema(schema.definition, {})


def _connect_schema(avro: Any, named: dict[str, Any]) -> Any:
    if isinstance(avro, list):
        return _connect_schema(next((each for each in avro if each != "null"), "null"), named)
    if isinstance(avro, str):
        return named.get(avro, {"type": avro})
    schema = {
        "type": avro["type"],
        "name": avro.get("connect.name") or avro.get("name", ""),
        "parameters": avro.get("connect.parameters"),
    }
    if "name" in avro:
        named[avro["name"]] = schema
    if "items" in avro:
        schema["items"] = _connect_schema(avro["items"], named)
    if "fields" in avro:
        schema["fields"] = [
            _connect_schema(each["type"], named) | {"field": each["name"]}
            for each in avro["fields"]
        ]
    return schema


def _without_logical_types(avro: Any) -> Any:
    if isinstance(avro, list):
        return list(map(_without_logical_types, avro))
    if isinstance(avro, dict):
        return {key: _without_logical_types(it) for key, it in avro.items() if key != "logicalType"}
    return avro
