"""How each subscription is doing, and what an operator does with one."""

from orderloom.db.pages import MAX_LIMIT, Page, page_of
from orderloom.declarations import Declarations
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscription import KINDS, Kind
from orderloom.events.subscriptions.verbs import VERBS, Verb
from orderloom.web.access import Connected, needs
from orderloom.web.guard import Limit
from orderloom.web.routers import Routers


def add_routes(routers: Routers, app: Declarations) -> None:
    _add_list(routers, "subscriptions", *KINDS)
    for kind, verbs in VERBS.items():
        _add_list(routers, f"{kind}s", kind)
        for verb, effect in verbs.items():
            _add_verb(routers, kind, verb, effect)


def _add_list(routers: Routers, plural: str, *kinds: Kind) -> None:
    @routers.api.get(f"/api/{plural}", name=f"list_{plural}", tags=["subscriptions"])
    @needs("monitor", "subscriptions")
    async def list_them(
        runtime: Connected, limit: Limit = MAX_LIMIT, cursor: str | None = None
    ) -> Page[SubscriptionStatus]:
        """Each with its state, lag and dead letters, and the node that holds it."""
        return page_of(await runtime.subscriptions.statuses(*kinds), limit, cursor)


def _add_verb(routers: Routers, kind: Kind, verb: Verb, effect: str) -> None:
    @routers.api.post(
        f"/api/{kind}s/{{name}}/{verb}",
        name=f"{verb}_{kind}",
        description=effect,
        status_code=204,
        tags=["subscriptions"],
    )
    @needs("operate", "{name}")
    async def act(name: str, runtime: Connected) -> None:
        await runtime.subscriptions.act(verb, kind, name)
