"""Sending signals, to an order's id or to a key, and listing those that no order has claimed."""

import re
from typing import Annotated, Any, Literal

from fastapi import Header, Query, Request
from pydantic import BaseModel

from orderloom.codec import storable
from orderloom.db.pages import DEFAULT_LIMIT, Page
from orderloom.declarations import Declarations
from orderloom.orders.definition.flows import Flows
from orderloom.orders.definition.signals import MAX_SIGNAL_KEY_LENGTH
from orderloom.orders.reports import Order, UnclaimedSignal
from orderloom.web.access import Connected, caller_of, needs, runtime_of
from orderloom.web.flows import order_of_flow, require_flow
from orderloom.web.guard import Limit, check_query, read_body
from orderloom.web.openapi import any_of, json_body, schema_ref
from orderloom.web.order_schemas import order_answer
from orderloom.web.routers import Routers
from orderloom.web.things import signal_of_order

_Once = Annotated[str | None, Header(alias="Idempotency-Key")]
_Key = Annotated[str, Query(min_length=1, max_length=MAX_SIGNAL_KEY_LENGTH)]


class Kept(BaseModel):
    """No order has the key yet. The signal is kept for seven days, for the one that gets it."""

    kept: Literal[True]


def add_routes(routers: Routers, app: Declarations) -> None:
    for flow in app.flows.names:
        versions = app.flows.versions(flow).values()
        awaited = {step.signal for each in versions for step in each.plan if step.signal}
        # Any other name cannot stand in the description's paths. The routes below serve it.
        for name in sorted(filter(re.compile(r"[\w.-]+", re.ASCII).fullmatch, awaited)):
            _add_for_signal(routers, app.flows, flow, name)

    @routers.any_query.post(
        "/api/orders/{id}/signals/{name}",
        status_code=202,
        tags=["orders"],
        openapi_extra={"requestBody": json_body({}, required=False)},
    )
    @needs("signal", signal_of_order)
    async def signal_order(request: Request, id: str, name: str, once: _Once = None) -> Order:
        """The body must fit the signal's model. Without a model it is any JSON, or none."""
        return await _send_to_order(request, id, name, once)

    unlisted: dict[str, Any] = {"status_code": 202, "include_in_schema": False}

    @routers.any_query.post("/api/flows/{flow}/orders/{id}/signals/{name}", **unlisted)
    @needs("signal", "{flow}.{name}")
    async def send_to_order(
        request: Request, runtime: Connected, flow: str, id: str, name: str, once: _Once = None
    ) -> Order:
        require_flow(app.flows, flow)
        await order_of_flow(runtime.orders, flow, id)
        return await _send_to_order(request, id, name, once)

    @routers.any_query.post("/api/flows/{flow}/signals/{name}", **unlisted)
    @needs("signal", "{flow}.{name}")
    async def send_to_key(
        request: Request, flow: str, name: str, key: _Key, once: _Once = None
    ) -> Order | Kept:
        require_flow(app.flows, flow)
        return await _send_to_key(request, flow, name, key, once)

    @routers.api.get("/api/signals/unclaimed", tags=["operations"])
    @needs("read")
    async def list_unclaimed_signals(
        runtime: Connected, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
    ) -> Page[UnclaimedSignal]:
        """Signals that were sent to a key which no order has yet, newest first."""
        return await runtime.orders.unclaimed.page(limit=limit, cursor=cursor)


def _add_for_signal(routers: Routers, flows: Flows, flow: str, name: str) -> None:
    """Routes of its own, so that the description has the model of its body."""
    versions = sorted(flows.versions(flow).items(), reverse=True)
    declared = [(number, each.signals[name]) for number, each in versions if name in each.signals]
    models: dict[object, dict[str, str]] = {}
    for version, signal in declared:
        if signal.model not in models:
            title = f"{flow}.signals.{name}" + (f"V{version}" if models else "")
            models[signal.model] = schema_ref(signal.model, routers.schemas, title)
    body = json_body(any_of(list(models.values()) or [{}]), required=bool(models))
    described: dict[str, Any] = {
        "status_code": 202,
        "tags": [flow],
        "openapi_extra": {"requestBody": body},
    }

    @routers.any_query.post(
        f"/api/flows/{flow}/orders/{{id}}/signals/{name}",
        name=f"send_{name}_to_order_of_{flow}",
        response_model=None,
        responses={202: order_answer(flows, flow, routers.schemas)},
        **described,
    )
    @needs("signal", f"{flow}.{name}")
    async def send_to_order(
        request: Request, runtime: Connected, id: str, once: _Once = None
    ) -> Order:
        """409 if no step of the order can still use the signal."""
        await order_of_flow(runtime.orders, flow, id)
        return await _send_to_order(request, id, name, once)

    if any(signal.key for _, signal in declared):

        @routers.any_query.post(
            f"/api/flows/{flow}/signals/{name}", name=f"send_{name}_to_key_of_{flow}", **described
        )
        @needs("signal", f"{flow}.{name}")
        async def send_to_key(request: Request, key: _Key, once: _Once = None) -> Order | Kept:
            """For the order that has this key, or that will have it within seven days."""
            return await _send_to_key(request, flow, name, key, once)


async def _send_to_order(request: Request, order_id: str, name: str, once: str | None) -> Order:
    check_query(request)
    body = await _body_of(request)
    sending = caller_of(request).sending(name, body, order_id=order_id, idempotency_key=once)
    order = await (await runtime_of(request)).orders.commands.send(sending)
    assert order, "only a signal that is sent by key can be kept"
    return order


async def _send_to_key(
    request: Request, flow: str, name: str, key: str, once: str | None
) -> Order | Kept:
    check_query(request, "key")
    body = await _body_of(request)
    sending = caller_of(request).sending(name, body, flow=flow, key=key, idempotency_key=once)
    return await (await runtime_of(request)).orders.commands.send(sending) or Kept(kept=True)


async def _body_of(request: Request) -> Any:
    return storable.parse(await read_body(request) or b"null")
