"""Limits that hold for every route, the app's own included."""

import re
from typing import Annotated
from urllib.parse import unquote

from fastapi import Query, Request
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orderloom.calls.guard import Guard, Overrun
from orderloom.calls.runner import BLOCKED
from orderloom.codec import storable
from orderloom.db.pages import MAX_LIMIT
from orderloom.errors import Invalid, TooLarge
from orderloom.telemetry.logs import log
from orderloom.web.budget import Budget
from orderloom.web.problems import problem_response

Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT)]

_MOST_BODY_BYTES = 32 * 1024 * 1024
_SMALL_BODY = 32 * 1024
"""Up to this size a body is always let in, so that large ones cannot crowd out ordinary orders."""


class GuardRequests:
    """Refuses what no route could store, and turns whatever is raised into a problem document."""

    def __init__(self, app: ASGIApp, guard: Guard | None = None) -> None:
        """`guard` interrupts a validator or a route that keeps the event loop from other work."""
        self._guard = guard
        self._app = app
        self._bodies = Budget(_MOST_BODY_BYTES, "large requests")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        body = bytearray()
        answering = False
        received = held = 0

        async def receive_checked() -> Message:
            nonlocal received, held
            message = await receive()
            received += len(message.get("body", b""))
            if received > _SMALL_BODY:
                self._bodies.take(received - held)
                held = received
            # A route that reads its own body has its own limit, through `read_body`.
            if not scope.get("orderloom.reads_body"):
                body.extend(message.get("body", b""))
                _check_parsed_by_fastapi(scope, body, finished=not message.get("more_body"))
            return message

        async def send_noted(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            if "\0" in scope["path"] or b"%00" in scope["query_string"]:
                raise Invalid("The URL contains a NUL character")
            _hide_escaped_slashes(scope)
            work = self._app(scope, receive_checked, send_noted)
            await (self._guard.over(work) if self._guard else work)
        except Overrun as overrun:
            route, cause = getattr(scope.get("route"), "path", None), overrun.__cause__
            log.error(f"a request {overrun}", route=route, cause=BLOCKED, exc_info=cause)
            if not answering:
                problem = HTTPException(500, f"The request {overrun}")
                await problem_response(problem)(scope, receive, send)
        except Exception as error:
            if answering:
                raise
            await problem_response(error)(scope, receive, send)
        finally:
            self._bodies.give_back(held)


def _hide_escaped_slashes(scope: Scope) -> None:
    """An id may hold a slash. The router must not split there, so NUL stands in for a moment."""
    raw_path = scope.get("raw_path") or b""
    if b"%2f" in raw_path.lower() and unquote(raw_path) == scope["path"]:
        scope["path"] = unquote(re.sub(b"%2[fF]", b"%00", raw_path))


async def restore_slashes(request: HTTPConnection) -> None:
    for name, value in request.path_params.items():
        if isinstance(value, str):
            request.path_params[name] = value.replace("\0", "/")


def _check_parsed_by_fastapi(scope: Scope, body: bytearray, *, finished: bool) -> None:
    try:
        _check_length(len(body), storable.MAX_DOCUMENT_BYTES)
        if finished and body and "json" in Request(scope).headers.get("content-type", ""):
            storable.parse(bytes(body))
    except Invalid as error:
        # FastAPI lets only this type through while it reads a body.
        raise HTTPException(413 if isinstance(error, TooLarge) else 422, str(error)) from None


async def read_body(request: Request, limit: int = storable.MAX_DOCUMENT_BYTES) -> bytes:
    """The body, refused as soon as it is known to be over `limit`."""
    request.scope["orderloom.reads_body"] = True
    _check_length(int(request.headers.get("content-length", 0)), limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_length(len(body), limit)
    return bytes(body)


def check_query(request: Request, *known: str) -> None:
    """An unknown, empty or repeated parameter would otherwise be ignored without a word."""
    if not request.scope["query_string"]:
        return
    given = request.query_params.multi_items()
    seen = set()
    for name, value in given:
        if name not in known:
            cause = f"is not a parameter of this route, which takes: {', '.join(known) or 'none'}"
        elif not value:
            cause = "is empty"
        elif name in seen:
            cause = "is given more than once"
        else:
            seen.add(name)
            continue
        raise Invalid.of({name[:200]: cause})


async def check_declared_query(request: Request) -> None:
    """`check_query` for a route whose function has each query parameter as an argument."""
    check_query(request, *(field.alias for field in request.scope["route"].dependant.query_params))


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        raise TooLarge(f"The body is over the limit of {limit // 1024:,} KiB")
