"""`orderloom erase`."""

import asyncio
from collections.abc import Iterator
from time import monotonic
from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.cli.output import Part, table
from orderloom.erasure.reports import ErasureReport

commands = Commands()


@commands.add()
async def erase(
    call: Invocation,
    person: Annotated[
        str | None,
        typer.Argument(metavar="[PERSON]", help="An id or an email address."),
    ] = None,
    order: Annotated[
        str | None,
        typer.Option(metavar="ID", help="One order, as for a guest, by its id or reference."),
    ] = None,
    even_if_unknown: Annotated[
        bool, typer.Option("--even-if-unknown", help="Erase an id that is not known here.")
    ] = False,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for unfinished orders and for sinks.")
    ] = 5,
) -> None:
    """Erase a person's values from orders, events and views. It cannot be undone."""
    if (person is None) == (order is None):
        raise typer.BadParameter("give either PERSON or --order ID")
    async with call.connect(needs_app=True) as runtime:
        erasures = runtime.erasures
        first = await erasures.request(
            person=person, order_id=order, even_if_unknown=even_if_unknown, actor=call.actor
        )
        deadline, asked = monotonic() + wait, [first.id, *first.along_with]
        while True:
            await erasures.work(asked)
            reports = [await erasures.get(each) for each in asked]
            states = {report.state for report in reports}
            if "running" not in states and ("waiting" not in states or monotonic() >= deadline):
                break
            await asyncio.sleep(0.1)
    hindmost = min(reports, key=lambda report: ("failed", "waiting", "done").index(report.state))
    hindmost.along_with = [report.id for report in reports if report is not hindmost]
    call.report(hindmost, *_progress(reports, hindmost))
    if hindmost.state == "failed":
        raise typer.Exit(1)


def _progress(reports: list[ErasureReport], hindmost: ErasureReport) -> Iterator[Part]:
    yield table(
        ["Where", "Done"],
        [
            (f"view {s.view}, generation {s.generation}" if s.view else s.place, s.done)
            for s in hindmost.steps
        ],
    )
    for report in reports:
        whom = f"id {report.person}" if report.person else f"order {report.order_id}"
        if report.state == "done":
            yield f"Erasure {report.id}, of {whom}, is done. Orders concerned: {report.orders:,}."
        else:
            yield f"Erasure {report.id}, of {whom}, is not finished. {_obstacle(report)}."
    if hindmost.state != "done":
        yield "A running projector will finish it, as will this command when it is run again."
    else:
        yield "Other services on the log have been told. Each lists its own progress."
    if hindmost.broker_keeps_a_copy:
        yield "The broker keeps its copy of the events until its retention ends."


def _obstacle(report: ErasureReport) -> str:
    if report.waiting_for and not report.error:
        return f"These orders have to end first: {', '.join(report.waiting_for)}"
    if report.next_pass_at and not report.error:
        return f"Late values keep coming. The next pass is at {report.next_pass_at:%F %T} UTC"
    return report.error or f"These sinks still lack it: {', '.join(report.waiting_for_sinks)}"
