"""`orderloom contracts`."""

from pathlib import Path
from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.events.sources.contracts import check_contracts, write_contracts

commands = Commands(
    "contracts",
    "Keep the event types' JSON Schemas, and catch changes that would break a consumer.",
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the schemas.")]


@commands.add()
async def write(call: Invocation, folder: Folder) -> None:
    """Write a JSON Schema for each event type."""
    files = write_contracts(call.named_app.sources, folder)
    lines = [f"Wrote {file}" for file in files] or ["The app has no sources."]
    call.report({"written": files}, *lines)


@commands.add()
async def check(call: Invocation, folder: Folder) -> None:
    """Compare the app with the written schemas. Exits with 1 on a breaking change."""
    changes = check_contracts(call.named_app.sources, folder)
    breaking = [change for change in changes if change.breaking]
    additive = [change for change in changes if not change.breaking]
    lines = [f"{'Breaking' if change.breaking else 'Additive'}: {change}" for change in changes]
    if breaking:
        advice = "Undo these, or publish them under a new version of the type, with @app.upcast."
    elif additive:
        advice = "No breaking changes. Record the rest with `contracts write`."
    else:
        advice = "No breaking changes."
    call.report({"breaking": breaking, "additive": additive}, *lines, advice)
    if breaking:
        raise typer.Exit(1)
