"""What subscriptions could not take, and trying it again."""

from contextlib import suppress

from fastapi import Request, Response

from orderloom.cluster.process import apart_from_orders
from orderloom.errors import NotFound
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console
from orderloom.web.things import subscription_of_letter

_RETRY = "subscriptions.dead_letters.retry"


def add_pages(console: Console) -> None:
    @console.pages.get("/dead-letters")
    @needs("monitor", "subscriptions")
    async def show_dead_letters(
        request: Request, runtime: Connected, view: str | None = None, cursor: str | None = None
    ) -> Response:
        page = await runtime.subscriptions.dead_letters.page(subscription=view, cursor=cursor)
        names = dict.fromkeys(each.name for each in await runtime.subscriptions.statuses())
        return render(request, "dead_letters.html", page=page, names=names)

    @console.actions.post("/dead-letters/retry")
    @needs("operate")
    async def retry_page(
        request: Request, runtime: Connected, view: str | None = None, cursor: str | None = None
    ) -> Response:
        caller_of(request).require("operate", view or "*")
        letters, done = runtime.subscriptions.dead_letters, "all_mended"
        page = await letters.page(subscription=view, cursor=cursor)
        if not page.items:
            raise NotFound("Those dead letters are already gone")
        for letter in reversed(page.items):
            # An earlier retry, or a projector, may have cleared it meanwhile.
            with suppress(NotFound):
                if not (await apart_from_orders(runtime, _RETRY, letter.id)).mended:
                    done = "not_all_mended"
        return redirect(request, "/dead-letters", done=done, view=view)

    @console.actions.post("/dead-letters/{id}/retry")
    @needs("operate", subscription_of_letter)
    async def retry(
        request: Request, runtime: Connected, id: int, view: str | None = None
    ) -> Response:
        outcome = await apart_from_orders(runtime, _RETRY, id)
        done = "mended" if outcome.mended else "not_mended"
        return redirect(request, "/dead-letters", done=done, view=view)

    @console.actions.post("/dead-letters/{id}/discard")
    @needs("operate", subscription_of_letter)
    async def discard(
        request: Request, runtime: Connected, id: int, view: str | None = None
    ) -> Response:
        await runtime.subscriptions.dead_letters.discard(id)
        return redirect(request, "/dead-letters", done="discarded", view=view)
