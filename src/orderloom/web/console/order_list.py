"""The list of orders, with its filters and its search."""

from typing import Annotated

from fastapi import Query, Request, Response

from orderloom.db.pages import DEFAULT_LIMIT
from orderloom.errors import Invalid
from orderloom.orders.client.census import take_census
from orderloom.orders.client.filters import Conditions, OrderFilter
from orderloom.orders.machine.state import OrderStatus
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.console.order_search import OrderFinder
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console

_COUNTED = {"flow", "status", "needs_attention"}
"""The conditions under which the census has the tabs' numbers."""


def filter_of(request: Request) -> OrderFilter:
    """A form sends its empty fields too, and a paste brings spaces along."""
    query = {name: text.strip() for name, text in request.query_params.items()}
    return OrderFilter.of(**{name: query.get(name) or None for name in Conditions.model_fields})


def add_pages(console: Console) -> None:
    @console.pages.get("/orders")
    @needs("read")
    async def show_orders(
        request: Request,
        runtime: Connected,
        q: Annotated[str, Query(max_length=200)] = "",
        cursor: str | None = None,
    ) -> Response:
        caller, flows = caller_of(request), runtime.app.flows.names
        search = OrderFinder(runtime, caller, q.strip()) if q.strip() else None
        wanted, page, refusal = OrderFilter(), None, None
        try:
            wanted = filter_of(request)
            page = await (search or runtime.orders.listing).summaries(
                caller.narrowed(wanted, "read", flows), limit=DEFAULT_LIMIT, cursor=cursor
            )
        except Invalid as error:
            refusal = error
        return render(
            request,
            "orders.html",
            422 if refusal else 200,
            refusal=refusal,
            wanted=wanted,
            search=search,
            page=page,
            census=await take_census(runtime.db),
            counted=not (search or refusal) and wanted.given.keys() <= _COUNTED,
            flows=[each for each in flows if caller.may("read", each)],
            statuses=list(OrderStatus),
        )
