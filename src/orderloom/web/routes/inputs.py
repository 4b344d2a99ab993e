"""What an operator does to an input. `GET /api/subscriptions` lists them."""

from orderloom.declarations import Declarations
from orderloom.web.access import Connected, needs
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.post("/api/inputs/{name}/resume", status_code=204, tags=["subscriptions"])
    @needs("operate", "{name}")
    async def resume_input(name: str, runtime: Connected) -> None:
        """Accept that a stopped input has lost messages, and go on with the oldest that is left."""
        await runtime.inputs.resume(name)
