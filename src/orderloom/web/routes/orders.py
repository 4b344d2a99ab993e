"""Reading and steering orders."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from orderloom.db.pages import DEFAULT_LIMIT, HIGHEST_ID, MAX_LIMIT, Page
from orderloom.declarations import Declarations
from orderloom.orders.client.commands import MAX_REASON_LENGTH
from orderloom.orders.client.filters import Conditions, OrderFilter
from orderloom.orders.definition.flows import Flows
from orderloom.orders.reports import AuditEntry, Order
from orderloom.web.access import Actor, Connected, caller_of, needs, runtime_of
from orderloom.web.flows import order_of_flow, require_flow
from orderloom.web.guard import Limit, check_query
from orderloom.web.order_schemas import order_answer
from orderloom.web.routers import Routers
from orderloom.web.things import flow_of_order

MAX_WAIT = 300

_Wait = Annotated[
    float,
    Query(
        ge=0,
        le=MAX_WAIT,
        description="Seconds to hold the answer, until the order has ended, waits for a signal "
        "or needs attention.",
    ),
]
_After = Annotated[
    int | None,
    Query(ge=0, le=HIGHEST_ID, description="Makes `wait` end at a version above this one instead."),
]


class OrderQuery(Conditions):
    limit: int = Field(default=DEFAULT_LIMIT, ge=1, le=MAX_LIMIT)
    cursor: str | None = None


class Reason(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str = Field(min_length=1, max_length=MAX_REASON_LENGTH)


class OptionalReason(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str | None = Field(default=None, min_length=1, max_length=MAX_REASON_LENGTH)


def add_routes(routers: Routers, app: Declarations) -> None:
    async def check_filters(request: Request) -> None:
        check_query(request, *OrderQuery.model_fields)

    @routers.any_query.get("/api/orders", tags=["orders"], dependencies=[Depends(check_filters)])
    @needs("get")
    async def list_orders(
        request: Request, runtime: Connected, query: Annotated[OrderQuery, Query()]
    ) -> Page[Order]:
        """Newest first. A page of very large orders ends early, with a `next_cursor`."""
        conditions = OrderFilter.of(**query.model_dump(exclude={"limit", "cursor"}))
        wanted = caller_of(request).narrowed(conditions, "get", app.flows.names)
        return await runtime.orders.page(limit=query.limit, cursor=query.cursor, **wanted.given)

    @routers.any_query.get("/api/orders/{id}", tags=["orders"])
    @needs("get", flow_of_order)
    async def get_order(
        request: Request, id: str, wait: _Wait = 0, after_version: _After = None
    ) -> Order:
        check_query(request, "wait", "after_version")
        orders = (await runtime_of(request)).orders
        return await orders.get(id, wait=wait, after_version=after_version)

    @routers.any_query.post("/api/orders/{id}/cancel", status_code=202, tags=["orders"])
    @needs("cancel", flow_of_order)
    async def cancel_order(request: Request, runtime: Connected, id: str) -> Order:
        """After a 202 the order always ends FAILED."""
        check_query(request)
        return await runtime.orders.commands.cancel(id, actor=caller_of(request).actor)

    @routers.api.post("/api/orders/{id}/retry", status_code=202, tags=["operations"])
    @needs("retry", flow_of_order)
    async def retry_order(
        runtime: Connected, actor: Actor, id: str, body: OptionalReason | None = None
    ) -> Order:
        """Try the stuck step or undo now."""
        reason = body.reason if body else None
        return await runtime.orders.commands.retry(id, actor=actor, reason=reason)

    @routers.api.post("/api/orders/{id}/resolve", status_code=202, tags=["operations"])
    @needs("resolve", flow_of_order)
    async def resolve_order(runtime: Connected, actor: Actor, id: str, body: Reason) -> Order:
        """Count the stuck step or undo as settled by hand, and go on."""
        return await runtime.orders.commands.resolve(id, actor=actor, reason=body.reason)

    @routers.api.post(
        "/api/orders/{id}/rerun",
        status_code=201,
        responses={200: {"model": Order, "description": "A repeat: the rerun as it stands"}},
        tags=["operations"],
    )
    @needs("rerun", flow_of_order)
    async def rerun_order(
        response: Response,
        runtime: Connected,
        actor: Actor,
        id: str,
        body: OptionalReason | None = None,
    ) -> Order:
        """Make a new order from a FAILED one's details, once."""
        reason = body.reason if body else None
        order, created = await runtime.orders.rerun(id, actor=actor, reason=reason)
        response.status_code = 201 if created else 200
        return order

    @routers.api.get("/api/orders/{id}/audit", tags=["operations"])
    @needs("read", flow_of_order)
    async def get_audit(
        runtime: Connected, id: str, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[AuditEntry]:
        """Oldest first."""
        return await runtime.orders.audit(id, limit=limit, cursor=cursor)

    for flow in app.flows.names:
        _add_for_flow(routers, app.flows, flow)

    @routers.any_query.get("/api/flows/{flow}/orders/{id}", include_in_schema=False)
    @needs("get", "{flow}")
    async def refuse_to_get(flow: str) -> None:
        require_flow(app.flows, flow)

    @routers.any_query.post("/api/flows/{flow}/orders/{id}/cancel", include_in_schema=False)
    @needs("cancel", "{flow}")
    async def refuse_to_cancel(flow: str) -> None:
        require_flow(app.flows, flow)


def _add_for_flow(routers: Routers, flows: Flows, flow: str) -> None:
    """Routes of its own, so that the description has the model of its details."""
    answer = order_answer(flows, flow, routers.schemas)
    path = f"/api/flows/{flow}/orders/{{id}}"
    described: dict[str, Any] = {"response_model": None, "tags": [flow]}

    @routers.any_query.get(path, name=f"get_order_of_{flow}", responses={200: answer}, **described)
    @needs("get", flow)
    async def get(
        request: Request, runtime: Connected, id: str, wait: _Wait = 0, after_version: _After = None
    ) -> Order:
        check_query(request, "wait", "after_version")
        return await order_of_flow(runtime.orders, flow, id, wait=wait, after_version=after_version)

    @routers.any_query.post(
        f"{path}/cancel",
        name=f"cancel_order_of_{flow}",
        status_code=202,
        responses={202: answer},
        **described,
    )
    @needs("cancel", flow)
    async def cancel(request: Request, runtime: Connected, id: str) -> Order:
        """After a 202 the order always ends FAILED."""
        check_query(request)
        await order_of_flow(runtime.orders, flow, id)
        return await runtime.orders.commands.cancel(id, actor=caller_of(request).actor)
