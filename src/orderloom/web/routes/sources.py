"""Whether each source is whole, and backfilling one."""

from typing import Annotated

from fastapi import Query, Request, Response

from orderloom.cluster.process import apart_from_orders
from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.errors import Conflict
from orderloom.events.producers.backfills import jobs
from orderloom.events.producers.backfills.reports import Backfill, SourceStatus
from orderloom.events.sources.exports import ExportFailed
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.get("/api/sources", tags=["events"])
    @needs("monitor", "sources")
    async def list_sources(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[SourceStatus]:
        """Each with whether it is whole, the remedy if it is not, and its latest backfill."""
        return page_of(await runtime.backfills.statuses(), limit, cursor)

    @routers.api.post(
        "/api/sources/{source}/backfill",
        tags=["events"],
        responses={202: {"model": Backfill, "description": "Started, and not waited for"}},
    )
    @needs("operate", "{source}")
    async def backfill(
        source: str,
        request: Request,
        runtime: Connected,
        response: Response,
        confirm: Annotated[bool, Query(description="Even if it deletes most of it.")] = False,
        producer: Annotated[str | None, Query(description="Whose entities are listed.")] = None,
        wait: Annotated[bool, Query(description="If false, 202 at once. A relay does it.")] = True,
    ) -> Backfill:
        """Publish the source whole from its export, and delete the entities that the export lacks.

        409 says that the export failed, or that it would delete most of the source.
        """
        asked = jobs.Request(source, producer=producer, confirmed=confirm)
        if not wait:
            response.status_code = 202
            return await runtime.backfills.start(asked)
        try:
            done: Backfill = await apart_from_orders(runtime, "backfills.run", asked)
            return done
        except ExportFailed:
            if caller_of(request).may("personal", "*"):
                raise
            raise Conflict(f"The export of {source} failed. Its error needs personal:*") from None
