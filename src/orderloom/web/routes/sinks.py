"""How each sink is doing, and what an operator does with one."""

from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.views.sinks.reports import SinkStatus
from orderloom.web.access import Connected, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/sinks", tags=["views"])
    @needs("monitor", "subscriptions")
    async def list_sinks(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[SinkStatus]:
        """Each sink with its lag, dead letters and drift."""
        return page_of(await runtime.views.sinks.statuses(), limit, cursor)

    @routers.api.post("/api/sinks/{name}/refill", tags=["views"], status_code=204)
    @needs("operate", "{name}")
    async def refill_sink(name: str, runtime: Connected) -> None:
        """Have it given every row again."""
        await runtime.views.sinks.refill(name)

    @routers.api.post("/api/sinks/{name}/drop", tags=["views"], status_code=204)
    @needs("operate", "{name}")
    async def drop_sink(name: str, runtime: Connected) -> None:
        """Forget a sink whose code is gone. Its store stays as it is, out of reach of erasures."""
        await runtime.views.sinks.drop(name)
