"""How each reaction is doing, and what an operator does with one."""

from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.reactions.reports import ReactionStatus
from orderloom.web.access import Connected, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/reactions", tags=["subscriptions"])
    @needs("monitor", "subscriptions")
    async def list_reactions(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[ReactionStatus]:
        """Each with its lag, the events that wait for it, and its dead letters."""
        return page_of(await runtime.reactions.statuses(), limit, cursor)

    @routers.api.post("/api/reactions/{name}/resume", tags=["subscriptions"], status_code=204)
    @needs("operate", "{name}")
    async def resume_reaction(name: str, runtime: Connected) -> None:
        """Let one that has stopped go on, without the events that the log has lost."""
        await runtime.reactions.resume(name)

    @routers.api.post("/api/reactions/{name}/drop", tags=["subscriptions"], status_code=204)
    @needs("operate", "{name}")
    async def drop_reaction(name: str, runtime: Connected) -> None:
        """Forget one whose code is gone, with its waiting events and dead letters."""
        await runtime.reactions.drop(name)
