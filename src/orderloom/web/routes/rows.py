"""The query routes of views, and the tokens that open them to one owner."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote
from weakref import WeakValueDictionary

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.sse import format_sse_event
from pydantic import BaseModel, ConfigDict, Field, StrictInt, TypeAdapter, ValidationError
from pydantic_core import to_json

from orderloom.declarations import Declarations
from orderloom.errors import Forbidden, Invalid
from orderloom.views.query.records import row_json
from orderloom.views.query.tokens import DEFAULT_TTL, LONGEST_TTL, ReaderToken
from orderloom.views.sinks.channel import FeedPlace, Update
from orderloom.web import view_schemas
from orderloom.web.access import Connected, RequireGrant, caller_of, needs, runtime_of
from orderloom.web.budget import SharedBudget
from orderloom.web.guard import check_query
from orderloom.web.routers import Routers
from orderloom.web.streaming import Csv, Events, unbroken

_MOST_STREAMS, _MOST_DOWNLOADS = 5000, 16
_STREAMS_OF_AN_OWNER, _DOWNLOADS_OF_AN_OWNER = 20, 2

_FLAGS = TypeAdapter(bool)

_Handler = Callable[[Request, str], Awaitable[Response]]


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    owner: str | StrictInt = Field(description="The value of the owner field in the rows.")
    field: str | None = Field(
        default=None, description="The owner field. Needed if the views have several."
    )
    ttl: Annotated[float, Field(gt=0, le=LONGEST_TTL, description="Seconds.")] = DEFAULT_TTL


def add_routes(routers: Routers, app: Declarations) -> None:
    @routers.api.post("/api/reader-tokens", tags=["views"])
    @needs("issue")
    async def create_reader_token(
        request: Request, asked: TokenRequest, runtime: Connected
    ) -> ReaderToken:
        """A bearer token for the query routes of views with this owner field, and one's rows."""
        caller, views = caller_of(request), runtime.views
        field = views.tokens.field(asked.field)
        caller.require("issue", field or "*")
        # A token must not show its maker more than the maker's own key does.
        for view in {each.name for each in app.views if field in each.owners}:
            caller.require("query", view)
            if not caller.may("personal", view) and await views.hides(view, caller.sight):
                caller.require("personal", view)
        return await views.tokens.issue(asked.owner, asked.ttl, field)

    queries = _Queries()
    routes: list[tuple[str, str, _Handler, view_schemas.Operation, type[Response]]] = [
        ("rows", "list_rows", queries.list_rows, view_schemas.page_operation, JSONResponse),
        ("rows/{key:path}", "get_row", queries.get_row, view_schemas.row_operation, JSONResponse),
        ("count", "count_rows", queries.count_rows, view_schemas.count_operation, JSONResponse),
        ("rows.csv", "export_rows", queries.export_rows, view_schemas.csv_operation, Csv),
        ("changes", "follow_rows", queries.follow_rows, view_schemas.changes_operation, Events),
    ]
    add = partial(routers.any_query.get, tags=["views"])
    # Routes of its own for each view, so that the description has its row model and filters.
    for view in app.views.names:
        versions = [each for each in app.views if each.name == view]
        for path, verb, handler, operation, kind in routes:
            add(
                f"/api/views/{view}/{path}",
                summary=f"{verb.replace('_', ' ').capitalize()} of {view}",
                description=handler.__doc__,
                operation_id=f"{verb}_of_{view}",
                openapi_extra=operation(versions, routers.schemas),
                response_class=kind,
            )(_endpoint(handler, view))
    # Other code may define more views in the same read database.
    for path, _, handler, *_ in routes:
        add(f"/api/views/{{view}}/{path}", include_in_schema=False)(_endpoint(handler, None))


def _endpoint(handler: _Handler, view: str | None) -> Callable[[Request], Awaitable[Response]]:
    @needs("query", view or "{view}")
    async def endpoint(request: Request) -> Response:
        return await handler(request, view or request.path_params["view"])

    return endpoint


