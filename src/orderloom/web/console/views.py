"""The views: how fresh and how right each is, and its generations."""

from fastapi import Request, Response

from orderloom.web.access import Connected
from orderloom.web.console.plots import WINDOWS, WindowName, lag_plot
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/views")
    async def show_views(request: Request, runtime: Connected) -> Response:
        return render(request, "views.html", views=await runtime.views.statuses())

    @console.pages.get("/views/{name}")
    async def show_view(
        request: Request, runtime: Connected, name: str, window: WindowName = "5m"
    ) -> Response:
        view = await runtime.views.status(name)
        return render(
            request,
            "view.html",
            view=view,
            shape=await runtime.views.shape(name),
            window=WINDOWS[window],
            lag=await lag_plot(runtime, [view], WINDOWS[window]),
        )
