"""A source's snapshot over HTTP."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import Query, Request
from pydantic import TypeAdapter, ValidationError

from orderloom.db.pool import Database
from orderloom.declarations import Declarations
from orderloom.errors import Invalid
from orderloom.events.envelope import Name
from orderloom.events.sources.snapshots import MEDIA_TYPE, write_snapshot
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.budget import Budget
from orderloom.web.routers import Routers
from orderloom.web.streaming import StreamedAnswer, unbroken

_KEYS = TypeAdapter(list[Name])
_LARGEST_SAMPLE = 10_000
_MOST_AT_ONCE = 8


class Lines(StreamedAnswer):
    media_type = MEDIA_TYPE


def _keys_in(keys: str | None, sample: int | None) -> list[str] | None:
    if keys and sample:
        raise Invalid.of({"keys": "give either keys or sample"})
    try:
        return _KEYS.validate_json(keys) if keys else None
    except ValidationError:
        raise Invalid.of({"keys": 'must be a JSON array of keys, such as ["17850"]'}) from None


def add_routes(routers: Routers, app: Declarations) -> None:
    downloads = Budget(_MOST_AT_ONCE, "exports")

    @routers.api.get("/api/sources/{source}/export", tags=["events"], response_class=Lines)
    @needs("export", "{source}")
    async def export_source(
        request: Request,
        source: str,
        runtime: Connected,
        keys: Annotated[str | None, Query(description="Only these: a JSON array.")] = None,
        sample: Annotated[int | None, Query(ge=1, le=_LARGEST_SAMPLE)] = None,
    ) -> Lines:
        """What `orderloom export` prints. A download that broke off lacks its closing count."""
        wanted = _keys_in(keys, sample)
        export = app.sources.export_named(source, runtime.settings, remote=False)
        # A snapshot without its personal values would erase them wherever it was loaded.
        if app.views.privacy(source).fields:
            flow = source.removesuffix(".Details")
            caller_of(request).require("personal", flow if flow in app.flows.names else source)

        async def body() -> AsyncGenerator[bytes]:
            with downloads.holding():
                # A connection of its own, so that slow downloads cannot use up the pool.
                async with Database.open(runtime.db.url, size=1) as db:
                    snapshot = write_snapshot(export, db, runtime.log, keys=wanted, sample=sample)
                    async with aclosing(snapshot):
                        async for chunk in snapshot:
                            yield unbroken(chunk)

        return await Lines.of(body(), None)
