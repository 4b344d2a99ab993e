"""Signals that were sent to a key which no order has yet."""

from fastapi import Request, Response

from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/signals")
    @needs("read")
    async def show_unclaimed(
        request: Request, runtime: Connected, cursor: str | None = None
    ) -> Response:
        page = await runtime.orders.unclaimed.page(limit=20, cursor=cursor)
        return render(request, "unclaimed.html", page=page)
