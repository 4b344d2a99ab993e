"""`orderloom export`."""

import sys
from contextlib import aclosing
from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.events.sources.snapshots import write_snapshot

commands = Commands()


@commands.add(reports=False)
async def export(
    call: Invocation, source: Annotated[str, typer.Argument(help="The source's name.")]
) -> None:
    """Print a source's snapshot as JSON Lines, for `orderloom backfill --from`."""
    entities = call.app.sources.export_named(source, call.settings)
    async with (
        call.connect() as runtime,
        aclosing(write_snapshot(entities, runtime.db, runtime.log)) as chunks,
    ):
        async for chunk in chunks:
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
