"""Acting on many orders at once: all that a filter matches, or all that are old enough."""

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field

from orderloom.db.pages import DEFAULT_LIMIT, Page
from orderloom.declarations import Declarations
from orderloom.orders.client.bulk import Action, BulkAction
from orderloom.orders.client.filters import OrderFilter
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers
from orderloom.web.things import flow_of_bulk_action


class BulkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: Action
    filter: OrderFilter
    reason: str | None = Field(default=None, description="For the audit trail. `resolve` needs it.")
    to_version: int | None = Field(default=None, description="`move` needs it.")
    dry_run: bool = Field(default=False, description="Only count the orders.")


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.post(
        "/api/bulk-actions",
        status_code=202,
        responses={200: {"model": BulkAction, "description": "A dry run"}},
        tags=["operations"],
    )
    @needs("read")
    async def start_bulk_action(
        request: Request, response: Response, runtime: Connected, body: BulkRequest
    ) -> BulkAction:
        """Count the orders that match now. A dispatcher then works through them."""
        caller_of(request).require_in_bulk(body.action, body.filter)
        bulk, actor = runtime.orders.bulk, caller_of(request).actor
        if body.dry_run:
            response.status_code = 200
            return await bulk.dry_run(
                body.action, body.filter, actor=actor, to_version=body.to_version
            )
        return await bulk.begin(
            body.action, body.filter, actor=actor, reason=body.reason, to_version=body.to_version
        )

    @routers.api.get("/api/bulk-actions", tags=["operations"])
    @needs("read", "*")
    async def list_bulk_actions(
        runtime: Connected, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
    ) -> Page[BulkAction]:
        """Those of the last week, newest first."""
        return await runtime.orders.bulk.page(limit=limit, cursor=cursor)

    @routers.api.get("/api/bulk-actions/{id}", tags=["operations"])
    @needs("read", flow_of_bulk_action)
    async def get_bulk_action(runtime: Connected, id: int) -> BulkAction:
        """How far it has come."""
        return await runtime.orders.bulk.get(id)

    @routers.api.post("/api/bulk-actions/{id}/stop", tags=["operations"])
    @needs("read", flow_of_bulk_action)
    async def stop_bulk_action(request: Request, runtime: Connected, id: int) -> BulkAction:
        """Leave alone the orders that it has not reached."""
        bulk = await runtime.orders.bulk.get(id)
        caller_of(request).require_in_bulk(bulk.action, bulk.filter)
        return await runtime.orders.bulk.stop(id)

    @routers.api.post("/api/prune", tags=["operations"])
    @needs("erase", "*")
    async def prune(runtime: Connected, dry_run: bool = False) -> dict[str, int]:
        """Delete the orders that are past their flow's `keep`, now. Returns the count by flow."""
        pruner = runtime.orders.pruner
        return await (pruner.count() if dry_run else pruner.prune())
