"""`orderloom subscriptions`, and the same for one kind: `reactions`, `sinks` and `inputs`."""

from orderloom.cli.command import Commands, Invocation, Name
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscription import KINDS, Kind
from orderloom.events.subscriptions.verbs import VERBS, Verb


def _add_group(name: str, about: str, *kinds: Kind) -> Commands:
    group = Commands(name, about)
    commands.add_typer(group)

    @group.add("list")
    async def list_them(call: Invocation) -> None:
        """Show each with its state, lag and dead letters, and the node that holds it."""
        async with call.connect() as runtime:
            found = await runtime.subscriptions.statuses(*kinds)
        troubles = [f"{each.trouble}. {each.cause or ''}" for each in found if each.trouble]
        empty = f"No {name} have been deployed."
        call.report_list(found, _row, empty=empty, warnings=troubles)

    return group


def _add_verb(group: Commands, kind: Kind, verb: Verb, effect: str) -> None:
    @group.add(verb, help=f"{verb.capitalize()} one. {effect}")
    async def act(call: Invocation, name: Name) -> None:
        async with call.connect(needs_app=True) as runtime:
            await runtime.subscriptions.act(verb, kind, name)
        call.report({"name": name}, f"{name}: {effect}")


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


commands = Commands()
_add_group("subscriptions", "Watch views, reactions, sinks and inputs.", *KINDS)
for _kind, _verbs in VERBS.items():
    _group = _add_group(f"{_kind}s", f"Watch and steer the app's {_kind}s.", _kind)
    for _verb, _effect in _verbs.items():
        _add_verb(_group, _kind, _verb, _effect)
