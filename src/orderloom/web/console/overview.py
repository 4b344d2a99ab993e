"""The first page."""

from fastapi import Request, Response

from orderloom.cluster.nodes import list_nodes
from orderloom.errors import Unavailable
from orderloom.orders.client.census import Census, list_troubles, take_census
from orderloom.runtime import Runtime
from orderloom.views.reports import ViewStatus
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.console.lineage import lineage_of
from orderloom.web.console.plots import WINDOWS, WindowName, ending_plots, lag_plot
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console
from orderloom.web.console.sections import sections_for
from orderloom.web.console.views import relay_lag


def add_pages(console: Console) -> None:
    @console.pages.get("")
    @console.pages.get("/")
    @needs(None)
    async def show_overview(
        request: Request, runtime: Connected, window: WindowName = "5m"
    ) -> Response:
        if not (caller := caller_of(request)).may("read", "*"):
            return redirect(request, sections_for(request, caller)[0].path)
        db, shown = runtime.db, WINDOWS[window]
        census = await take_census(db)
        try:
            views: list[ViewStatus] | None = await runtime.views.statuses()
            lag = await lag_plot(runtime, views or (), shown)
            sinks = await runtime.subscriptions.statuses("sink")
        except Unavailable:
            # The views may have a database of their own, and the orders go on without it.
            views, lag, sinks = None, None, []
        return render(
            request,
            "overview.html",
            census=census,
            pipelines=_pipelines(runtime, census),
            pauses=await runtime.orders.flows.pauses(),
            troubles=await list_troubles(db),
            latest=(await runtime.orders.listing.summaries(limit=6)).items,
            nodes=await list_nodes(db),
            schedules=await runtime.schedules.list(),
            window=shown,
            ended=await ending_plots(runtime, shown),
            views=views,
            subscriptions=await runtime.subscriptions.statuses("input", "reaction") + sinks,
            erasures=await runtime.erasures.held_up(),
            lag=lag,
            lineage=lineage_of(views or (), sinks),
            relay_lag=await relay_lag(runtime.log, views or ()),
        )


def _pipelines(runtime: Runtime, census: Census) -> dict[str, list[str]]:
    """Each flow's newest steps, then any that only orders of other versions stand at."""
    flows = runtime.app.flows
    steps = {name: [rules.name for rules in flows.newest(name).plan] for name in flows.names}
    for group in census.groups:
        if group.step and group.step not in steps.setdefault(group.flow, []):
            steps[group.flow].append(group.step)
    return steps
