"""`orderloom erase`."""

import asyncio
from time import monotonic
from typing import Annotated

import typer

from orderloom.cli.command import AsJson, Invocation, command
from orderloom.cli.output import print_json, print_table, say
from orderloom.erasure.reports import ErasureReport
from orderloom.erasure.service import Erasures

commands = typer.Typer()


@commands.command()
@command
async def erase(
    call: Invocation,
    person: Annotated[
        str | None,
        typer.Argument(metavar="[PERSON]", help="An id, or in the shop an email address."),
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="ID", help="One order, as for a guest.")
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for unfinished orders to end.")
    ] = 5,
    as_json: AsJson = False,
) -> None:
    """Erase a person's values from orders, events and views. It cannot be undone."""
    if (person is None) == (order is None):
        raise typer.BadParameter("give either PERSON or --order ID")
    async with call.connect() as runtime:
        erasures, deadline = Erasures(runtime), monotonic() + wait
        first = await erasures.request(person=person, order_id=order, actor=call.actor)
        while True:
            await erasures.work()
            reports = [await erasures.get(each) for each in (first.id, *first.along_with)]
            states = {report.state for report in reports}
            if "running" not in states and ("waiting" not in states or monotonic() >= deadline):
                break
            await asyncio.sleep(0.1)
    hindmost = min(reports, key=lambda report: ("failed", "waiting", "done").index(report.state))
    hindmost.along_with = [report.id for report in reports if report is not hindmost]
    print_json(hindmost) if as_json else _tell(reports, hindmost)
    if hindmost.state == "failed":
        raise typer.Exit(1)


def _tell(reports: list[ErasureReport], hindmost: ErasureReport) -> None:
    print_table(
        ["Where", "Done"],
        [
            (f"view {s.view}, generation {s.generation}" if s.view else s.place, s.done)
            for s in hindmost.steps
        ],
    )
    for report in reports:
        whom = f"id {report.person}" if report.person else f"order {report.order_id}"
        if report.state == "done":
            say(f"Erasure {report.id}, of {whom}, is done. Orders concerned: {report.orders:,}.")
        else:
            orders = f"These orders have to end first: {', '.join(report.waiting_for)}"
            say(f"Erasure {report.id}, of {whom}, is not finished. {report.error or orders}.")
    if hindmost.state != "done":
        say("A running projector will finish it, as will this command when it is run again.")
    elif not any(report.orders for report in reports):
        say("If you expected some, erase the id that their orders show: a name finds nobody.")
    if hindmost.broker_keeps_a_copy:
        say("The broker keeps its copy of the events until its retention ends.")
