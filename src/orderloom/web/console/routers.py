"""The console's routers, whose routes name their grants as the API's do."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute

from orderloom.web.console.access import require_own_form, require_visitor
from orderloom.web.console.rendering import Links, redirect, render, sign_in_form
from orderloom.web.problems import problem_of, problem_response

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _PageRoute(APIRoute):
    """Answers a browser's error with a page, and puts the policy on every answer."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except Exception as error:
                response = await _refusal(request, error)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return answer


async def _refusal(request: Request, error: Exception) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return problem_response(error)
    problem = problem_of(error)
    if problem.status != 401:
        return render(request, "error.html", problem.status, problem=problem)
    if request.method != "GET":
        ended = "Your session has ended, so nothing was done. Sign in and try again."
        return await sign_in_form(request, ended, 401, Links(request).referring_page)
    return redirect(request, "/sign-in", next=Links(request).here_in_console)


class Console:
    def __init__(self) -> None:
        signed_in = Depends(require_visitor)
        self.public = _router()
        self.pages = _router(signed_in)
        self.actions = _router(signed_in, Depends(require_own_form))


def _router(*checks: Any) -> APIRouter:
    return APIRouter(
        prefix="/console", dependencies=checks, route_class=_PageRoute, include_in_schema=False
    )
