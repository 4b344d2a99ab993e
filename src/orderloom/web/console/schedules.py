"""The schedules, and pausing and resuming them."""

from fastapi import Request, Response

from orderloom.web.access import Actor, Connected, needs
from orderloom.web.console.access import Form, require_as_seen
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/schedules")
    @needs("monitor", "schedules")
    async def show_schedules(request: Request, runtime: Connected) -> Response:
        return render(request, "schedules.html", schedules=await runtime.schedules.list())

    @console.actions.post("/schedules/{name}/pause")
    @needs("pause", "{name}")
    async def pause(request: Request, runtime: Connected, name: str, actor: Actor) -> Response:
        await runtime.schedules.pause(name, actor=actor)
        return redirect(request, "/schedules")

    @console.actions.post("/schedules/{name}/resume")
    @needs("pause", "{name}")
    async def resume(request: Request, runtime: Connected, name: str, actor: Actor) -> Response:
        await runtime.schedules.resume(name, actor=actor)
        return redirect(request, "/schedules")

    @console.actions.post("/schedules/{name}/give-up")
    @needs("operate", "{name}")
    async def give_up(
        request: Request, runtime: Connected, name: str, actor: Actor, form: Form
    ) -> Response:
        schedule = await runtime.schedules.get(name)
        require_as_seen(form, f"{schedule.failed_ticks} from {schedule.first_failed_tick}")
        await runtime.schedules.give_up(name, actor=actor)
        return redirect(request, "/schedules")
