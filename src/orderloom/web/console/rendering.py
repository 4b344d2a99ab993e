"""From a template and its values to a page, with links that work under any prefix."""

import re
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from orderloom.grants import Grants
from orderloom.web.access import runtime_of, veil
from orderloom.web.console import formats
from orderloom.web.console.sections import sections_for

_DONE = "__done"
"""Names the notice to show. No field of a view can be called this."""


class Links:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.root = quote(request.scope.get("root_path", "").rstrip("/")) + "/console"

    def __call__(self, path: str = "", /, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return self.root + path + (f"?{urlencode(given)}" if given else "")

    def order(self, order_id: str, action: str = "", done: str | None = None) -> str:
        return self(f"/orders/{quote(order_id, safe='')}{action}", **{_DONE: done})

    def changed(self, /, **changes: object) -> str:
        """This page with other parameters, from the top of its list."""
        return self(self._path, **{**self._query, "cursor": None, **changes})

    @property
    def here_in_console(self) -> str:
        return self._path + (f"?{urlencode(self._query)}" if self._query else "")

    @property
    def referring_page(self) -> str:
        """The page of the console that the browser came from, or else the overview."""
        try:
            address = urlsplit(self._request.headers.get("referer", ""))
        except ValueError:
            return ""
        page = address.path.removeprefix(self.root) + (f"?{address.query}" if address.query else "")
        return page_in_console(page) if address.path.startswith(self.root) else ""

    @property
    def _query(self) -> dict[str, str]:
        return {name: value for name, value in self._request.query_params.items() if name != _DONE}

    @property
    def _path(self) -> str:
        # NUL is how `GuardRequests` hides an escaped slash from the router.
        path = quote(self._request.scope["path"]).replace("%00", "%2F")
        return path.removeprefix(self.root if path.startswith(self.root) else "/console")


def page_in_console(wanted: str) -> str:
    """`wanted` if it is safe to put after the console's root, or else the overview."""
    climbs = re.search(r"/(\.|%2e){1,2}(/|\?|$)", wanted, re.IGNORECASE)
    return wanted if re.fullmatch(r"[/?][\w%.~/?&=+*-]*", wanted, re.ASCII) and not climbs else ""


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
    caller = getattr(request.state, "caller", None)
    page = _templates().get_template(template)
    html = page.render(
        link=Links(request),
        query=request.query_params,
        visitor=caller,
        takes_orders=request.app.state.takes_orders,
        sections=sections_for(request, caller) if caller else [],
        may=caller.may if caller else Grants().allows,
        form_token=getattr(request.state, "form_token", None),
        **(veil().over(values) if caller and template != "error.html" else values),
    )
    return HTMLResponse(html, status_code)


async def sign_in_form(
    request: Request, error: str | None = None, status: int = 200, wanted: str | None = None
) -> Response:
    settings = (await runtime_of(request)).settings
    return render(
        request,
        "sign_in.html",
        status,
        error=error,
        next=wanted or request.query_params.get("next"),
        has_provider=bool(settings.oidc_issuer and settings.oidc_client_id),
    )


def redirect(request: Request, path: str, /, done: str | None = None, **query: object) -> Response:
    """`done` names one of the notices in `notices.html`, so no URL can put words on a page."""
    return RedirectResponse(Links(request)(path, **query, **{_DONE: done}), 303)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orderloom.web.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
    )
    environment.filters.update(formats.FILTERS)
    return environment
