"""The dead letters: what subscriptions could not take."""

from orderloom.cluster.process import apart_from_orders
from orderloom.db.pages import DEFAULT_LIMIT, Page
from orderloom.declarations import Declarations
from orderloom.events.subscriptions.reports import DeadLetter, Retry
from orderloom.web.access import Connected, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers
from orderloom.web.things import subscription_of_letter


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/dead-letters", tags=["subscriptions"])
    @needs("monitor", "subscriptions")
    async def list_dead_letters(
        runtime: Connected,
        subscription: str | None = None,
        view: str | None = None,
        generation: int | None = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> Page[DeadLetter]:
        """Newest first. Those of a previous generation are listed only if it is asked for."""
        return await runtime.subscriptions.dead_letters.page(
            subscription=subscription, view=view, generation=generation, limit=limit, cursor=cursor
        )

    @routers.api.get("/api/dead-letters/{id}", tags=["subscriptions"])
    @needs("monitor", "subscriptions")
    async def get_dead_letter(id: int, runtime: Connected) -> DeadLetter:
        return await runtime.subscriptions.dead_letters.get(id)

    @routers.api.post("/api/dead-letters/{id}/retry", tags=["subscriptions"])
    @needs("operate", subscription_of_letter)
    async def retry_dead_letter(id: int, runtime: Connected) -> Retry:
        """Try it again now, with the code of the server that answers."""
        retry: Retry = await apart_from_orders(runtime, "subscriptions.dead_letters.retry", id)
        return retry

    @routers.api.post("/api/dead-letters/{id}/discard", tags=["subscriptions"])
    @needs("operate", subscription_of_letter)
    async def discard_dead_letter(id: int, runtime: Connected) -> DeadLetter:
        """Give up on it. Its subscription goes without it."""
        return await runtime.subscriptions.dead_letters.discard(id)
