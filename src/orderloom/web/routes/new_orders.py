"""Submitting orders. These routes read the request themselves, because they are hot."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from pydantic import AwareDatetime, BaseModel, Field, ValidationError, field_validator
from pydantic_core import from_json

from orderloom.codec.storable import check_storable
from orderloom.declarations import Declarations
from orderloom.errors import Invalid
from orderloom.orders.client.details import checked_details
from orderloom.orders.client.orders import Orders
from orderloom.orders.client.submission import MAX_KEY_LENGTH, PRIORITIES, Acceptance
from orderloom.orders.definition.desk import Submission
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.orders.reports import Order
from orderloom.web.access import caller_of, needs, runtime_of, veil
from orderloom.web.flows import require_flow
from orderloom.web.guard import check_query, read_body
from orderloom.web.openapi import any_of, json_body
from orderloom.web.order_schemas import details_ref, order_answer
from orderloom.web.routers import Routers

_REPEAT = "A repeat: the order as it stands"


class _Options(BaseModel):
    start_at: AwareDatetime | None = None
    priority: int = Field(default=0, ge=PRIORITIES[0], le=PRIORITIES[-1])

    @field_validator("start_at", mode="before")
    @classmethod
    def _check_text(cls, text: str) -> str:
        if " " in text[11:]:
            raise ValueError("has a space before its zone: in a URL, write + as %2B")
        # A bare number, such as 20270101, would be read as seconds since 1970.
        if ":" not in text:
            raise ValueError("must be a time with a zone, such as 2030-01-31T09:00:00Z")
        return text


_PARAMETERS = [
    {
        "name": "start_at",
        "in": "query",
        "description": "The order stays SCHEDULED until then.",
        "schema": {"type": "string", "format": "date-time"},
    },
    {
        "name": "priority",
        "in": "query",
        "description": "Higher goes first among the orders of its flow and tenant.",
        "schema": {"type": "integer", "minimum": PRIORITIES[0], "maximum": PRIORITIES[-1]},
    },
    {
        "name": "Idempotency-Key",
        "in": "header",
        "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
    },
]


def add_routes(routers: Routers, app: Declarations) -> None:
    if not app.flows.names:
        return
    _add_for_any_flow(routers, app.flows)
    for name in app.flows.names:
        _add_for_flow(routers, app.flows, name)

    @routers.any_query.post("/api/flows/{flow}/orders", include_in_schema=False)
    @routers.any_query.put("/api/flows/{flow}/orders/{id}", include_in_schema=False)
    @needs("submit", "{flow}")
    async def refuse_unknown_flow(flow: str) -> None:
        require_flow(app.flows, flow)


def _add_for_any_flow(routers: Routers, flows: Flows) -> None:
    names = flows.names
    choice = {"type": "string", "enum": names}
    parameter = {"name": "flow", "in": "query", "required": len(names) > 1, "schema": choice}
    body = any_of([details_ref(flows, name, routers.schemas) for name in names])
    described: dict[str, Any] = {
        "status_code": 201,
        "response_model": Order,
        "responses": {200: {"model": Order, "description": _REPEAT}},
        "tags": ["orders"],
        "openapi_extra": {"requestBody": json_body(body), "parameters": [parameter, *_PARAMETERS]},
    }

    def flow_of(request: Request) -> Flow[Any]:
        check_query(request, "flow", "start_at", "priority")
        flow = flows.newest(request.query_params.get("flow"))
        caller_of(request).require("submit", flow.name)
        return flow

    @routers.bare.post("/api/orders", **described)
    @needs("submit")
    async def submit_order(request: Request) -> Response:
        """Store an order as SCHEDULED. The body is its details."""
        return await _submit(request, flow_of(request), None)

    @routers.bare.put("/api/orders/{id}", **described)
    @needs("submit")
    async def submit_order_with_id(request: Request, id: str) -> Response:
        """The same, under the caller's own id."""
        return await _submit(request, flow_of(request), id)


def _add_for_flow(routers: Routers, flows: Flows, name: str) -> None:
    answer = order_answer(flows, name, routers.schemas)
    body = json_body(details_ref(flows, name, routers.schemas))
    described: dict[str, Any] = {
        "status_code": 201,
        "responses": {201: answer, 200: answer | {"description": _REPEAT}},
        "tags": [name],
        "openapi_extra": {"requestBody": body, "parameters": _PARAMETERS},
    }
    path = f"/api/flows/{name}/orders"

    @routers.bare.post(path, name=f"submit_order_of_{name}", **described)
    @needs("submit", name)
    async def submit(request: Request) -> Response:
        """Store an order as SCHEDULED. The body is its details."""
        check_query(request, "start_at", "priority")
        return await _submit(request, flows.newest(name), None)

    @routers.bare.put(path + "/{id}", name=f"submit_order_with_id_of_{name}", **described)
    @needs("submit", name)
    async def submit_with_id(request: Request, id: str) -> Response:
        """The same, under the caller's own id."""
        check_query(request, "start_at", "priority")
        return await _submit(request, flows.newest(name), id)


async def _submit(request: Request, flow: Flow[Any], order_id: str | None) -> Response:
    options, caller = _options(request.query_params), caller_of(request)
    submission = Submission(
        await read_body(request),
        order_id,
        request.headers.get("idempotency-key"),
        caller.actor,
        **options,
    )
    orders = (await runtime_of(request)).orders
    if caller.may("personal", flow.name):
        order, created = await orders.submit(flow, submission)
    else:
        order, created = await _submit_blind(orders, await orders.flows.in_use(flow), submission)
    answer = veil().over(order).model_dump_json()
    return Response(answer, 201 if created else 200, None, "application/json")


async def _submit_blind(orders: Orders, flow: Flow[Any], submission: Submission) -> Acceptance:
    """Whether a repeat of somebody else's order fits must not depend on its personal values.

    Otherwise the answer would confirm a guess at them.
    """
    key = submission.idempotency_key
    check_storable([submission.id, key])
    ids = [submission.id] if submission.id else []
    ids += await orders.listing.ids_with_key(key, [flow.name]) if key else []
    for order_id in await orders.statuses(ids) if ids else ():
        if (await orders.audit(order_id, limit=1)).items[0].actor == submission.actor:
            continue
        existing, given = await orders.get(order_id), checked_details(flow, submission.details)[1]
        shown = veil().details(flow.name, flow.version, from_json(given))
        if (existing.flow, veil().over(existing).details) != (flow.name, shown):
            field = "id" if order_id == submission.id else "Idempotency-Key"
            raise Invalid.of({field: "was already used for an order with other details"})
        return Acceptance(existing, created=False)
    return await orders.submit(flow, submission)


def _options(query: Mapping[str, str]) -> dict[str, Any]:
    if "start_at" not in query and "priority" not in query:
        return {}
    try:
        return dict(_Options.model_validate(dict(query)))
    except ValidationError as error:
        raise Invalid.from_validation(error) from None
