"""`orderloom views`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import TaskID

from orderloom.cli.command import AsJson, Invocation, Name, command
from orderloom.cli.output import (
    confirm,
    print_json,
    print_list,
    print_table,
    progress_bar,
    say,
    warn,
)
from orderloom.cli.rebuild_helpers import helpers
from orderloom.events.subscriptions.leases import COMMAND
from orderloom.roles.node import running_node
from orderloom.views.reconcile.reconciliation import DEFAULT_SAMPLE, MAX_SAMPLE
from orderloom.views.reports import Rebuild, Reconciliation, ViewStatus

commands = typer.Typer(name="views", help="Watch, rebuild and check views.", no_args_is_help=True)

OneGeneration = Annotated[int | None, typer.Option(help="Its id, as `views list` shows it.")]


@commands.command("list")
@command
async def list_views(call: Invocation, as_json: AsJson = False) -> None:
    """Each view's generations, with their lag, dead letters and drift."""
    async with call.connect() as runtime:
        views = await runtime.views.statuses()
    if as_json:
        print_json({"items": views})
        return
    print_table(
        [
            "View",
            "Generation",
            "Version",
            "State",
            "Rows",
            "Read",
            "Lag",
            "Dead letters",
            "Drift",
            "Holder",
        ],
        [
            (
                view.name,
                each.id,
                each.version,
                "stopped" if each.stopped else each.state,
                f"{each.rows:,}",
                "?" if each.behind is None else f"{int(each.progress * 100)}%",
                f"{each.lag_seconds:,.1f} s",
                each.dead_letters,
                _drift(view) if each.state == "live" else "",
                each.holder or "none",
            )
            for view in views
            for each in view.generations
        ],
        empty="The app has no views.",
    )
    for view in views:
        for each in view.generations:
            if each.stopped:
                say(f"Generation {each.id} of {view.name} has stopped. {each.stopped}")


