"""Each limit's use and queue."""

from orderloom.db.pages import Page
from orderloom.declarations import Declarations
from orderloom.orders.dispatch.usage import LimitReport, list_limits
from orderloom.web.access import Connected, needs
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/limits", tags=["limits"], operation_id="list_limits")
    @needs("monitor", "limits")
    async def show_limits(runtime: Connected) -> Page[LimitReport]:
        """How many orders have passed each limit and are at work, and how many wait for it."""
        return Page(items=await list_limits(runtime.db, app.flows.limits))
