"""The relays that feed the log, and so every view."""

from orderloom.db.pages import Page
from orderloom.declarations import Declarations
from orderloom.events.producers import relays
from orderloom.events.producers.relays import RelayReport
from orderloom.web.access import Connected, needs
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/relays", tags=["operations"])
    @needs("monitor", "sources")
    async def list_relays(runtime: Connected) -> Page[RelayReport]:
        """How far each has come. The one furthest behind sets every view's as_of."""
        return Page(items=await relays.list_relays(runtime.log))

    @routers.api.post("/api/relays/{name}/retire", tags=["operations"])
    @needs("operate", "*")
    async def retire_relay(name: str, runtime: Connected) -> RelayReport:
        """Stop waiting for a relay that is gone for good. If it runs again, it counts again."""
        return await relays.retire_relay(runtime.log, name)

    @routers.api.post("/api/relays/{name}/expect", tags=["operations"])
    @needs("operate", "*")
    async def expect_relay(name: str, runtime: Connected) -> RelayReport:
        """Make views wait for a service whose relay has not run yet."""
        return await relays.expect_relay(runtime.log, name)