class _Queries:
    def __init__(self) -> None:
        self._streams = SharedBudget(_MOST_STREAMS, _STREAMS_OF_AN_OWNER, "streams")
        self._downloads = SharedBudget(_MOST_DOWNLOADS, _DOWNLOADS_OF_AN_OWNER, "downloads")
        self._look_ups = WeakValueDictionary[str, asyncio.Lock]()

    async def list_rows(self, request: Request, view: str) -> Response:
        """Filter, search, sort and page. Null values sort last."""
        reader, sight = (await runtime_of(request)).views.reader, caller_of(request).sight
        return _answer(await reader.page(view, _parameters(request), sight))

    async def get_row(self, request: Request, view: str) -> Response:
        """The row that has this key."""
        reader, sight = (await runtime_of(request)).views.reader, caller_of(request).sight
        check_query(request, "read_token")
        key, token = request.path_params["key"], request.query_params.get("read_token")
        return _answer(await reader.row(view, key, token, sight))

    async def count_rows(self, request: Request, view: str) -> Response:
        """How many rows match, in all and for each value of a field."""
        reader, sight = (await runtime_of(request)).views.reader, caller_of(request).sight
        return _answer(await reader.count(view, _parameters(request), sight))

    async def export_rows(self, request: Request, view: str) -> Response:
        """Every match, as CSV. Text that a spreadsheet would run gets an apostrophe first."""
        reader, sight = (await runtime_of(request)).views.reader, caller_of(request).sight

        async def chunks() -> AsyncGenerator[bytes]:
            with self._downloads.holding(sight.owner):
                async for chunk in reader.csv(view, _parameters(request), sight):
                    yield chunk

        saved_as = f'attachment; filename="{quote(view)}.csv"'
        return await Csv.of(chunks(), caller_of(request).reader, Content_Disposition=saved_as)

    async def follow_rows(self, request: Request, view: str) -> Response:
        """Server-sent events: each row that changes, with null for one that is gone."""
        live, sight = (await runtime_of(request)).views.live, caller_of(request).sight
        check_query(request, "key", "freshness")
        key, with_freshness = request.query_params.get("key"), _flag(request, "freshness")
        updates = live.updates(
            view, sight=sight, after=request.headers.get("last-event-id") or None
        )

        async def chunks() -> AsyncGenerator[bytes]:
            with self._streams.holding(sight.owner):
                async with aclosing(updates):
                    async for update in updates:
                        if sight.owner is None and not await self._is_still_valid(request):
                            return
                        yield _events(update, key, with_freshness)

        return await Events.of(chunks(), caller_of(request).reader, X_Accel_Buffering="no")

    async def _is_still_valid(self, request: Request) -> bool:
        """A caller's streams take turns, so that they share one look-up."""
        async with self._look_ups.setdefault(caller_of(request).actor, asyncio.Lock()):
            try:
                await RequireGrant()(request)
            except (HTTPException, Forbidden):
                return False
        return True


def _events(update: Update, key: str | None, with_freshness: bool) -> bytes:
    place = str(update.place)
    events = [format_sse_event(event="reset", data_str="{}", id=place)] if update.reset else []
    for each in update.entries:
        if key in (None, each.key):
            change = unbroken(row_json({"key": each.key, "row": each.row})).decode()
            own = FeedPlace(update.place.generation, each.position)
            events.append(format_sse_event(data_str=change, id=str(own)))
    if with_freshness and update.fresh is not None:
        freshness = to_json(
            {"as_of": update.as_of, "fresh": update.fresh, "stale_because": update.stale_because}
        ).decode()
        events.append(format_sse_event(event="freshness", data_str=freshness))
    # An id alone is no event, but a client that reconnects sends it back.
    return b"".join([*events, format_sse_event(id=place)])


def _parameters(request: Request) -> dict[str, Any]:
    query: dict[str, Any] = {}
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if len(values) > 1 and not name.endswith("__in"):
            raise Invalid.of({name[:200]: "is given more than once"})
        query[name] = values if len(values) > 1 else values[0]
    return query


def _flag(request: Request, name: str) -> bool:
    try:
        return _FLAGS.validate_python(request.query_params.get(name, False))
    except ValidationError:
        raise Invalid.of({name: "must be true or false"}) from None


def _answer(body: BaseModel) -> Response:
    return Response(to_json(body), media_type="application/json")
