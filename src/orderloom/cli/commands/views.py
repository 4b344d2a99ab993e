"""`orderloom views`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import TaskID

from orderloom.cli.command import Commands, Invocation, Name
from orderloom.cli.output import Part, progress_bar, table, table_of, warn
from orderloom.cli.rebuild_helpers import helpers
from orderloom.events.subscriptions.leases import COMMAND
from orderloom.roles.node import running_node
from orderloom.views.reconcile.reconciliation import DEFAULT_SAMPLE, MAX_SAMPLE
from orderloom.views.reports import Rebuild, Reconciliation, ViewStatus

commands = Commands("views", "Watch, rebuild and check views.")

OneGeneration = Annotated[int | None, typer.Option(help="Its id, as `views list` shows it.")]


@commands.add("list")
async def list_views(call: Invocation) -> None:
    """Each view's generations, with their lag, dead letters and drift."""
    async with call.connect() as runtime:
        views = await runtime.views.statuses()
    rows = [
        {
            "View": view.name,
            "Generation": each.id,
            "Version": each.version,
            "State": "stopped" if each.stopped else each.state,
            "Rows": f"{each.rows:,}",
            "Read": "?" if each.behind is None else f"{int(each.progress * 100)}%",
            "Lag": f"{each.lag_seconds:,.1f} s",
            "Dead letters": each.dead_letters,
            "Drift": _drift(view) if each.state == "live" else "",
            "Holder": each.holder or "none",
        }
        for view in views
        for each in view.generations
    ]
    stops = [
        f"Generation {each.id} of {view.name} has stopped. {each.stopped}"
        for view in views
        for each in view.generations
        if each.stopped
    ]
    call.report({"items": views}, table_of(rows, empty="The app has no views."), *stops)


@commands.add()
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
    call.report(result, *_rebuilt(result))


@commands.add()
async def promote(call: Invocation, name: Name, generation: OneGeneration = None) -> None:
    """Make the new generation the live one. The old one is kept for a rollback."""
    async with call.connect() as runtime:
        before = await runtime.views.status(name)
        after = await runtime.views.promote(name, generation)
    call.report(after, *_now_live(after))
    [live] = [each.id for each in after.generations if each.state == "live"]
    for promoted in (each for each in before.generations if each.id == live):
        for loss in before.losses_with(promoted):
            warn(f"{loss} `orderloom views rollback {name}` goes back.")


@commands.add()
async def rollback(call: Invocation, name: Name) -> None:
    """Make the previous generation the live one again."""
    async with call.connect() as runtime:
        view = await runtime.views.rollback(name)
    call.report(view, *_now_live(view))


@commands.add()
async def drop(call: Invocation, name: Name, generation: OneGeneration = None) -> None:
    """Drop the previous generation or, if there is none, the new one. Never the live one."""
    async with call.connect() as runtime:
        dropped = await runtime.views.drop(name, generation)
    call.report(
        {"view": name, "dropped": dropped},
        f"Dropped generation {', '.join(map(str, dropped))} of {name}.",
    )


@commands.add()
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
    call.report(report, *_findings(report))
    if not report.passed:
        raise typer.Exit(1)


@commands.add("personal-data")
async def personal_data(call: Invocation) -> None:
    """Which view holds which personal field, from which source."""
    async with call.connect() as runtime:
        fields = await runtime.views.personal_data()
    call.report_list(
        fields,
        lambda each: {
            "View": each.view,
            "Version": each.version,
            "Source": f"{each.source}, through {each.through}" if each.through else each.source,
            "Field": each.field,
            "Person named by": each.person,
        },
        empty="No view holds a field that is marked Personal.",
    )


def _drift(view: ViewStatus) -> str:
    if view.reconciliation is None:
        return "not checked"
    if view.drift is None:
        return "unknown: no source could be checked"
    unchecked = len(view.reconciliation.unchecked)
    return f"{view.drift}" + (f", {unchecked} of its sources unchecked" if unchecked else "")


def _now_live(view: ViewStatus) -> Iterator[str]:
    [live] = [each for each in view.generations if each.state == "live"]
    yield f"Generation {live.id} of {view.name}, version {live.version}, is live."
    if live.holder is None:
        yield f"No projector that has version {live.version} is running, so it will fall behind."


def _rebuilt(result: Rebuild) -> Iterator[str]:
    new, differs = result.generation, result.difference
    if result.resumed:
        yield f"Generation {new.id} had been begun, and went on from where it was."
    yield f"Generation {new.id} of {result.view} has caught up, with {differs.rows:,} rows."
    if differs.identical:
        yield "They are identical to the live ones in the columns that both have."
    else:
        yield (
            f"Against the live ones: {differs.changed:,} changed, {differs.added:,} added and "
            f"{differs.removed:,} removed, such as {', '.join(differs.examples)}."
        )
        for row in differs.differences:
            for column in row.columns if row.change == "changed" else ():
                yield f"  {row.key}, {column.name}: {column.live!r} becomes {column.new!r}"
        if result.live_is_behind:
            yield "The live generation is behind the log, which may explain some of that."
    for change, columns in (("Added", differs.added_columns), ("Removed", differs.removed_columns)):
        if columns:
            yield f"{change} columns: {', '.join(columns)}."
    if new.dead_letters:
        yield f"Its dead letters: {new.dead_letters:,}. See `orderloom dead-letters list`."
    yield f"Make it live with `orderloom views promote {result.view}`."


def _findings(report: Reconciliation) -> Iterator[Part]:
    yield table(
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
            yield f"{each.source} is unchecked, because {each.unchecked.rstrip('.')}."
    yield (
        f"{report.rows_wrong:,} of {report.rows_checked:,} rows differ from what their parts build."
    )
    for found in report.examples[:10]:
        yield f"  {found.kind} {found.source or 'of key'} {found.key}"
    if report.repaired:
        yield f"Repaired {report.repaired:,}."
    if report.drift > report.repaired:
        yield "Mend it with --repair. What a function fails on needs a change of that function."
    if report.earlier_findings:
        yield f"{report.earlier_findings:,} earlier findings could not be checked again, and stand."
    if report.checked_nothing:
        yield "No source could be checked, so nothing is known of whether the view is right."
