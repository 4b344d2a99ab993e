"""A bulk action's page: its count before it starts, then its progress."""

from fastapi import Request, Response

from orderloom.cluster.nodes import list_nodes
from orderloom.orders.client.bulk import Action
from orderloom.orders.client.filters import OrderFilter
from orderloom.web.access import Actor, Connected, caller_of, needs
from orderloom.web.console.access import Form
from orderloom.web.console.order_list import filter_of
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console
from orderloom.web.things import flow_of_bulk_action

_ORDERS_SHOWN = 10


def add_pages(console: Console) -> None:
    @console.pages.get("/bulk-actions/{id}")
    @needs("read", flow_of_bulk_action)
    async def show_bulk_action(request: Request, runtime: Connected, id: int) -> Response:
        bulk = await runtime.orders.bulk.get(id)
        ids = await runtime.orders.bulk.next_orders(id, _ORDERS_SHOWN)
        return render(
            request,
            "bulk_action.html",
            bulk=bulk,
            first=(await runtime.orders.listing.summaries(OrderFilter(ids=ids))).items,
            nodes=await list_nodes(runtime.db),
        )

    @console.actions.post("/bulk-actions")
    @needs("read")
    async def propose(
        request: Request, runtime: Connected, action: Action, actor: Actor
    ) -> Response:
        wanted = filter_of(request)
        caller_of(request).require_in_bulk(action, wanted)
        bulk = await runtime.orders.bulk.propose(action, wanted, actor=actor)
        return redirect(request, f"/bulk-actions/{bulk.id}")

    @console.actions.post("/bulk-actions/{id}/start")
    @needs("read", flow_of_bulk_action)
    async def start(
        request: Request, runtime: Connected, id: int, actor: Actor, form: Form
    ) -> Response:
        bulk = await runtime.orders.bulk.get(id)
        caller_of(request).require_in_bulk(bulk.action, bulk.filter)
        await runtime.orders.bulk.start(
            id, actor=actor, reason=form.get("reason", "").strip() or None
        )
        return redirect(request, f"/bulk-actions/{id}")

    @console.actions.post("/bulk-actions/{id}/stop")
    @needs("read", flow_of_bulk_action)
    async def stop(request: Request, runtime: Connected, id: int) -> Response:
        bulk = await runtime.orders.bulk.get(id)
        caller_of(request).require_in_bulk(bulk.action, bulk.filter)
        await runtime.orders.bulk.stop(id)
        return redirect(request, f"/bulk-actions/{id}")
