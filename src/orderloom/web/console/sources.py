"""The sources: whether each is whole, and how far its backfill has come."""

from fastapi import Request, Response

from orderloom.events.producers.backfills import jobs
from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/sources")
    @needs("monitor", "sources")
    async def show_sources(request: Request, runtime: Connected) -> Response:
        return render(request, "sources.html", sources=await runtime.backfills.statuses())

    @console.actions.post("/sources/{name}/backfill")
    @needs("operate", "{name}")
    async def backfill(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.backfills.start(jobs.Request(name))
        return redirect(request, "/sources", done="backfilling")

    @console.actions.post("/sources/{name}/confirm")
    @needs("operate", "{name}")
    async def confirm(request: Request, runtime: Connected, name: str, backfill: int) -> Response:
        await runtime.backfills.confirm(name, backfill)
        return redirect(request, "/sources", done="backfilling")
