"""The one place where an error becomes an answer: an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from orderloom.codec.storable import printable
from orderloom.db.errors import is_collision
from orderloom.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    OrderloomError,
    TooLarge,
    Unavailable,
)
from orderloom.telemetry.logs import log

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    Forbidden: 403,
    TooLarge: 413,
    Conflict: 409,
    Invalid: 422,
    NotFound: 404,
    Unavailable: 503,
}


class FieldProblem(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldProblem] = []


def problem_of(error: Exception) -> Problem:
    """What may be said of an error. One that nobody foresaw is logged, and says nothing."""
    if isinstance(error, RequestValidationError):
        error = Invalid.of(
            {
                _field_name(each): each["msg"].removeprefix("Value error, ")
                for each in error.errors()
            }
        )
    if isinstance(error, HTTPException):
        return _problem(error.status_code, str(error.detail))
    if isinstance(error, ClientDisconnect):
        return _problem(400, "The request broke off")
    if isinstance(error, Unavailable):
        return _problem(503, "The database or the broker is not available. Try again shortly.")
    if is_collision(error):
        return _problem(503, "The request collided with another in the database. Try again.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return _problem(status, str(error), getattr(error, "fields", {}))
    cause = str(error) if isinstance(error, OrderloomError) else None
    log.error("a request failed", exc_info=error, cause=cause)
    return _problem(500, "The request failed. The server's log has the cause.")


def problem_response(error: Exception) -> Response:
    problem = problem_of(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if problem.status == 503:
        headers["Retry-After"] = "1"
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def handle_errors(api: FastAPI) -> None:
    """FastAPI answers these two itself unless told otherwise; the rest reach `GuardRequests`."""

    async def answer(_: Request, error: Exception) -> Response:
        return problem_response(error)

    api.add_exception_handler(HTTPException, answer)
    api.add_exception_handler(RequestValidationError, answer)


def _problem(status: int, detail: str, fields: Mapping[str, str] | None = None) -> Problem:
    errors = [
        FieldProblem(field=printable(field), message=printable(message))
        for field, message in (fields or {}).items()
    ]
    return Problem(
        title=HTTPStatus(status).phrase, status=status, detail=printable(detail), errors=errors
    )


def _field_name(error: Mapping[str, Any]) -> str:
    place, *path = error["loc"]
    return ".".join(map(str, path or [place]))[:200]
