"""The sinks: how fresh and how right each one's copy is."""

from fastapi import Request, Response

from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/sinks")
    @needs("monitor", "subscriptions")
    async def show_sinks(request: Request, runtime: Connected) -> Response:
        return render(request, "sinks.html", sinks=await runtime.views.sinks.statuses())

    @console.actions.post("/sinks/{name}/refill")
    @needs("operate", "{name}")
    async def refill(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.views.sinks.refill(name)
        return redirect(request, "/sinks", done="refilling")

    @console.actions.post("/sinks/{name}/drop")
    @needs("operate", "{name}")
    async def drop(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.views.sinks.drop(name)
        return redirect(request, "/sinks", done="sink_dropped")
