"""DBOS in processes of its own, with the settings that make it fastest."""

import asyncio
import multiprocessing
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from multiprocessing.process import BaseProcess

from dbos import DBOS, DBOSClient, WorkflowHandle, run_dbos_database_migrations
from sqlalchemy import create_engine

from benchmarks.figures import expect
from benchmarks.lab import Lab

VERSION = "benchmark"

# By default it pings the server before each use of a connection.
ENGINE = {"pool_pre_ping": False}

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["dbos", "psycopg", "benchmarks.peer.workers"])


async def migrated(lab: Lab) -> str:
    async with lab.database() as url:
        await asyncio.to_thread(run_dbos_database_migrations, url)
        return await lab.keep(url)


def launch(url: str, name: str, *, queues: Sequence[str] = ()) -> None:
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": url,
            "db_engine_kwargs": ENGINE,
            "application_version": VERSION,
            "executor_id": name,
            "run_migrations": False,
            "log_level": "ERROR",
        }
    )
    DBOS.listen_queues(list(queues))
    DBOS.launch()


def client_of(url: str) -> DBOSClient:
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    return DBOSClient(system_database_engine=engine)


def enqueue(client: DBOSClient, queue: str, workflow: str, number: int) -> str:
    handle: WorkflowHandle[None] = client.enqueue(
        {"queue_name": queue, "workflow_name": workflow, "app_version": VERSION}, number
    )
    return handle.get_workflow_id()


@asynccontextmanager
async def running(
    work: Callable[..., None], arguments: Sequence[tuple[object, ...]]
) -> AsyncIterator[Callable[[], None]]:
    """A process for each tuple of arguments. Yields a check that none of them has failed."""
    processes: list[BaseProcess] = [forks.Process(target=work, args=each) for each in arguments]

    def check() -> None:
        expect("DBOS processes that failed", [each for each in processes if each.exitcode], [])

    for process in processes:
        process.start()
    try:
        yield check
    finally:
        for process in processes:
            process.kill()
            process.join()
