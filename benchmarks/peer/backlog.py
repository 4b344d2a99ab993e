"""Every way that DBOS offers to get through a backlog of the saga, and the best of them."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing.synchronize import Barrier
from typing import Literal

import uvloop

from benchmarks.figures import Baseline, expect
from benchmarks.lab import Lab, connected, note
from benchmarks.peer import saga, workers
from orderloom import Connection, Statements

sql = Statements(__file__)


@dataclass(frozen=True)
class Configuration:
    way: Literal["direct", "queue"]
    workflow: Literal["plain", "async"]
    concurrency: int
    processes: int
    polling: float = 0.01

    def __str__(self) -> str:
        polling = f", polled every {self.polling * 1000:g} ms" if self.way == "queue" else ""
        return (
            f"DBOS {self.way}, {self.workflow}, {self.processes} × {self.concurrency} at once"
            f"{polling}"
        )


CONFIGURATIONS = [
    Configuration("direct", "plain", 1, 1),
    Configuration("direct", "plain", 4, 1),
    Configuration("direct", "plain", 1, 2),
    Configuration("direct", "plain", 2, 2),
    Configuration("direct", "plain", 4, 2),
    Configuration("direct", "plain", 16, 2),
    Configuration("direct", "plain", 1, 3),
    Configuration("direct", "plain", 1, 4),
    Configuration("direct", "plain", 1, 6),
    Configuration("direct", "async", 8, 1),
    Configuration("direct", "async", 8, 2),
    Configuration("queue", "plain", 16, 1),
    Configuration("queue", "plain", 4, 2),
    Configuration("queue", "plain", 16, 2),
    Configuration("queue", "plain", 64, 2, polling=0.05),
    Configuration("queue", "plain", 16, 4, polling=0.05),
    Configuration("queue", "async", 32, 2),
]


async def best(lab: Lab) -> Baseline:
    """A short trial of every configuration, then longer and repeated ones of the best two."""
    rates = {}
    for each in CONFIGURATIONS:
        rates[each] = await drain(lab, 400, each)
        note(f"{each}: {rates[each]:,.0f} orders/s")
    finalists = sorted(rates, key=rates.__getitem__)[-2:]
    orders = max(lab.size(1200), 600)
    rates = await lab.medians({each: partial(drain, lab, orders, each) for each in finalists})
    winner = max(rates, key=rates.__getitem__)
    return Baseline(str(winner), rates[winner])


async def drain(lab: Lab, orders: int, configuration: Configuration) -> float:
    """Orders a second."""
    count = configuration.processes
    ready = workers.forks.Barrier(count)
    async with lab.database(await lab.once(workers.migrated)) as url, connected(url) as db:
        # Runs of numbers, not every nth, so that each process gets its tenth of the failures.
        shares = [range(orders * n // count, orders * (n + 1) // count) for n in range(count)]
        arguments = [(url, configuration, share, ready) for share in shares]
        rate = await timed(db, orders, _work, arguments)
        await check_workflows(db, orders)
        return rate


async def timed(
    db: Connection, orders: int, work: Callable[..., None], arguments: Sequence[tuple[object, ...]]
) -> float:
    """Workflows a second, by DBOS's own record, with a process for each tuple of arguments."""
    async with workers.running(work, arguments) as check_processes:
        while await db.fetchval(sql.ended) < orders:
            check_processes()
            await asyncio.sleep(0.25)
    return orders / float(await db.fetchval(sql.seconds_from_first_start))


async def check_workflows(db: Connection, orders: int) -> None:
    expect(
        "DBOS workflows by their steps",
        {row[0]: row[1] for row in await db.fetch(sql.outcomes)},
        {
            "check reserve charge ship": orders - orders // 10,
            "check reserve charge undo_charge undo_reserve undo_check": orders // 10,
        },
    )


def _work(url: str, configuration: Configuration, numbers: range, ready: Barrier) -> None:
    name = f"from-{numbers.start}"
    if configuration.way == "queue":
        # A queue for each process, so that they do not contend for its head.
        client = workers.client_of(url)
        client.register_queue(
            name,
            worker_concurrency=configuration.concurrency,
            polling_interval_sec=configuration.polling,
        )
        for number in numbers:
            workers.enqueue(client, name, configuration.workflow, number)
        ready.wait()
        workers.launch(url, name, queues=[name])
        threading.Event().wait()
    workers.launch(url, name)
    ready.wait()
    if configuration.workflow == "async":
        uvloop.run(_call_async(numbers, configuration.concurrency))
    else:
        with ThreadPoolExecutor(configuration.concurrency) as threads:
            list(threads.map(saga.plain, numbers))


async def _call_async(numbers: range, concurrency: int) -> None:
    left = iter(numbers)

    async def call_in_turn() -> None:
        for number in left:
            await saga.awaited(number)

    await asyncio.gather(*(call_in_turn() for _ in range(concurrency)))
