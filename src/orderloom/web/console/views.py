"""The views: how fresh and how right each is, and its generations."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress

from fastapi import Request, Response

from orderloom.cluster.process import apart_from_orders
from orderloom.errors import Conflict, NotFound, Unavailable
from orderloom.events.log.protocol import Log
from orderloom.events.producers.relays import list_relays
from orderloom.views.reconcile.reconciliation import DEFAULT_SAMPLE
from orderloom.views.reports import ViewStatus
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.console.lineage import lineage_of
from orderloom.web.console.plots import WINDOWS, WindowName, lag_plot
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


async def relay_lag(log: Log, views: Sequence[ViewStatus]) -> float:
    """Seconds since the slowest relay vouched for its events, if a late view makes that matter."""
    if any(not view.fresh for view in views):
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(2):
                lags = [relay.lag_seconds for relay in await list_relays(log) if not relay.retired]
                return max((math.inf if lag is None else lag for lag in lags), default=math.inf)
    return math.inf


def add_pages(console: Console) -> None:
    @console.pages.get("/views")
    @needs("monitor", "subscriptions")
    async def show_views(request: Request, runtime: Connected) -> Response:
        views = await runtime.views.statuses()
        lineage = lineage_of(views, await runtime.subscriptions.statuses("sink"))
        return render(request, "views.html", views=views, lineage=lineage)

    @console.pages.get("/views/{name}/difference")
    @needs("query", "{name}")
    async def show_difference(
        request: Request, runtime: Connected, name: str, generation: int
    ) -> Response:
        # The other generation may have personal values where the live one has none.
        caller_of(request).require("personal", name)
        view = await runtime.views.status(name)
        if generation not in (each.id for each in view.generations if each.state != "loading"):
            raise NotFound(f"{name} has no generation {generation}")
        difference = await runtime.views.rebuilds.difference(generation)
        # Read again, so that the dialog that promotes it has this comparison.
        view = await runtime.views.status(name)
        for each in view.generations:
            if each.id == generation:
                return render(
                    request, "difference.html", view=view, generation=each, difference=difference
                )
        raise NotFound(f"{name} has no generation {generation}")

    @console.pages.get("/views/{name}")
    @needs("monitor", "subscriptions")
    async def show_view(
        request: Request, runtime: Connected, name: str, window: WindowName = "5m"
    ) -> Response:
        view = await runtime.views.status(name)
        return render(
            request,
            "view.html",
            view=view,
            shape=await runtime.views.shape(name),
            relay_lag=await relay_lag(runtime.log, [view]),
            window=WINDOWS[window],
            lag=await lag_plot(runtime, [view], WINDOWS[window]),
        )

    @console.actions.post("/views/{name}/rebuild")
    @needs("operate", "{name}")
    async def rebuild(request: Request, runtime: Connected, name: str) -> Response:
        await runtime.views.rebuilds.start(name)
        return redirect(request, f"/views/{name}", done="rebuilding")

    @console.actions.post("/views/{name}/promote")
    @needs("operate", "{name}")
    async def promote(request: Request, runtime: Connected, name: str, generation: int) -> Response:
        await runtime.views.promote(name, generation)
        return redirect(request, f"/views/{name}", done="promoted")

    @console.actions.post("/views/{name}/rollback")
    @needs("operate", "{name}")
    async def rollback(
        request: Request, runtime: Connected, name: str, generation: int
    ) -> Response:
        generations = (await runtime.views.status(name)).generations
        if not any((each.id, each.state) == (generation, "previous") for each in generations):
            raise Conflict("The generations have changed since this page was shown. Look again.")
        await runtime.views.rollback(name)
        return redirect(request, f"/views/{name}", done="rolled_back")

    @console.actions.post("/views/{name}/drop")
    @needs("operate", "{name}")
    async def drop(request: Request, runtime: Connected, name: str, generation: int) -> Response:
        await runtime.views.drop(name, generation)
        return redirect(request, f"/views/{name}", done="dropped")

    @console.actions.post("/views/{name}/reconcile")
    @needs("operate", "{name}")
    async def reconcile(
        request: Request, runtime: Connected, name: str, repair: bool = False, all: bool = False
    ) -> Response:
        sample = None if all else DEFAULT_SAMPLE
        await apart_from_orders(runtime, "views.reconcile", name, sample=sample, repair=repair)
        return redirect(request, f"/views/{name}", done="checked")