@commands.command()
@command
async def rebuild(
    call: Invocation,
    name: Name,
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    snapshot: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="Start from these files of `orderloom export`."),
    ] = None,
    processes: Annotated[
        int | None,
        typer.Option(min=1, help="At most one for each partition.", show_default="one a core"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fill a new generation beside the live one, and return when it has caught up."""
    if more and not snapshot:
        raise typer.BadParameter("files go after --snapshot")
    tasks: dict[str, TaskID] = {}
    async with call.connect(needs_app=True) as runtime:
        partitions = runtime.app.views.newest(name).partitions
        if processes and processes > partitions:
            raise typer.BadParameter(f"give the view partitions={processes} for so many processes")
        count = processes or min(partitions, os.cpu_count() or 1)
        with helpers(count - 1, call.flags) as assign, progress_bar() as bar:

            def show(what: str, done: int, total: int) -> None:
                if what not in tasks:
                    tasks[what] = bar.add_task(f"Reading {what}")
                bar.update(tasks[what], completed=done, total=total)

            files = (snapshot or []) + (more or [])
            result = await runtime.views.rebuilds.run(name, files, show, assign)
    print_json(result) if as_json else _tell_rebuild(result)


@commands.command()
@command
async def promote(
    call: Invocation, name: Name, generation: OneGeneration = None, as_json: AsJson = False
) -> None:
    """Make the new generation the live one. The old one is kept for a rollback."""
    async with call.connect() as runtime:
        before = await runtime.views.status(name)
        after = await runtime.views.promote(name, generation)
    _tell_live(after, as_json)
    [live] = [each.id for each in after.generations if each.state == "live"]
    for promoted in (each for each in before.generations if each.id == live):
        for loss in before.losses_with(promoted):
            warn(f"{loss} `orderloom views rollback {name}` goes back.")


@commands.command()
@command
async def rollback(call: Invocation, name: Name, as_json: AsJson = False) -> None:
    """Make the previous generation the live one again."""
    async with call.connect() as runtime:
        _tell_live(await runtime.views.rollback(name), as_json)


@commands.command()
@command
async def drop(
    call: Invocation, name: Name, generation: OneGeneration = None, as_json: AsJson = False
) -> None:
    """Drop the previous generation or, if there is none, the new one. Never the live one."""
    async with call.connect() as runtime:
        dropped = await runtime.views.drop(name, generation)
    confirm(
        {"view": name, "dropped": dropped},
        f"Dropped generation {', '.join(map(str, dropped))} of {name}.",
        as_json,
    )


@commands.command()
@command
async def reconcile(
    call: Invocation,
    name: Name,
    sample: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_SAMPLE, help="Entities from each side.", show_default=str(DEFAULT_SAMPLE)
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Check every entity and row.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Mend what is found.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check a view against its sources. Exits 1 if drift remains, or it could not check."""
    if sample and every:
        raise typer.BadParameter("give --sample or --all, not both")
    # Run a relay and a projector here, so that events on their way reach the view even if no server
    # is running.
    async with (
        call.connect(needs_app=True, reconcile_interval=0) as runtime,
        running_node(runtime, ["relay", "projector"], name=COMMAND),
    ):
        size = None if every else sample or DEFAULT_SAMPLE
        report = await runtime.views.reconcile(name, sample=size, repair=repair)
    print_json(report) if as_json else _tell_reconciliation(report)
    if not report.passed:
        raise typer.Exit(1)


@commands.command("personal-data")
@command
async def personal_data(call: Invocation, as_json: AsJson = False) -> None:
    """Which view holds which personal field, from which source."""
    async with call.connect() as runtime:
        fields = await runtime.views.personal_data()
    print_list(
        fields,
        lambda each: {
            "View": each.view,
            "Version": each.version,
            "Source": f"{each.source}, through {each.through}" if each.through else each.source,
            "Field": each.field,
            "Person named by": each.person,
        },
        empty="No view holds a field that is marked Personal.",
        as_json=as_json,
    )


def _drift(view: ViewStatus) -> str:
    if view.reconciliation is None:
        return "not checked"
    if view.drift is None:
        return "unknown: no source could be checked"
    unchecked = len(view.reconciliation.unchecked)
    return f"{view.drift}" + (f", {unchecked} of its sources unchecked" if unchecked else "")


def _tell_live(view: ViewStatus, as_json: bool) -> None:
    [live] = [each for each in view.generations if each.state == "live"]
    if as_json:
        print_json(view)
    else:
        say(f"Generation {live.id} of {view.name}, version {live.version}, is live.")
        if live.holder is None:
            say(f"No projector that has version {live.version} is running, so it will fall behind.")


def _tell_rebuild(result: Rebuild) -> None:
    new, differs = result.generation, result.difference
    if result.resumed:
        say(f"Generation {new.id} had been begun, and went on from where it was.")
    say(f"Generation {new.id} of {result.view} has caught up, with {differs.rows:,} rows.")
    if differs.identical:
        say("They are identical to the live ones in the columns that both have.")
    else:
        say(
            f"Against the live ones: {differs.changed:,} changed, {differs.added:,} added and "
            f"{differs.removed:,} removed, such as {', '.join(differs.examples)}."
        )
        for row in differs.differences:
            for column in row.columns if row.change == "changed" else ():
                say(f"  {row.key}, {column.name}: {column.live!r} becomes {column.new!r}")
        if result.live_is_behind:
            say("The live generation is behind the log, which may explain some of that.")
    for change, columns in (("Added", differs.added_columns), ("Removed", differs.removed_columns)):
        if columns:
            say(f"{change} columns: {', '.join(columns)}.")
    if new.dead_letters:
        say(f"Its dead letters: {new.dead_letters:,}. See `orderloom dead-letters list`.")
    say(f"Make it live with `orderloom views promote {result.view}`.")


def _tell_reconciliation(report: Reconciliation) -> None:
    print_table(
        ["Source", "Checked", "Missing", "Extra", "Stale", "Altered"],
        [
            (each.source, each.checked, each.missing, each.extra, each.stale, each.altered)
            for each in (*report.sources, *report.derived)
            if each.checked
        ],
        empty="No entity was checked.",
    )
    for each in (*report.sources, *report.derived):
        if each.unchecked:
            say(f"{each.source} is unchecked, because {each.unchecked.rstrip('.')}.")
    say(
        f"{report.rows_wrong:,} of {report.rows_checked:,} rows differ from what their parts build."
    )
    for found in report.examples[:10]:
        say(f"  {found.kind} {found.source or 'of key'} {found.key}")
    if report.repaired:
        say(f"Repaired {report.repaired:,}.")
    if report.drift > report.repaired:
        say("Mend it with --repair. What a function fails on needs a change of that function.")
    if report.earlier_findings:
        say(f"{report.earlier_findings:,} earlier findings could not be checked again, and stand.")
    if report.checked_nothing:
        say("No source could be checked, so nothing is known of whether the view is right.")
