"""A form for a signal's body, with a field for each of its model's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orderloom.codec import storable
from orderloom.errors import Invalid
from orderloom.orders.definition.flows import Flows
from orderloom.orders.reports import Order


@dataclass(frozen=True)
class SignalField:
    name: str
    required: bool
    is_text: bool
    """Anything else, such as a number or a list, is typed as JSON."""
    choices: list[Any]
    hint: str


def fields_of(flows: Flows, order: Order, signal: str) -> list[SignalField] | None:
    """None if the signal has no model with fields here, so that its body is typed as JSON."""
    flow = flows.versions(order.flow).get(order.flow_version)
    if flow is None or signal not in flow.signals:
        return None
    schema = flow.signals[signal].body_type.json_schema()
    if "properties" not in schema:
        return None
    return [
        _field(name, each, name in schema.get("required", ()), schema.get("$defs", {}))
        for name, each in schema["properties"].items()
    ]


def body_from(form: Mapping[str, str], fields: list[SignalField] | None) -> Any:
    if fields is None or "body" in form:
        return storable.parse(form.get("body", "").strip().encode() or b"null")
    body = {}
    for field in fields:
        # Browsers send every line end as CRLF.
        text = form.get(f"body.{field.name}", "").replace("\r\n", "\n").strip()
        try:
            if text:
                body[field.name] = text if field.is_text else storable.parse(text.encode())
        except Invalid:
            raise Invalid.of({field.name: f"must be {field.hint}"}) from None
    return body


def _field(name: str, schema: Any, required: bool, shared: Mapping[str, Any]) -> SignalField:
    kinds = [
        shared[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
        for each in schema.get("anyOf", [schema])
        if each.get("type") != "null"
    ]
    types = {each.get("type") for each in kinds}
    choices = [choice for each in kinds for choice in each.get("enum", ())]
    is_text = "string" in types and types <= {"string", "number", "integer"}
    if is_text:
        hint = kinds[0].get("format", "")
    else:
        inner = ", ".join(key for each in kinds for key in each.get("properties", ()))
        hint = (
            "a number"
            if types <= {"number", "integer"}
            else f"JSON with {inner}"
            if inner
            else "JSON"
        )
    choices = ["true", "false"] if types == {"boolean"} else choices
    return SignalField(name, required, is_text, choices, hint)
