"""Each limit's use and queue."""

from fastapi import Request, Response

from orderloom.orders.dispatch.usage import list_limits
from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/limits")
    @needs("monitor", "limits")
    async def show_limits(request: Request, runtime: Connected) -> Response:
        declared = runtime.app.flows.limits
        keyed = {name for name, limit in declared.items() if limit.key}
        limits = await list_limits(runtime.db, declared)
        return render(request, "limits.html", limits=limits, keyed=keyed)
