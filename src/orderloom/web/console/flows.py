"""The flows, and a page for each: its versions, its steps, and what is late or paused."""

from urllib.parse import quote

from fastapi import Request, Response

from orderloom.errors import Invalid
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.flows import EVERYTHING
from orderloom.orders.client.funnel import read_funnel
from orderloom.web.access import Actor, Connected, caller_of, needs
from orderloom.web.console.access import Form
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console

_LATE_SHOWN = 10


def add_pages(console: Console) -> None:
    @console.pages.get("/flows")
    @needs("read")
    async def show_flows(request: Request, runtime: Connected) -> Response:
        control, caller = runtime.orders.flows, caller_of(request)
        return render(
            request,
            "flows.html",
            flows=[each for each in await control.reports() if caller.may("read", each.name)],
            pauses=[each for each in await control.pauses() if each.flow == EVERYTHING],
        )

    @console.pages.get("/flows/{flow}")
    @needs("read", "{flow}")
    async def show_flow(request: Request, runtime: Connected, flow: str) -> Response:
        report, late = await runtime.orders.flows.report(flow), OrderFilter(flow=flow, late=True)
        return render(
            request,
            "flow.html",
            flow=report,
            funnel=await read_funnel(runtime.db, runtime.app.flows, flow),
            late=(await runtime.orders.listing.summaries(late, limit=_LATE_SHOWN)).items,
        )

    @console.actions.post("/flows/{flow}/use")
    @needs("move", "{flow}")
    async def use(
        request: Request, runtime: Connected, flow: str, actor: Actor, version: int | None = None
    ) -> Response:
        await runtime.orders.flows.use(flow, "latest" if version is None else version, actor=actor)
        return _back(request, flow)

    @console.actions.post("/flows/{flow}/move")
    @needs("move", "{flow}")
    async def move(
        request: Request, runtime: Connected, flow: str, version: int, actor: Actor, form: Form
    ) -> Response:
        if not (target := form.get("to_version", "")).isdecimal():
            raise Invalid.of({"to_version": "must be a version's number"})
        wanted = OrderFilter.of(flow=flow, version=version)
        bulk = await runtime.orders.bulk.propose(
            "move", wanted, actor=actor, to_version=int(target)
        )
        return redirect(request, f"/bulk-actions/{bulk.id}")

    @console.actions.post("/flows/{flow}/pause")
    @needs("pause", "{flow}")
    async def pause(
        request: Request,
        runtime: Connected,
        flow: str,
        actor: Actor,
        form: Form,
        step: str | None = None,
    ) -> Response:
        reason = form.get("reason", "").strip() or None
        await runtime.orders.flows.pause(flow, step, actor=actor, reason=reason)
        return _back(request, flow)

    @console.actions.post("/flows/{flow}/resume")
    @needs("pause", "{flow}")
    async def resume(
        request: Request, runtime: Connected, flow: str, actor: Actor, step: str | None = None
    ) -> Response:
        await runtime.orders.flows.resume(flow, step, actor=actor)
        return _back(request, flow)


def _back(request: Request, flow: str) -> Response:
    return redirect(request, "/flows" if flow == EVERYTHING else f"/flows/{quote(flow)}")
