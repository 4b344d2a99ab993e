"""`orderloom relays`."""

from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.events.producers.relays import expect_relay, list_relays, retire_relay

commands = Commands("relays", "The relays that feed the log, and so every view.")


@commands.add("list")
async def list_all(call: Invocation) -> None:
    """Show how far each relay has come. The one furthest behind sets every view's as_of."""
    async with call.connect() as runtime:
        relays = await list_relays(runtime.log)
    call.report_list(
        relays,
        lambda each: {
            "Name": each.name,
            "Id": each.id,
            "Has sent all before": each.as_of,
            "Lag (s)": each.lag_seconds,
            "Retired": each.retired,
        },
        empty="No relay has run yet. Start one with `orderloom serve`.",
    )


@commands.add()
async def retire(
    call: Invocation, relay: Annotated[str, typer.Argument(metavar="NAME_OR_ID")]
) -> None:
    """Stop waiting for a relay that is gone for good. If it runs again, it counts again."""
    async with call.connect() as runtime:
        retired = await retire_relay(runtime.log, relay)
    call.report(retired, f"Views no longer wait for {retired.name}.")


@commands.add()
async def expect(
    call: Invocation,
    name: Annotated[str, typer.Argument(help="The service's ORDERLOOM_SERVICE_NAME.")],
) -> None:
    """Make views wait for a service whose relay has not run yet."""
    async with call.connect() as runtime:
        expected = await expect_relay(runtime.log, name)
    call.report(expected, f"No view is fresh unless the relay of {name} runs.")
