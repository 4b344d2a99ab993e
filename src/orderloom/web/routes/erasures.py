"""Erasing a person, or a guest's order."""

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from orderloom.cluster.process import apart_from_orders
from orderloom.db.pages import DEFAULT_LIMIT, Page
from orderloom.declarations import Declarations
from orderloom.erasure.reports import ErasureReport
from orderloom.events.envelope import MAX_KEY_LENGTH
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


class ErasureRequest(BaseModel):
    """Give either `person`, an id or an email address, or `order_id`, an id or a reference."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    person: str | None = Field(default=None, min_length=1, max_length=MAX_KEY_LENGTH)
    order_id: str | None = Field(default=None, min_length=1, max_length=MAX_KEY_LENGTH)
    even_if_unknown: bool = Field(
        default=False,
        strict=True,
        description="Without it, a request that matches nobody is a 404.",
    )


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.post("/api/erasures", status_code=202, tags=["erasure"])
    @needs("erase", "*")
    async def erase(body: ErasureRequest, request: Request, runtime: Connected) -> ErasureReport:
        """Record the erasure for good. A projector carries it out; it cannot be undone."""
        caller_of(request).require_to_look_up(body.person)
        report: ErasureReport = await apart_from_orders(
            runtime,
            "erasures.request",
            person=body.person,
            order_id=body.order_id,
            even_if_unknown=body.even_if_unknown,
            actor=caller_of(request).actor,
        )
        return report

    @routers.api.get("/api/erasures", tags=["erasure"])
    @needs("monitor", "erasures")
    async def list_erasures(
        runtime: Connected, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
    ) -> Page[ErasureReport]:
        """Who asked for which erasure and when, newest first."""
        return await runtime.erasures.page(limit=limit, cursor=cursor)

    @routers.api.get("/api/erasures/{id}", tags=["erasure"])
    @needs("monitor", "erasures")
    async def get_erasure(id: int, runtime: Connected) -> ErasureReport:
        """Its progress, per view and generation."""
        return await runtime.erasures.get(id)
