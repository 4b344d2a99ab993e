"""`orderloom contracts`."""

from pathlib import Path
from typing import Annotated

import typer

from orderloom.cli.command import AsJson, Invocation, command
from orderloom.cli.output import confirm, print_json, say
from orderloom.events.sources.contracts import check_contracts, write_contracts

commands = typer.Typer(
    name="contracts",
    help="Keep the event types' JSON Schemas, and catch changes that would break a consumer.",
    no_args_is_help=True,
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the schemas.")]


@commands.command()
@command
async def write(call: Invocation, folder: Folder, as_json: AsJson = False) -> None:
    """Write a JSON Schema for each event type."""
    files = write_contracts(call.named_app.sources, folder)
    confirm(
        {"written": files},
        "\n".join(f"Wrote {file}" for file in files) or "The app has no sources.",
        as_json,
    )


@commands.command()
@command
async def check(call: Invocation, folder: Folder, as_json: AsJson = False) -> None:
    """Compare the app with the written schemas. Exits with 1 on a breaking change."""
    changes = check_contracts(call.named_app.sources, folder)
    breaking = [change for change in changes if change.breaking]
    if as_json:
        additive = [change for change in changes if not change.breaking]
        print_json({"breaking": breaking, "additive": additive})
    else:
        for change in changes:
            say(f"{'Breaking' if change.breaking else 'Additive'}: {change}")
        if breaking:
            say("Undo these, or publish them under a new version of the type, with @app.upcast.")
        else:
            advice = " Record the rest with `contracts write`." if changes else ""
            say(f"No breaking changes.{advice}")
    if breaking:
        raise typer.Exit(1)
