"""The reactions: how far each has come, and what holds it up."""

from fastapi import Request, Response

from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/reactions")
    @needs("monitor", "subscriptions")
    async def show_reactions(request: Request, runtime: Connected) -> Response:
        return render(request, "reactions.html", reactions=await runtime.reactions.statuses())

    @console.actions.post("/reactions/{name}/resume")
    @needs("operate", "{name}")
    async def resume(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.reactions.resume(name)
        return redirect(request, "/reactions", done="reaction_resumed")

    @console.actions.post("/reactions/{name}/drop")
    @needs("operate", "{name}")
    async def drop(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.reactions.drop(name)
        return redirect(request, "/reactions", done="reaction_dropped")
