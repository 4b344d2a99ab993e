"""How long one order takes when nothing else is going on."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator
from datetime import datetime

from benchmarks import backlog
from benchmarks.client import client_of
from benchmarks.figures import Baseline, Figure, Target
from benchmarks.lab import Lab, connected, percentile
from benchmarks.processes import serving

WARM_UP = 10


async def latency(lab: Lab) -> list[Figure]:
    from benchmarks.peer.latency import queue_latencies

    orders = lab.size(300)
    theirs = await queue_latencies(lab, orders)
    ours, answered = await order_latencies(lab, orders)
    figures = []
    for work, samples, target in (
        ("Idle, submit to end", ours, Target("at most", 0.5)),
        ("Idle, submit to the answer that it has ended", answered, None),
    ):
        for rank in (50, 99):
            baseline = Baseline("DBOS queue polled every 10 ms", percentile(theirs, rank) * 1000)
            value = percentile(samples, rank) * 1000
            figures.append(Figure(f"{work}, p{rank}", value, "ms", baseline, target))
    return figures


async def after_pauses(orders: int) -> AsyncIterator[int]:
    """The orders' numbers, the warm-up's first. Uneven pauses avoid falling in step with a poll."""
    pauses = random.Random(0)
    for number in range(WARM_UP + orders):
        await asyncio.sleep(pauses.uniform(0.02, 0.04))
        yield number


async def order_latencies(lab: Lab, orders: int) -> tuple[list[float], list[float]]:
    """Seconds to each order's recorded end, and to the answer that tells its client of that."""
    ended, answered = [], []
    async with (
        lab.database() as url,
        serving(backlog.APP, url, "web") as web,
        serving(backlog.APP, url, "dispatcher,processor"),
        client_of(web.port) as client,
        connected(url) as db,
    ):
        async for number in after_pauses(orders):
            sent = time.time()
            order = json.loads(await client.submit_saga(number))
            order = json.loads(await client.request("GET", f"/api/orders/{order['id']}?wait=30"))
            answered.append(time.time() - sent)
            ended.append(datetime.fromisoformat(order["updated_at"]).timestamp() - sent)
        await backlog.check_orders(db, WARM_UP + orders)
    return ended[WARM_UP:], answered[WARM_UP:]
