"""The inputs: how far each has come, and why one has stopped."""

from fastapi import Request, Response

from orderloom.web.access import Connected, needs
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/inputs")
    @needs("monitor", "subscriptions")
    async def show_inputs(request: Request, runtime: Connected) -> Response:
        return render(request, "inputs.html", inputs=await runtime.inputs.statuses())

    @console.actions.post("/inputs/{name}/resume")
    @needs("operate", "{name}")
    async def resume(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.inputs.resume(name)
        return redirect(request, "/inputs", done="input_resumed")
