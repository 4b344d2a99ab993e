"""Liveness, readiness and the list of nodes."""

from orderloom.cluster import process
from orderloom.cluster.nodes import NodeReport, list_nodes
from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.web.access import Connected, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.public.get("/healthz", tags=["health"])
    async def is_alive() -> dict[str, str]:
        """The server answers, whatever the state of the database.

        It is `degraded` while it replaces one of its processes, and `down` names their roles.
        """
        if down := process.current.down:
            return {"status": "degraded", "down": " ".join(down)}
        return {"status": "ok"}

    @routers.public.get("/readyz", tags=["health"])
    async def is_ready(runtime: Connected) -> dict[str, str]:
        """Orders can be written, and the database of the views answers."""
        await runtime.readiness.require()
        return {"status": "ok"}

    @routers.api.get("/api/nodes", tags=["health"])
    @needs("monitor", "nodes")
    async def get_nodes(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[NodeReport]:
        """Every running process, and those that fell silent in the last hour."""
        return page_of(await list_nodes(runtime.db), limit, cursor)
