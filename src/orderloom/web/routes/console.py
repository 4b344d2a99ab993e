"""The operator's pages, at /console."""

import importlib
import pkgutil

import orderloom.web.console as package
from orderloom.declarations import Declarations
from orderloom.errors import NotFound
from orderloom.web.access import needs
from orderloom.web.console.routers import Console
from orderloom.web.routers import Routers

_OF_ORDERS = ("bulk", "flows", "limits", "order", "order_list", "schedules", "trouble", "unclaimed")
"""The modules whose pages an app without flows does not have."""


def add_routes(routers: Routers, app: Declarations) -> None:
    console = build_console(takes_orders=bool(app.flows.names))
    for router in (console.public, console.actions, console.pages):
        routers.public.include_router(router)


def build_console(*, takes_orders: bool = True) -> Console:
    """From every module of the console that has an `add_pages`."""
    console = Console()
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        if hasattr(module, "add_pages") and (takes_orders or found.name not in _OF_ORDERS):
            module.add_pages(console)

    @console.pages.get("/{anything:path}")
    @needs(None)
    async def refuse_unknown_page() -> None:
        raise NotFound("The console has no such page")

    return console
