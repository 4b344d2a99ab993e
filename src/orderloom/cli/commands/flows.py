"""`orderloom flows`."""

from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.cli.output import table, warn
from orderloom.orders.client.flows import EVERYTHING, FlowReport, Pause

commands = Commands("flows", "See flows, choose their versions, and pause them.")

FlowName = Annotated[str, typer.Argument(metavar="FLOW")]
FlowOrAll = Annotated[str | None, typer.Argument(metavar="[FLOW]", show_default=False)]
StepName = Annotated[str | None, typer.Option(help="Only this step, and its undo.")]
All = Annotated[bool, typer.Option("--all", help="Every flow, schedule and reaction.")]


@commands.add("list")
async def list_all(call: Invocation) -> None:
    """Show each version's unfinished orders, the nodes that run it, and what is paused."""
    async with call.connect() as runtime:
        flows, pauses = await runtime.orders.flows.reports(), await runtime.orders.flows.pauses()
    listing = table(
        ["Flow", "Version", "New orders", "Unfinished", "Nodes"],
        [
            (
                flow.name,
                each.version,
                _in_use(flow) if each.version == flow.version_in_use else None,
                f"{each.unfinished:,}",
                ", ".join(each.nodes) or "none",
            )
            for flow in flows
            for each in flow.versions
        ],
        empty="The app has no flows.",
    )
    call.report({"items": flows}, listing, *map(_described, pauses))


@commands.add()
async def steps(call: Invocation, flow: FlowName) -> None:
    """Show the orders at each step now, and how orders have left it in the last day."""
    async with call.connect():
        funnel = await call.app.list_steps(flow)
    call.report_list(
        funnel.items,
        lambda each: {
            "Step": each.name,
            "Now": each.orders,
            "Late": each.late,
            "Passed": each.passed,
            "Skipped": each.skipped,
            "Failed": each.failed,
            "Median (s)": each.median_seconds,
            "95% (s)": each.p95_seconds,
        },
        empty="It has no steps.",
    )


@commands.add()
async def use(
    call: Invocation,
    flow: FlowName,
    version: Annotated[str, typer.Argument(help="A number, or `latest` for the highest.")],
) -> None:
    """Make new orders take this version. Those under way keep theirs."""
    if not (version == "latest" or version.isdecimal()):
        raise typer.BadParameter("Give a number, or `latest`.", param_hint="VERSION")
    async with call.connect(needs_app=True) as runtime:
        report = await runtime.orders.flows.use(
            flow, "latest" if version == "latest" else int(version), actor=call.actor
        )
    call.report(report, f"New orders of {flow} take version {report.version_in_use}.")
    warn_of_no_node(report, report.version_in_use)


@commands.add()
async def pause(
    call: Invocation,
    flow: FlowOrAll = None,
    step: StepName = None,
    everything: All = False,
    reason: Annotated[str | None, typer.Option(help="Why, for whoever finds it paused.")] = None,
) -> None:
    """Start no more attempts. Orders, signals and cancels are still accepted."""
    name = _flow_or_all(flow, everything)
    async with call.connect(needs_app=step is not None) as runtime:
        pauses = await runtime.orders.flows.pause(name, step, actor=call.actor, reason=reason)
    call.report({"items": pauses}, *map(_described, pauses))


@commands.add()
async def resume(
    call: Invocation, flow: FlowOrAll = None, step: StepName = None, everything: All = False
) -> None:
    """End that pause, and every narrower one."""
    name = _flow_or_all(flow, everything)
    async with call.connect() as runtime:
        pauses = await runtime.orders.flows.resume(name, step, actor=call.actor)
    lines = ["These pauses still hold:", *map(_described, pauses)] if pauses else ["Resumed."]
    call.report({"items": pauses}, *lines)


def warn_of_no_node(flow: FlowReport, version: int | None) -> None:
    if not any(each.nodes for each in flow.versions if each.version == version):
        warn(f"No running processor has version {version}. Its orders wait until one does.")


def _in_use(flow: FlowReport) -> str:
    return f"chosen by {flow.chosen_by}" if flow.chosen_by else "yes"


def _flow_or_all(flow: str | None, everything: bool) -> str:
    if everything == (flow is not None):
        raise typer.BadParameter("Give either a flow or --all.")
    return EVERYTHING if flow is None else flow


def _described(pause: Pause) -> str:
    what = "Everything" if pause.flow == EVERYTHING else f"Flow {pause.flow}"
    what = f"Step {pause.step} of {pause.flow}" if pause.step else what
    since = f"{pause.paused_at.astimezone():%Y-%m-%d %H:%M:%S}"
    why = f": {pause.reason}" if pause.reason else "."
    return f"{what} is paused since {since}, by {pause.paused_by}{why}"
