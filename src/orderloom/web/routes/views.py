"""How each view is doing."""

from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.views.reports import PersonalData, ViewStatus
from orderloom.web.access import Connected, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/views", tags=["views"])
    @needs("monitor", "subscriptions")
    async def list_views(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[ViewStatus]:
        """Each view with its lag, dead letters, drift and generations."""
        return page_of(await runtime.views.statuses(), limit, cursor)

    @routers.api.get("/api/personal-data", tags=["erasure"])
    @needs("monitor", "erasures")
    async def list_personal_data(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[PersonalData]:
        """Which view holds which personal field, from which source."""
        return page_of(await runtime.views.personal_data(), limit, cursor)
