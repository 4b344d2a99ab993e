"""Fill a backlog of the saga, drain it with real processes, and check what they left."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.apps.saga import Details, app, saga
from benchmarks.figures import expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import serving
from benchmarks.release import running_release, submit_in_a_process
from orderloom import Connection, Flow, Statements
from orderloom.orders.client.submission import Submission
from orderloom.settings import DEFAULT_CONCURRENCY

APP = "benchmarks.apps.saga:app"
ORDERS = 20_000

sql = Statements(__file__)


@dataclass(frozen=True)
class Workers:
    concurrency: int = DEFAULT_CONCURRENCY
    processes: int = 1

    def __str__(self) -> str:
        each = f" in each of {self.processes} processes" if self.processes > 1 else ""
        return f"{self.concurrency} at once{each}"


@dataclass(frozen=True)
class Drain:
    rate: float
    peak_mb: float
    cpu_per_order: float
    """Seconds of the workers' CPU, which other load on the machine hardly changes."""

    def __str__(self) -> str:
        cpu = f"{self.cpu_per_order * 1e6:.0f} µs of Python an order"
        return f"{self.rate:,.0f} orders/s, {self.peak_mb:.0f} MB, {cpu}"


def median_rate(drains: Sequence[Drain]) -> float:
    return median(each.rate for each in drains)


async def submit(url: str, flow: Flow[Any], orders: int) -> None:
    async with app.connect(database_url=url) as runtime:
        for start in range(0, orders, 1000):
            numbers = range(start, min(start + 1000, orders))
            await runtime.orders.submit_many(flow, [Submission(Details(number=n)) for n in numbers])


async def filled(lab: Lab, orders: int) -> str:
    """A database with that many SCHEDULED orders."""
    async with lab.database() as url:
        await submit(url, saga, orders)
        return await lab.keep(url)


async def filled_by_release(lab: Lab, orders: int) -> str:
    async with lab.database() as url:
        with running_release():
            details = (Details(number=number) for number in range(orders))
            await submit_in_a_process(url, "benchmarks.apps.saga:saga", details)
        return await lab.keep(url)


async def drain_by_release(lab: Lab, orders: int) -> Drain:
    async with lab.database(await lab.once(filled_by_release, orders)) as url:
        with running_release():
            return await drain(url, orders, Workers())


async def drain_copy(lab: Lab, orders: int, workers: Workers) -> Drain:
    async with lab.database(await lab.once(filled, orders)) as url:
        return await drain(url, orders, workers)


async def drain(url: str, orders: int, workers: Workers, *, through: str | None = None) -> Drain:
    """`through` is another URL of the same database, for the workers to use."""
    drained = await work_off(APP, through or url, orders, workers)
    async with connected(url) as db:
        await check_orders(db, orders)
        events, versions = (await db.fetch(sql.events_and_versions))[0]
    expect("Events in the outbox", events, versions)
    return drained


async def work_off(app: str, url: str, orders: int, workers: Workers) -> Drain:
    async with connected(url) as db, AsyncExitStack() as stack:
        # Without a dispatcher nothing starts, so the clock runs only once every node is up.
        nodes = [
            await stack.enter_async_context(
                serving(app, url, roles, concurrency=workers.concurrency)
            )
            for roles in (*["processor"] * (workers.processes - 1), "dispatcher,processor")
        ]
        cpu_before = sum(node.cpu_seconds for node in nodes)
        await nodes[-1].until(lambda: db.fetchval(sql.have_ended, orders), every=0.25)
        cpu = sum(node.cpu_seconds for node in nodes) - cpu_before
        seconds = await db.fetchval(sql.seconds_from_first_dispatch)
    return Drain(orders / seconds, max(node.peak_mb for node in nodes), cpu / orders)


async def check_orders(db: Connection, orders: int) -> None:
    """Each order ended as its number says, and its audit trail shows every step and undo."""
    expect(
        "Orders by (meant to fail, status, steps completed, steps undone)",
        {tuple(row[:4]): row[4] for row in await db.fetch(sql.outcomes)},
        {
            (False, "COMPLETE", "check reserve charge ship", None): orders - orders // 10,
            (True, "FAILED", "check reserve", "charge reserve check"): orders // 10,
        },
    )
