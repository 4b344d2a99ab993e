"""`orderloom subscriptions`, and the same for one kind: `reactions`, `sinks` and `inputs`."""

import typer

from orderloom.cli.command import AsJson, Invocation, Name, command
from orderloom.cli.output import confirm, print_list
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscription import KINDS, Kind
from orderloom.events.subscriptions.verbs import VERBS, Verb


def _add_group(name: str, about: str, *kinds: Kind) -> typer.Typer:
    group = typer.Typer(name=name, help=about, no_args_is_help=True)
    commands.add_typer(group)

    @group.command("list")
    @command
    async def list_them(call: Invocation, as_json: AsJson = False) -> None:
        """Show each with its state, lag and dead letters, and the node that holds it."""
        async with call.connect() as runtime:
            found = await runtime.subscriptions.statuses(*kinds)
        troubles = [f"{each.trouble}. {each.cause or ''}" for each in found if each.trouble]
        empty = f"No {name} have been deployed."
        print_list(found, _row, empty=empty, as_json=as_json, warnings=troubles)

    return group


def _add_verb(group: typer.Typer, kind: Kind, verb: Verb, effect: str) -> None:
    @group.command(verb, help=f"{verb.capitalize()} one. {effect}")
    @command
    async def act(call: Invocation, name: Name, as_json: AsJson = False) -> None:
        async with call.connect(needs_app=True) as runtime:
            await runtime.subscriptions.act(verb, kind, name)
        confirm({"name": name}, f"{name}: {effect}", as_json)


def _row(each: SubscriptionStatus) -> dict[str, object]:
    return {
        "Kind": each.kind,
        "Name": each.label,
        "Follows": each.source or each.view,
        "State": each.state,
        "Lag (s)": each.lag_seconds and round(each.lag_seconds, 1),
        "Applied": each.applied,
        "Waiting": each.waiting,
        "Dead letters": each.dead_letters,
        "Drift": each.drift,
        "Holder": each.holder or "none",
    }


commands = typer.Typer()
_add_group("subscriptions", "Watch views, reactions, sinks and inputs.", *KINDS)
for _kind, _verbs in VERBS.items():
    _group = _add_group(f"{_kind}s", f"Watch and steer the app's {_kind}s.", _kind)
    for _verb, _effect in _verbs.items():
        _add_verb(_group, _kind, _verb, _effect)
