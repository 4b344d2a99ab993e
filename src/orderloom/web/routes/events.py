"""`POST /api/events`: CloudEvents from services that have no outbox."""

import asyncio

from fastapi import Request
from pydantic import BaseModel

from orderloom.codec.storable import MAX_BATCH_BYTES, MAX_DOCUMENT_BYTES
from orderloom.declarations import Declarations
from orderloom.events import cloudevents
from orderloom.events.envelope import Event
from orderloom.events.producers import outbox, posted
from orderloom.events.producers.reserved import refuse_reserved
from orderloom.events.tokens import token_for
from orderloom.runtime import Runtime
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.budget import Budget
from orderloom.web.guard import check_query, read_body
from orderloom.web.routers import Routers

# The limit is on the compact data, which may come with an envelope, white space and escapes.
_MAX_EVENT_BYTES = 2 * MAX_DOCUMENT_BYTES


class Accepted(BaseModel):
    accepted: int
    read_token: str


def add_routes(routers: Routers, app: Declarations) -> None:
    routers.schemas["CloudEvent"] = cloudevents.ADAPTER.json_schema()
    one = {"$ref": "#/components/schemas/CloudEvent"}
    content = {
        cloudevents.STRUCTURED: {"schema": one},
        cloudevents.BATCH: {"schema": {"type": "array", "items": one}},
    }

    # Reading a batch takes several times its size in memory.
    batches = Budget(MAX_BATCH_BYTES * 3 // 2, "large batches")

    @routers.any_query.post(
        "/api/events",
        status_code=202,
        tags=["events"],
        openapi_extra={"requestBody": {"content": content}},
    )
    @needs("publish")
    async def publish_events(request: Request, runtime: Connected) -> Accepted:
        """Store one CloudEvent, or a whole batch.

        In the binary mode the attributes are `ce-` headers, and the body is the data as JSON.
        """
        check_query(request)
        if request.headers.get("content-type", "").lower().startswith(cloudevents.BATCH):
            length = int(request.headers.get("content-length", MAX_BATCH_BYTES))
            with batches.holding(min(length, MAX_BATCH_BYTES)):
                body = await read_body(request, MAX_BATCH_BYTES)
                return await store(
                    request, runtime, await asyncio.to_thread(posted.read_batch, body)
                )
        # Starlette would read UTF-8 as Latin-1, and so garble a key.
        headers = {
            name.decode("latin-1"): value.decode(errors="surrogateescape")
            for name, value in request.headers.raw
        }
        event = posted.read_one(headers, await read_body(request, _MAX_EVENT_BYTES))
        return await store(request, runtime, [event])

    async def store(request: Request, runtime: Runtime, events: list[Event]) -> Accepted:
        types = {event.type for event in events}
        for event_type in types:
            caller_of(request).require("publish", event_type)
        refuse_reserved(types, app.producers.captures)
        await posted.store(runtime.db, events)
        runtime.wakeups.send(outbox.WRITTEN)
        return Accepted(accepted=len(events), read_token=token_for(events))
