"""One workflow at a time, from a client in this process to a queue's worker in another."""

import asyncio
import threading
import time

from benchmarks.lab import Lab, connected
from benchmarks.latency import WARM_UP, after_pauses
from benchmarks.peer import workers
from benchmarks.peer.backlog import check_workflows, sql

_QUEUE = "orders"


async def queue_latencies(lab: Lab, orders: int) -> list[float]:
    """Seconds from before each enqueue to the workflow's recorded end."""
    sent = {}
    async with lab.database(await lab.once(workers.migrated)) as url, connected(url) as db:
        client = workers.client_of(url)
        await asyncio.to_thread(client.register_queue, _QUEUE, polling_interval_sec=0.01)

        def submit(number: int) -> None:
            now = time.time()
            sent[workers.enqueue(client, _QUEUE, "plain", number)] = now

        async with workers.running(_work, [(url,)]) as check_processes:
            async for number in after_pauses(orders):
                await asyncio.to_thread(submit, number)
                # Rarely enough that looking does not slow the worker.
                await asyncio.sleep(0.02)
                while await db.fetchval(sql.ended) <= number:
                    check_processes()
                    await asyncio.sleep(0.02)
        await asyncio.to_thread(client.destroy)
        await check_workflows(db, WARM_UP + orders)
        ended = {row[0]: row[1] for row in await db.fetch(sql.end_times)}
    return [ended[workflow] - at for workflow, at in sent.items()][WARM_UP:]


def _work(url: str) -> None:
    workers.launch(url, "worker", queues=[_QUEUE])
    threading.Event().wait()
