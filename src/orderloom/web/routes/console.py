"""The operator's pages, at /console."""

from orderloom.declarations import Declarations
from orderloom.errors import NotFound
from orderloom.web.access import needs
from orderloom.web.console import (
    assets,
    bulk,
    dead_letters,
    flows,
    limits,
    nodes,
    order,
    order_list,
    overview,
    personal_data,
    rows,
    schedules,
    sign_in,
    sources,
    subscriptions,
    trouble,
    unclaimed,
    views,
)
from orderloom.web.console.routers import Console
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    console = build_console(takes_orders=bool(app.flows.names))
    for router in (console.public, console.actions, console.pages):
        routers.public.include_router(router)


def build_console(*, takes_orders: bool = True) -> Console:
    console = Console()
    of_orders = (order_list, order, flows, trouble, bulk, unclaimed, limits, schedules)
    for module in (
        assets,
        sign_in,
        overview,
        nodes,
        order_list,
        order,
        flows,
        trouble,
        bulk,
        views,
        sources,
        subscriptions,
        rows,
        unclaimed,
        dead_letters,
        personal_data,
        limits,
        schedules,
    ):
        if takes_orders or module not in of_orders:
            module.add_pages(console)

    @console.pages.get("/{anything:path}")
    @needs(None)
    async def refuse_unknown_page() -> None:
        raise NotFound("The console has no such page")

    return console
