"""How each view is doing, and what an operator does with one."""

from orderloom.cluster.process import apart_from_orders
from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.views.reconcile.reconciliation import DEFAULT_SAMPLE
from orderloom.views.reports import PersonalData, Reconciliation, ViewStatus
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

    @routers.api.post("/api/views/{name}/rebuild", status_code=202, tags=["views"])
    @needs("operate", "{name}")
    async def rebuild_view(name: str, runtime: Connected) -> ViewStatus:
        """Make a new generation beside the live one. Projectors then fill it."""
        await runtime.views.rebuilds.start(name)
        return await runtime.views.status(name)

    @routers.api.post("/api/views/{name}/promote", tags=["views"])
    @needs("operate", "{name}")
    async def promote_view(
        name: str, runtime: Connected, generation: int | None = None
    ) -> ViewStatus:
        """Make the new generation the live one. The old one is kept for a rollback."""
        return await runtime.views.promote(name, generation)

    @routers.api.post("/api/views/{name}/rollback", tags=["views"])
    @needs("operate", "{name}")
    async def rollback_view(name: str, runtime: Connected) -> ViewStatus:
        """Make the previous generation the live one again."""
        return await runtime.views.rollback(name)

    @routers.api.post("/api/views/{name}/drop", tags=["views"])
    @needs("operate", "{name}")
    async def drop_view(name: str, runtime: Connected, generation: int | None = None) -> list[int]:
        """Drop that generation, or else the previous one, or else the new one. Returns the ids."""
        return await runtime.views.drop(name, generation)

    @routers.api.post("/api/views/{name}/reconcile", tags=["views"])
    @needs("operate", "{name}")
    async def reconcile_view(
        name: str,
        runtime: Connected,
        sample: int = DEFAULT_SAMPLE,
        all: bool = False,
        repair: bool = False,
    ) -> Reconciliation:
        """Check a sample of the view against its sources, or all of it."""
        report: Reconciliation = await apart_from_orders(
            runtime, "views.reconcile", name, sample=None if all else sample, repair=repair
        )
        return report

    @routers.api.get("/api/personal-data", tags=["erasure"])
    @needs("monitor", "erasures")
    async def list_personal_data(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[PersonalData]:
        """Which view holds which personal field, from which source."""
        return page_of(await runtime.views.personal_data(), limit, cursor)
