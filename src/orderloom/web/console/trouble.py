"""The orders that are stuck or being retried, by cause."""

from fastapi import Request, Response

from orderloom.orders.client.census import list_troubles
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/trouble")
    @needs("read")
    async def show_trouble(request: Request, runtime: Connected) -> Response:
        recent = await runtime.orders.bulk.page(limit=10)
        return render(
            request,
            "trouble.html",
            troubles=await list_troubles(runtime.db),
            recent=recent.items if caller_of(request).may("read", "*") else [],
        )
