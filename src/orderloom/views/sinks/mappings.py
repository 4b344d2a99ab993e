"""An OpenSearch index's fields, which follow from the row's model."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from orderloom.codec.annotations import alternatives, is_model
from orderloom.views.definition.columns import Column, ColumnType, columns_of
from orderloom.views.definition.shape import Shape

WORDS = "_words"
"""The field with the words that PostgreSQL's search has too. It is indexed and not stored."""
LONGEST_KEYWORD = 8000
"""Characters. Lucene refuses a term of over 32,766 bytes."""

_Field = dict[str, Any]

_KEYWORD: _Field = {"type": "keyword", "ignore_above": LONGEST_KEYWORD}
_WORDS: _Field = {"type": "text", "analyzer": "whitespace", "norms": False, "index_options": "docs"}
_UNINDEXED: _Field = {"type": "object", "enabled": False}
_FIELDS: dict[ColumnType, _Field] = {
    "text": _KEYWORD,
    "bigint": {"type": "long", "ignore_malformed": True},
    # Stored as its digits, and indexed as a whole number of ten-thousandths: never as a float.
    "numeric": {
        "type": "scaled_float",
        "scaling_factor": 10_000,
        "ignore_malformed": True,
        "fields": {"keyword": _KEYWORD},
    },
    "float8": {"type": "double", "ignore_malformed": True},
    "boolean": {"type": "boolean"},
    "timestamptz": {"type": "date", "ignore_malformed": True},
    "date": {"type": "date", "ignore_malformed": True},
}


def mappings(shape: Shape, model: type[BaseModel] | None) -> dict[str, Any]:
    """Without the model, what lies inside JSON columns is stored and not indexed."""
    fields = {each.name: _field(each, model, ()) for each in shape.by_name.values()}
    for name in shape.search:
        if shape.by_name[name].type == "text":
            fields[name] = {"type": "text", "fields": {"keyword": _KEYWORD}}
    return {
        "dynamic": False,
        "_source": {"excludes": [WORDS]},
        "properties": fields | {WORDS: _WORDS},
    }


def field_kinds(shape: Shape) -> dict[str, str]:
    """Where two indexes agree in these, a field is filtered in the same way in both."""
    return {
        name: f"{each.type} searched" if name in shape.search else each.type
        for name, each in shape.by_name.items()
    }


def _field(column: Column, model: type[BaseModel] | None, within: tuple[Any, ...]) -> _Field:
    if plain := _FIELDS.get(column.item or column.type):
        return plain
    field = model.model_fields.get(column.name) if model else None
    inner = _model_in(field.annotation) if field else None
    if inner is None or inner in within:
        return _UNINDEXED
    fields = {each.name: _field(each, inner, (*within, inner)) for each in columns_of(inner)}
    return {"type": "object", "properties": fields}


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """The one model that it is, or is a list of."""
    members = [each for each in alternatives(annotation) if each is not NoneType]
    if len(members) != 1:
        return None
    [member] = members
    if is_model(member):
        return None if member.__pydantic_root_model__ else member
    origin, items = get_origin(member), set(get_args(member)) - {...}
    is_list = isinstance(origin, type) and not issubclass(origin, Mapping) and len(items) == 1
    return _model_in(items.pop()) if is_list else None
