"""`orderloom cdc`."""

import typer

from orderloom.cli.command import AsJson, Invocation, command
from orderloom.cli.output import confirm, print_json, print_table, say
from orderloom.errors import Misconfigured, NotFound
from orderloom.events.producers.cdc.reader import CaptureReader
from orderloom.events.producers.cdc.slot import drop_slots, list_slots
from orderloom.events.producers.producer import Producer

commands = typer.Typer(
    name="cdc", help="Change data capture from this database's tables.", no_args_is_help=True
)


@commands.command()
@command
async def status(call: Invocation, as_json: AsJson = False) -> None:
    """Show the replication slot, the WAL that it retains, and what is wrong with a table."""
    faults = []
    async with call.connect() as runtime, runtime.db.connection() as connection:
        slots = await list_slots(runtime.db)
        for capture in call.app.producers.captures:
            try:
                await capture.find_table(connection)
            except Misconfigured as fault:
                faults.append(str(fault))
    if as_json:
        print_json({"items": slots, "faults": faults})
    else:
        print_table(
            ["Slot", "Retained WAL (bytes)", "Unread (bytes)", "Lost"],
            [(each.slot, each.retained_bytes, each.unread_bytes, each.lost) for each in slots],
            empty="This database has no slot.",
        )
        for each in faults:
            say(each)


@commands.command()
@command
async def snapshot(call: Invocation, as_json: AsJson = False) -> None:
    """Make a new slot, publish every row again, and delete the entities whose rows are gone."""
    if not (captures := call.app.producers.captures):
        raise NotFound("The app captures no table. Declare one with @app.cdc.")
    async with call.connect() as runtime:
        published = await CaptureReader(
            captures, runtime.db, runtime.log, runtime.backfills.herald, runtime.settings
        ).snapshot()
    confirm(
        {"published": published},
        f"Published {published:,} events. The relay goes on from here.",
        as_json,
    )


@commands.command()
@command
async def drop(call: Invocation, as_json: AsJson = False) -> None:
    """Remove the slot and the publication, so that the server keeps no more WAL for them."""
    async with call.connect() as runtime:
        dropped = await drop_slots(Producer(runtime.db), runtime.log)
    confirm(
        {"dropped": dropped},
        f"Dropped {', '.join(dropped) or 'no slot'}. `orderloom cdc snapshot` starts again.",
        as_json,
    )
