"""Contracts: each event type's JSON Schema, as a file in the user's repository."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pydantic import BaseModel

from orderloom.errors import Invalid, NotFound
from orderloom.events.sources.compatibility import Schema, differences
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import Source, type_version

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MARK = "Written by `orderloom contracts write`."


@dataclass(frozen=True)
class ContractChange:
    type: str
    field: str
    change: str
    breaking: bool

    def __str__(self) -> str:
        return f"{self.type}: {self.field or 'the type'} {self.change}"


def write_contracts(sources: Sources, folder: Path) -> list[Path]:
    files = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for event_type, schema in _schemas(sources).items():
            files.append(folder / f"{quote(event_type, safe='')}.json")
            files[-1].write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise Invalid(f"Cannot write to {folder}: {error.strerror}") from None
    return files


def check_contracts(sources: Sources, folder: Path) -> list[ContractChange]:
    current = _schemas(sources)
    files = {unquote(file.stem): file for file in sorted(folder.glob("*.json"))}
    written = {
        name: _read(file)
        for name, file in files.items()
        if name in current or _is_contract_of(name, file)
    }
    if not written:
        raise NotFound(f"{folder} has no contracts. Run `orderloom contracts write` first.")
    changes = [ContractChange(new, "", "is new", False) for new in current if new not in written]
    for event_type, schema in written.items():
        if event_type in current:
            try:
                found = differences(schema, current[event_type])
            except (TypeError, AttributeError, RecursionError):
                raise Invalid(
                    f"The contract of {event_type} is not as `orderloom contracts write` makes "
                    "them. Restore its file, or write it again."
                ) from None
            changes += [ContractChange(event_type, *difference) for difference in found]
        elif not any(source.reads(event_type) or event_type in source.ignore for source in sources):
            cause = "was removed, though the log may still hold it (if not, delete its file)"
            changes.append(ContractChange(event_type, "", cause, True))
    return changes


def _schemas(sources: Sources) -> dict[str, Schema]:
    """A type that several sources read must have the fields of them all."""
    schemas: dict[str, Schema] = {}
    for source in sources:
        models = dict.fromkeys(source.types, source.model) | {
            event_type: upcaster.model
            for event_type, upcaster in source.upcasters.items()
            if upcaster.model
        }
        for event_type, model in models.items():
            head = {"$schema": _DIALECT, "$comment": _MARK}
            schema = {**head, **_data_schema(source, model), "title": event_type}
            schemas[event_type] = _merged(schemas.get(event_type, schema), schema)
    return dict(sorted(schemas.items()))


def _data_schema(source: Source, model: type[BaseModel]) -> Schema:
    """Without the fields that the envelope fills."""
    schema = model.model_json_schema()
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    filled = source.filled if model is source.model else {}
    fields = schema.get("properties", {})
    return schema | {
        "properties": {name: field for name, field in fields.items() if name not in filled},
        "required": [name for name in schema.get("required", []) if name not in filled],
    }


def _merged(first: Schema, second: Schema) -> Schema:
    parts = {"properties": first["properties"] | second["properties"]}
    if definitions := first.get("$defs", {}) | second.get("$defs", {}):
        parts["$defs"] = definitions
    return first | parts | {"required": sorted({*first["required"], *second["required"]})}


def _is_contract_of(event_type: str, file: Path) -> bool:
    """The folder may hold other JSON too."""
    try:
        schema = _read(file)
        is_ours = schema.get("$comment") == _MARK or type_version(event_type) > 0
        return is_ours and schema.get("title") == event_type
    except (Invalid, AttributeError):
        return False


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise Invalid(f"Cannot read the contract {file}: {error}") from None
