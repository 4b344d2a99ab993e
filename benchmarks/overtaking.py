"""How soon an order of a higher priority, or of another tenant, gets past a backlog."""

import asyncio
from datetime import datetime
from typing import Any

from benchmarks import backlog
from benchmarks.apps import busy
from benchmarks.apps.saga import Details
from benchmarks.backlog import ORDERS
from benchmarks.figures import Figure, Target, expect
from benchmarks.lab import Lab
from benchmarks.processes import serving
from orderloom import Flow, Order

APP = "benchmarks.apps.busy:app"
PROBES = 10

_WITHIN_A_SECOND = Target("under", 1000)
_UNFINISHED = "SELECT count(*) FROM orderloom.orders WHERE status IN ('SCHEDULED', 'IN_PROGRESS')"


async def overtaking(lab: Lab) -> list[Figure]:
    """The slots free one after another, so the time from submission bounds the time from that."""
    waiting = lab.size(ORDERS)

    async def slowest_start(flow: Flow[Any], priority: int) -> float:
        async with lab.database() as url:
            await backlog.submit(url, flow, waiting)
            async with (
                serving(APP, url, "dispatcher,processor"),
                busy.app.connect(database_url=url) as runtime,
            ):
                waits = []
                for probe in range(1, PROBES + 1):
                    order = await flow.submit(Details(number=-probe), priority=priority)
                    order = await _completed(order)
                    waits.append(_started(order, 0) - order.created_at)
                left = await runtime.db.fetchval(_UNFINISHED)
        expect("A backlog to the end", left > waiting // 4, True)
        return max(waits).total_seconds() * 1000

    behind = f"behind {waiting:,} orders"
    trials = {
        f"Slowest start of a higher priority, {behind}": (busy.imported, 1),
        f"Slowest start of another tenant, {behind} of {busy.TENANTS:,} tenants": (busy.shared, 0),
    }
    return [
        Figure(work, await slowest_start(*trial), "ms", target=_WITHIN_A_SECOND)
        for work, trial in trials.items()
    ]


async def _completed(order: Order) -> Order:
    async with asyncio.timeout(120):
        while not order.status.ended:
            await asyncio.sleep(0.05)
            order = await busy.app.get(order.id)
    expect("A probe's status", order.status, "COMPLETE")
    return order


def _started(order: Order, position: int) -> datetime:
    started_at = order.steps[position].started_at
    assert started_at
    return started_at
