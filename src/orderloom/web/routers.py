"""Where a module of routes puts them."""

from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter

from orderloom.web.access import BareRoute


@dataclass(frozen=True)
class Routers:
    """Each module in `routes` has `add_routes(routers, app)`.

    A route that is not public names its grant with `access.needs`.
    """

    public: APIRouter = field(default_factory=APIRouter)
    api: APIRouter = field(default_factory=APIRouter)
    """A query parameter that a route's function does not take is refused."""
    any_query: APIRouter = field(default_factory=APIRouter)
    """Its routes call `check_query` themselves, since the busiest read the request by hand."""
    bare: APIRouter = field(default_factory=lambda: APIRouter(route_class=BareRoute))
    """The same, for routes that need nothing else of FastAPI either."""
    schemas: dict[str, Any] = field(default_factory=dict)
    """OpenAPI components that routes refer to and FastAPI cannot see."""
