"""The HTTP API, put together from the modules in `routes` and the app's own router."""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable

from fastapi import Depends, FastAPI
from starlette.types import Receive, Scope, Send

from orderloom.calls.guard import Guard
from orderloom.declarations import Declarations
from orderloom.release import RELEASE
from orderloom.runtime import Runtime
from orderloom.telemetry.requests import RedactUrls, is_routine, redact_current_span
from orderloom.web import routes
from orderloom.web.access import RequireGrant, RequireGrantToCall
from orderloom.web.answers import BoundAnswers
from orderloom.web.cors import QueryCors
from orderloom.web.guard import GuardRequests, check_declared_query, restore_slashes
from orderloom.web.openapi import describe
from orderloom.web.problems import handle_errors
from orderloom.web.routers import Routers
from orderloom.web.unread import DiscardUnreadBody

_OF_ORDERS = ("bulk_actions", "flows", "limits", "new_orders", "orders", "schedules", "signals")
"""An app without flows lists none of their routes. They answer all the same, for its old orders."""


class _Api(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # FastAPI may start a span of its own, which hides the mounting application's.
        redact_current_span()
        await super().__call__(scope, receive, send)


def create_api(
    app: Declarations,
    runtime: Callable[[], Awaitable[Runtime]],
    only: tuple[str, ...] | None = None,
    guard: Guard | None = None,
) -> FastAPI:
    """`only` names the route modules of a process that has no web role."""
    routers, unlisted, takes_orders = Routers(), Routers(), bool(app.flows.names)
    for module in pkgutil.iter_modules(routes.__path__):
        if only is None or module.name in only:
            into = routers if takes_orders or module.name not in _OF_ORDERS else unlisted
            importlib.import_module(f"{routes.__name__}.{module.name}").add_routes(into, app)
    routers.api.include_router(unlisted.api, include_in_schema=False)
    routers.bare.include_router(unlisted.bare, include_in_schema=False)
    routers.any_query.include_router(unlisted.any_query, include_in_schema=False)

    # FastAPI's own documentation pages load their scripts from another host.
    api = _Api(
        title="Orderloom",
        version=RELEASE,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"logs": False, "operation_spans": False, "exclude": is_routine},
    )
    api.state.runtime, api.state.takes_orders = runtime, takes_orders
    granted = Depends(RequireGrant())
    # A bare route checks the grant itself. The dependency only puts the key in its description.
    api.include_router(routers.bare, dependencies=[granted])
    api.include_router(routers.any_query, dependencies=[granted])
    api.include_router(routers.api, dependencies=[granted, Depends(check_declared_query)])
    # For all routes from here on. `RequireGrant` does it for those above.
    api.router.dependencies.append(Depends(restore_slashes))
    api.include_router(routers.public)
    if only is None:
        api.include_router(app.router, dependencies=[Depends(RequireGrantToCall())])
        api.include_router(app.public_router)
    handle_errors(api)
    api.add_middleware(GuardRequests, guard)
    api.add_middleware(BoundAnswers)
    api.add_middleware(QueryCors)
    api.add_middleware(DiscardUnreadBody)
    api.add_middleware(RedactUrls)
    describe(api, routers.schemas)
    return api
