"""Dead letters: events that a view could not read, and rows that it could not build."""

from typing import Annotated

from fastapi import Query, Request

from orderloom.app import App
from orderloom.views.query import DEFAULT_LIMIT, MAX_LIMIT
from orderloom.views.reports import DeadLetter, DeadLetterPage, Retry
from orderloom.web.access import Connected
from orderloom.web.api import Routers
from orderloom.web.guard import check_query


def add_routes(routers: Routers, app: App) -> None:
    @routers.operator.get("/api/dead-letters", tags=["views"])
    async def list_dead_letters(
        request: Request,
        runtime: Connected,
        view: str | None = None,
        generation: int | None = None,
        limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> DeadLetterPage:
        """Newest first. Those of a previous generation are listed only if it is asked for."""
        check_query(request, "view", "generation", "limit", "cursor")
        return await runtime.views.dead_letters.page(
            view=view, generation=generation, limit=limit, cursor=cursor
        )

    @routers.operator.get("/api/dead-letters/{id}", tags=["views"])
    async def get_dead_letter(id: int, runtime: Connected) -> DeadLetter:
        return await runtime.views.dead_letters.get(id)

    @routers.operator.post("/api/dead-letters/{id}/retry", tags=["views"])
    async def retry_dead_letter(id: int, runtime: Connected) -> Retry:
        """Try it again now, with the code of the process that answers."""
        return await runtime.views.dead_letters.retry(id)

    @routers.operator.post("/api/dead-letters/{id}/discard", tags=["views"])
    async def discard_dead_letter(id: int, runtime: Connected) -> DeadLetter:
        """Give up on it. The view stays as it is."""
        return await runtime.views.dead_letters.discard(id)
