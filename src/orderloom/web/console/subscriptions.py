"""The subscriptions: how far each has come, and what holds it up."""

from fastapi import Request, Response

from orderloom.events.subscriptions.subscription import KINDS, Kind
from orderloom.events.subscriptions.verbs import VERBS, Verb
from orderloom.web.access import Connected, needs
from orderloom.web.console.access import Form, require_as_seen
from orderloom.web.console.rendering import redirect, render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    _add_list(console, "subscriptions", *KINDS)
    for kind, verbs in VERBS.items():
        _add_list(console, f"{kind}s", kind)
        for verb in verbs:
            _add_verb(console, kind, verb)


def _add_list(console: Console, plural: str, *kinds: Kind) -> None:
    @console.pages.get(f"/{plural}")
    @needs("monitor", "subscriptions")
    async def show(request: Request, runtime: Connected) -> Response:
        found = await runtime.subscriptions.statuses(*kinds)
        return render(request, "subscriptions.html", plural=plural, found=found, verbs=VERBS)


def _add_verb(console: Console, kind: Kind, verb: Verb) -> None:
    @console.actions.post(f"/{kind}s/{{name}}/{verb}")
    @needs("operate", "{name}")
    async def act(request: Request, runtime: Connected, name: str, form: Form) -> Response:
        # To resume is to accept a loss. One that has gone on since has stopped for another.
        for each in await runtime.subscriptions.statuses(kind) if verb == "resume" else ():
            if each.name == name:
                require_as_seen(form, each.applied)
        await runtime.subscriptions.act(verb, kind, name)
        return redirect(request, f"/{kind}s", done=f"subscription_{verb}")
