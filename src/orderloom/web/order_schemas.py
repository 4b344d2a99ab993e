"""What the API's description says of a flow: its details, its orders and its signals."""

from typing import Any

from orderloom.orders.definition.flows import Flows
from orderloom.orders.reports import Order
from orderloom.web.openapi import any_of, schema_ref

_Schema = dict[str, Any]


def details_ref(flows: Flows, name: str, schemas: _Schema) -> _Schema:
    """What a new order takes."""
    return schema_ref(flows.newest(name).details_model, schemas, f"{name}.Details")


def order_answer(flows: Flows, name: str, schemas: _Schema) -> _Schema:
    """An order of the flow, whose details may be those of any of its versions."""
    details = {flows.newest(name).details_model: details_ref(flows, name, schemas)}
    for flow in flows.versions(name).values():
        if flow.details_model not in details:
            title = f"{name}.DetailsV{flow.version}"
            details[flow.details_model] = schema_ref(flow.details_model, schemas, title)
    order = schema_ref(Order, schemas, f"{name}.Order", "serialization")
    schemas[f"{name}.Order"]["properties"]["details"] = any_of(list(details.values()))
    return {"content": {"application/json": {"schema": order}}}
