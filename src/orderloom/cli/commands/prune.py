"""`orderloom prune`."""

from orderloom.cli.command import Commands, DryRun, Invocation

commands = Commands()


@commands.add()
async def prune(call: Invocation, dry_run: DryRun = False) -> None:
    """Delete, now, the orders that ended longer ago than their flow's `keep`."""
    async with call.connect():
        by_flow = await call.app.prune(dry_run=dry_run)
    total = sum(by_flow.values())
    done = "Would delete" if dry_run else "Deleted"
    lines = [
        f"{done} {count:,} of the orders of {flow}." for flow, count in by_flow.items() if count
    ]
    if not any(flow.keep is not None for flow in call.app.flows):
        lines = ["No flow has keep=, so every order is kept."]
    elif not total:
        lines = ["No order is old enough to be pruned."]
    elif not dry_run:
        lines.append("A running relay and projector take them out of the log and the views.")
    report = {"matched": total, "done": 0 if dry_run else total, "flows": by_flow}
    call.report(report, *lines)
