"""`orderloom limits`."""

from orderloom.cli.command import Commands, Invocation
from orderloom.orders.dispatch.usage import list_limits

commands = Commands("limits", "The limits that steps wait for.")


@commands.add("list")
async def list_all(call: Invocation) -> None:
    """Show how many orders have passed each limit and are at work, and how many wait for it."""
    async with call.connect() as runtime:
        limits = await list_limits(runtime.db, runtime.app.flows.limits)
    call.report_list(
        limits,
        lambda each: {
            "Name": each.name,
            "Per second": each.per_second and f"{each.per_second:g}",
            "At once": each.at_once,
            "At work": each.in_use,
            "Waiting": each.waiting,
            "Longest wait (s)": each.longest_wait_seconds and round(each.longest_wait_seconds, 1),
            "Clears in (s)": each.clears_in_seconds and round(each.clears_in_seconds, 1),
        },
        empty="The app has no limits. Define one with `app.limit(name, per_second=5)`.",
    )
