"""`orderloom import`."""

from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import typer
from pydantic_core import to_json

from orderloom.app import App
from orderloom.cli.command import Commands, Invocation
from orderloom.cli.output import progress_bar, say, table, warn
from orderloom.cli.summary import await_ends, sum_up
from orderloom.errors import Invalid
from orderloom.events.subscriptions.leases import COMMAND
from orderloom.importing.files import Importer, ImportFile, RefusedOrder
from orderloom.importing.outcomes import outcomes_of
from orderloom.importing.preview import Preview, preview
from orderloom.importing.repeats import Repeats
from orderloom.importing.submitting import Import
from orderloom.orders.client.submission import PRIORITIES
from orderloom.roles.node import running_node

commands = Commands()


@commands.add("import")
async def import_(
    call: Invocation,
    path: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, a workbook or JSON Lines.")],
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="For the orders that state none.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=HEADER", help="Where a field is. May be repeated."),
    ] = None,
    timezone: Annotated[
        str, typer.Option(metavar="ZONE", help="For the times that state none.")
    ] = "UTC",
    encoding: Annotated[str, typer.Option(help="Such as cp1252 or utf-16.")] = "utf-8",
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read 01/02/03.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="How to read 1.234.")
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if several sheets hold orders.")
    ] = None,
    origin: Annotated[
        str,
        typer.Option(metavar="NAME", help="Keeps these orders apart from those of other origins."),
    ] = "",
    repeats: Annotated[
        Repeats | None, typer.Option(help="For orders without a key that another file had too.")
    ] = None,
    priority: Annotated[
        int, typer.Option(min=PRIORITIES[0], max=PRIORITIES[-1], help="Higher goes first.")
    ] = 0,
    flow: Annotated[str | None, typer.Option(help="Needed if the app has several.")] = None,
    process: Annotated[
        bool, typer.Option("--process", help="Run the workers until these orders have ended.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the file is read, and store nothing.")
    ] = False,
) -> None:
    """Submit a file of orders. Importing it again adds nothing."""
    read_as: dict[str, str] = {}
    file = ImportFile(
        path,
        encoding=encoding,
        currency=currency,
        timezone=_zone(timezone),
        columns=_columns(column or []),
        date_order=date_order,
        decimal=None if decimal is None else "." if decimal == "point" else ",",
        note=warn,
        sheet=sheet,
        reads=read_as.__setitem__,
    )
    chosen = call.app.flows.newest(flow)
    read = _importer(call.app, path)
    found = iter(read(file))
    # What is wrong with the whole file comes out here, before a database is started for it.
    with progress_bar() as bar:
        task = bar.add_task("Reading", total=None)
        first = list(islice(found, 1))
        bar.update(task, total=1, completed=1)
    if not first:
        warn(f"{path.name} holds no orders.")
    if dry_run:
        _show(call, preview(chosen, chain(first, found), _tell_refusal), read_as)
        return
    async with call.connect(needs_app=True) as runtime:
        await runtime.orders.check_plans()
        with progress_bar() as bar:
            task = bar.add_task("Importing", total=None)
            tally = await Import(
                runtime.db,
                runtime.orders,
                chosen,
                path=str(path.resolve()),
                origin=origin,
                priority=priority,
                actor=call.actor,
                repeats=repeats,
                note=warn,
                on_refusal=_tell_refusal,
                on_progress=lambda so_far: bar.update(task, completed=so_far.read),
            ).submit(chain(first, found), lambda: read(replace(file, note=lambda _: None)))
            bar.update(task, total=tally.read)
        if process:
            async with running_node(runtime, name=COMMAND):
                outcomes = await await_ends(runtime, tally.order_ids)
        else:
            outcomes = await outcomes_of(runtime.orders, tally.order_ids, wait=False)
    sum_up(call, tally, outcomes)
    if outcomes.unfinished and not (process or call.as_json):
        say("`orderloom serve` runs the unfinished orders, as does this command with --process.")
    if tally.refused or outcomes.need_attention:
        raise typer.Exit(1)


def _tell_refusal(refusal: RefusedOrder) -> None:
    warn(f"Refused, line {refusal.line}: {refusal.cause}")


def _show(call: Invocation, seen: Preview, read_as: dict[str, str]) -> None:
    tally = seen.tally
    totals = {currency: f"{total:f}" for currency, total in sorted(tally.totals.items())}
    counts = {"accepted": tally.accepted, "refused": tally.refused, "totals": totals}
    columns = [table(["Column", "Read as"], read_as.items()), ""] if read_as else []
    orders = [
        (each["line"], each["key"], each["total"], _shortened(each["details"]))
        for each in seen.first
    ]
    sums = [(f"Total, {currency}", total) for currency, total in totals.items()]
    call.report(
        {"dry_run": True, **counts, "columns": read_as, "orders": seen.first},
        *columns,
        table(["Line", "Order", "Total", "Details"], orders, empty="No order could be read."),
        "",
        table(["Orders", ""], [("Read", tally.accepted), ("Refused", tally.refused), *sums]),
        "Nothing was stored. Orders that were imported before are counted here too.",
    )
    if tally.refused:
        raise typer.Exit(1)


def _shortened(details: object) -> str:
    text = to_json(details).decode()
    return text if len(text) <= 400 else f"{text[:400]}…"


def _importer(app: App, path: Path) -> Importer:
    importers = dict.fromkeys((".jsonl", ".ndjson"), ImportFile.json_lines) | app.importers
    if path.suffix.lower() not in importers:
        known = ", ".join(sorted(importers))
        raise Invalid(f"Cannot tell how to read {path.name}. Save it as one of: {known}")
    return importers[path.suffix.lower()]


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise typer.BadParameter(
            f"{name!r} is not a time zone such as Europe/London", param_hint="--timezone"
        ) from None


def _columns(pairs: list[str]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise typer.BadParameter(f"{wrong[0]!r} is not FIELD=HEADER", param_hint="--column")
    return {name.strip(): header.strip() for name, _, header in (p.partition("=") for p in pairs)}
