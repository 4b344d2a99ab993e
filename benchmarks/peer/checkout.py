"""The shop's own step functions, run together as one DBOS transaction.

That is DBOS's fastest form of this work. It gives up a status and an undo for each step.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier

from dbos import DBOS, SQLAlchemyDatasource, run_dbos_database_migrations

from benchmarks.blocking import call_step
from benchmarks.lab import connected
from benchmarks.peer import workers
from benchmarks.peer.backlog import timed
from orderloom.shop import Cart, checkout

LAYOUTS = ((1, 2), (4, 2), (1, 4))
"""Threads in each process, and processes."""


async def drain(url: str, carts: Sequence[Cart], threads: int, processes: int) -> float:
    """Orders a second."""
    await asyncio.to_thread(run_dbos_database_migrations, url)
    ready = workers.forks.Barrier(processes)
    shares = [(url, f"worker-{n}", carts[n::processes], threads, ready) for n in range(processes)]
    async with connected(url) as db:
        return await timed(db, len(carts), _work, shares)


def _work(url: str, name: str, carts: Sequence[Cart], threads: int, ready: Barrier) -> None:
    source = SQLAlchemyDatasource.create(url)

    @source.transaction(isolation_level="READ COMMITTED")
    def all_steps(cart: Cart) -> None:
        for step in checkout.steps:
            call_step(step.function, source.sql_session(), DBOS.workflow_id or "", cart)

    # No order of these files fails, so there is nothing to undo.
    @DBOS.workflow()
    def check_out(cart: Cart) -> None:
        all_steps(cart)

    workers.launch(url, name)
    ready.wait()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(check_out, carts))
