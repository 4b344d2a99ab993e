"""What the API's description says of a view: its row model and its filters."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import TypeAdapter

from orderloom.db.pages import DEFAULT_LIMIT, MAX_LIMIT
from orderloom.views.definition.columns import KEY, PYTHON_TYPES, Column
from orderloom.views.definition.view import View
from orderloom.views.query.filters import MAX_VALUES, NUMBERS
from orderloom.views.reports import Freshness
from orderloom.web.openapi import any_of

_Schema = dict[str, Any]

Operation = Callable[[Sequence[View], _Schema], _Schema]

_COMPARISONS = ("", "__ne", "__lt", "__lte", "__gt", "__gte")
_TEXT = {"type": "string", "minLength": 1}


def page_operation(versions: Sequence[View], schemas: _Schema) -> _Schema:
    limit = {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT}
    parameters = [
        _parameter("limit", limit),
        _parameter("cursor", _TEXT, "The next_cursor of the page before."),
        _SORT,
        *_filters(versions),
    ]
    body = {
        "items": {"type": "array", "items": _row(versions, schemas)},
        "next_cursor": {"type": ["string", "null"]},
    }
    return {"parameters": parameters, "responses": _responses(body, searched=True)}


def row_operation(versions: Sequence[View], schemas: _Schema) -> _Schema:
    key = {"name": "key", "in": "path", "required": True, "schema": _TEXT}
    body = {"row": _row(versions, schemas)}
    return {"parameters": [key, _READ_TOKEN], "responses": _responses(body)}


def count_operation(versions: Sequence[View], schemas: _Schema) -> _Schema:
    plain = [name for name, column in _columns(versions).items() if column.comparable]
    group = _parameter("group__by", {"type": "string", "enum": plain}, "Count each value too.")
    number = {"type": "integer"}
    body = {"count": number, "groups": {"type": "object", "additionalProperties": number}}
    parameters, sums = [group], {}
    if numbers := [name for name, column in _columns(versions).items() if column.type in NUMBERS]:
        choice, amount = {"type": "string", "enum": numbers}, {"anyOf": [{"type": "number"}, _TEXT]}
        parameters.append(_parameter("sum__of", choice, "Add up this field too, exactly."))
        sums = {"sum": amount, "sums": {"type": "object", "additionalProperties": amount}}
    return {
        "parameters": [*parameters, *_filters(versions)],
        "responses": _responses(body, searched=True, optional=sums),
    }


def csv_operation(versions: Sequence[View], schemas: _Schema) -> _Schema:
    return {"parameters": [_SORT, *_filters(versions)]}


def changes_operation(versions: Sequence[View], schemas: _Schema) -> _Schema:
    fields = {name: {"type": "string"} for name in ("event", "data", "id")}
    event = {"type": "object", "properties": fields}
    after = "Go on after that event. With 0-0, every row comes first."
    return {
        "parameters": [
            _parameter("key", _TEXT, "Follow this row alone."),
            _parameter("freshness", {"type": "boolean"}, "Send events named freshness too."),
            _parameter("Last-Event-ID", _TEXT, after) | {"in": "header"},
        ],
        "responses": {"200": {"content": {"text/event-stream": {"schema": event}}}},
    }


def _columns(versions: Sequence[View]) -> dict[str, Column]:
    return {column.name: column for view in versions for column in (KEY, *view.columns)}


def _filters(versions: Sequence[View]) -> list[_Schema]:
    parameters = [_READ_TOKEN]
    if any(view.search for view in versions):
        parameters.append(_parameter("q", _TEXT, "Words that a row must all have."))
        parameters.append(_parameter("q__prefix", _TEXT, "As q, but each may start a word."))
    for name, column in _columns(versions).items():
        parameters.append(_parameter(f"{name}__isnull", {"type": "boolean"}))
        if column.item:
            parameters.append(_parameter(f"{name}__has", _value(Column(name, column.item))))
        if column.comparable:
            value = _value(column)
            several = {"type": "array", "items": value, "minItems": 1, "maxItems": MAX_VALUES}
            parameters += [_parameter(name + suffix, value) for suffix in _COMPARISONS]
            parameters.append(_parameter(f"{name}__in", several) | {"explode": False})
    return parameters


def _parameter(name: str, schema: _Schema, description: str | None = None) -> _Schema:
    described = {"description": description} if description else {}
    return {"name": name, "in": "query", "required": False, "schema": schema, **described}


_SORT = _parameter("sort", _TEXT, "Fields, separated by commas; -field for descending.")
_READ_TOKEN = _parameter("read_token", _TEXT, "Wait up to 2 s until the rows show this write.")


def _value(column: Column) -> _Schema:
    if column.type == "text":
        return {"type": "string", "enum": list(column.choices)} if column.choices else _TEXT
    return TypeAdapter(PYTHON_TYPES[column.type]).json_schema()


def _row(versions: Sequence[View], schemas: _Schema) -> _Schema:
    """Any of the versions may be the live one."""
    references = []
    for view in versions:
        prefix = f"{view.name}.v{view.version}."
        schema = view.row_model.model_json_schema(
            mode="serialization",
            by_alias=False,
            ref_template=f"#/components/schemas/{prefix}{{model}}",
        )
        schemas.update({prefix + name: each for name, each in schema.pop("$defs", {}).items()})
        schema["properties"] = {"key": {"type": "string"}, **schema.get("properties", {})}
        schema["required"] = list(schema["properties"])
        name = prefix + view.row_model.__name__.partition("[")[0]
        if name in schemas and "key" not in schemas[name].get("properties", {}):
            name += "Row"
        schemas[name] = schema
        references.append({"$ref": f"#/components/schemas/{name}"})
    return any_of(references)


def _responses(
    fields: _Schema, *, searched: bool = False, optional: _Schema | None = None
) -> _Schema:
    properties = fields | Freshness.model_json_schema()["properties"]
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    properties |= optional or {}
    if searched:
        properties["searched_in"] = {"type": "string", "enum": ["postgresql", "opensearch"]}
    return {"200": {"content": {"application/json": {"schema": schema}}}}
