"""`orderloom sources` and `orderloom backfill`."""

from pathlib import Path
from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.cli.output import progress_bar
from orderloom.events.producers.backfills.jobs import Request
from orderloom.events.producers.backfills.reports import Backfill

commands = Commands()
sources = Commands("sources", "The app's kinds of entity.")
commands.add_typer(sources)


@sources.add("list")
async def list_sources(call: Invocation) -> None:
    """Show whether each source is whole, the remedy if it is not, and its latest backfill."""
    async with call.connect() as runtime:
        found = await runtime.backfills.statuses()
    call.report_list(
        found,
        lambda each: {
            "Name": each.name,
            "Whole": "yes" if each.whole else "no",
            "Export": each.has_export,
            "Regressions": each.regressions,
            "Backfill": each.backfill and f"{each.backfill.state}: {each.backfill.published:,}",
        },
        empty="The app has no sources.",
        warnings=[line for each in found for line in each.troubles],
    )


@commands.add()
async def backfill(
    call: Invocation,
    source: Annotated[str, typer.Argument(help="The source's name.")],
    file: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="A file of `orderloom export`, to use instead."
        ),
    ] = None,
    producer: Annotated[
        str | None, typer.Option(help="The `source` of the events whose entities it lists.")
    ] = None,
    confirmed: Annotated[
        bool, typer.Option("--confirm", help="Go on even if that deletes most of the source.")
    ] = False,
) -> None:
    """Publish a source whole from its export, and delete the entities that the export lacks."""
    request = Request(source, file=file, producer=producer, confirmed=confirmed)
    async with call.connect() as runtime:
        with progress_bar() as bar:
            task = bar.add_task(f"Publishing {source}", total=None)

            def show(so_far: Backfill) -> None:
                bar.update(task, completed=so_far.published, total=so_far.expected)

            done = await runtime.backfills.run(request, show)
    call.report(done, f"Published {done.published:,} entities of {source}. Its views follow.")
