"""`orderloom cdc`."""

from orderloom.cli.command import Commands, Invocation
from orderloom.cli.output import table
from orderloom.errors import Misconfigured, NotFound
from orderloom.events.producers.cdc.reader import CaptureReader
from orderloom.events.producers.cdc.slot import drop_slots, list_slots
from orderloom.events.producers.producer import Producer

commands = Commands("cdc", "Change data capture from this database's tables.")


@commands.add()
async def status(call: Invocation) -> None:
    """Show the replication slot, the WAL that it retains, and what is wrong with a table."""
    faults = []
    async with call.connect() as runtime, runtime.db.connection() as connection:
        slots = await list_slots(runtime.db)
        for capture in call.app.producers.captures:
            try:
                await capture.find_table(connection)
            except Misconfigured as fault:
                faults.append(str(fault))
    listing = table(
        ["Slot", "Retained WAL (bytes)", "Unread (bytes)", "Lost"],
        [(each.slot, each.retained_bytes, each.unread_bytes, each.lost) for each in slots],
        empty="This database has no slot.",
    )
    call.report({"items": slots, "faults": faults}, listing, *faults)


@commands.add()
async def snapshot(call: Invocation) -> None:
    """Make a new slot, publish every row again, and delete the entities whose rows are gone."""
    if not (captures := call.app.producers.captures):
        raise NotFound("The app captures no table. Declare one with @app.cdc.")
    async with call.connect() as runtime:
        published = await CaptureReader(
            captures, runtime.db, runtime.log, runtime.backfills.herald, runtime.settings
        ).snapshot()
    call.report(
        {"published": published}, f"Published {published:,} events. The relay goes on from here."
    )


@commands.add()
async def drop(call: Invocation) -> None:
    """Remove the slot and the publication, so that the server keeps no more WAL for them."""
    async with call.connect() as runtime:
        dropped = await drop_slots(Producer(runtime.db), runtime.log)
    call.report(
        {"dropped": dropped},
        f"Dropped {', '.join(dropped) or 'no slot'}. `orderloom cdc snapshot` starts again.",
    )
