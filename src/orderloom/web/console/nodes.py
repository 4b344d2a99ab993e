"""The list of nodes."""

from fastapi import Request, Response

from orderloom.cluster.nodes import list_nodes
from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/nodes")
    @needs("monitor", "nodes")
    async def show_nodes(request: Request, runtime: Connected) -> Response:
        return render(request, "nodes.html", nodes=await list_nodes(runtime.db))
