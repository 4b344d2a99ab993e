"""Flows as an operator sees and steers them."""

from typing import Literal

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from orderloom.db.pages import Page
from orderloom.declarations import Declarations
from orderloom.orders.client.flows import FlowReport, Pause
from orderloom.orders.client.funnel import Funnel, read_funnel
from orderloom.web.access import Actor, Connected, caller_of, needs
from orderloom.web.routers import Routers


class Choice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int | Literal["latest"]


class Resuming(BaseModel):
    model_config = ConfigDict(extra="forbid")

    step: str | None = Field(default=None, description="Without it, the whole flow.")


class Pausing(Resuming):
    reason: str | None = None


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/flows", tags=["flows"])
    @needs("read")
    async def list_flows(request: Request, runtime: Connected) -> Page[FlowReport]:
        """Each version's unfinished orders, the nodes that run it, and what is paused."""
        reports = await runtime.orders.flows.reports()
        return Page(items=[each for each in reports if caller_of(request).may("read", each.name)])

    @routers.api.get("/api/flows/{flow}", tags=["flows"])
    @needs("read", "{flow}")
    async def get_flow(flow: str, runtime: Connected) -> FlowReport:
        return await runtime.orders.flows.report(flow)

    @routers.api.get("/api/flows/{flow}/steps", tags=["flows"])
    @needs("read", "{flow}")
    async def list_steps(flow: str, runtime: Connected) -> Funnel:
        """The orders at each step now, and how orders have left it in the last day."""
        await runtime.orders.flows.report(flow)
        return await read_funnel(runtime.db, app.flows, flow)

    @routers.api.post("/api/flows/{flow}/use", tags=["flows"])
    @needs("move", "{flow}")
    async def use_flow(flow: str, body: Choice, runtime: Connected, actor: Actor) -> FlowReport:
        """Make new orders take this version. `latest` goes back to the highest."""
        return await runtime.orders.flows.use(flow, body.version, actor=actor)

    @routers.api.post("/api/flows/{flow}/pause", tags=["flows"])
    @needs("pause", "{flow}")
    async def pause_flow(
        flow: str, runtime: Connected, actor: Actor, body: Pausing | None = None
    ) -> Page[Pause]:
        """Start no attempt of it. The flow `*` is every flow, schedule and reaction."""
        body = body or Pausing()
        pauses = await runtime.orders.flows.pause(flow, body.step, actor=actor, reason=body.reason)
        return Page(items=pauses)

    @routers.api.post("/api/flows/{flow}/resume", tags=["flows"])
    @needs("pause", "{flow}")
    async def resume_flow(
        flow: str, runtime: Connected, actor: Actor, body: Resuming | None = None
    ) -> Page[Pause]:
        """End that pause, and every narrower one. The answer has those that still hold."""
        step = body.step if body else None
        return Page(items=await runtime.orders.flows.resume(flow, step, actor=actor))
