"""Listing, pausing and resuming schedules."""

from orderloom.db.pages import Page
from orderloom.declarations import Declarations
from orderloom.orders.schedules.control import ScheduleReport
from orderloom.web.access import Actor, Connected, needs
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/schedules", tags=["schedules"])
    @needs("monitor", "schedules")
    async def list_schedules(runtime: Connected) -> Page[ScheduleReport]:
        return Page(items=await runtime.schedules.list())

    @routers.api.get("/api/schedules/{name}", tags=["schedules"])
    @needs("monitor", "schedules")
    async def get_schedule(name: str, runtime: Connected) -> ScheduleReport:
        return await runtime.schedules.get(name)

    @routers.api.post("/api/schedules/{name}/pause", tags=["schedules"])
    @needs("pause", "{name}")
    async def pause_schedule(name: str, runtime: Connected, actor: Actor) -> ScheduleReport:
        """Make no orders until it is resumed. A tick that is under way still finishes."""
        return await runtime.schedules.pause(name, actor=actor)

    @routers.api.post("/api/schedules/{name}/resume", tags=["schedules"])
    @needs("pause", "{name}")
    async def resume_schedule(name: str, runtime: Connected, actor: Actor) -> ScheduleReport:
        """Go on with the first tick after now. Those that fell in the pause make no orders."""
        return await runtime.schedules.resume(name, actor=actor)

    @routers.api.post("/api/schedules/{name}/give-up", tags=["schedules"])
    @needs("operate", "{name}")
    async def give_up_ticks(name: str, runtime: Connected, actor: Actor) -> ScheduleReport:
        """Stop trying its failed ticks. The orders that they have not made are never made."""
        return await runtime.schedules.give_up(name, actor=actor)
