"""The whole path: a submission over HTTP, four steps, the relay, and a row in a view."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial

from benchmarks import backlog, release
from benchmarks.client import client_of
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected, note, percentile
from benchmarks.processes import Process, serving
from orderloom import Connection, Statements

ORDERS = 6000
CONNECTIONS = 64
DEFAULT = "a default serve"
APART = "three servers"
LAYOUTS: dict[str, tuple[str | None, ...]] = {
    DEFAULT: (None,),
    APART: ("web", "relay,projector", "dispatcher,processor"),
}

_sql = Statements(__file__)


async def path(lab: Lab) -> list[Figure]:
    rates, work = await lab.once(top_rates), "From HTTP to a view's row"
    released = Baseline(release.NAME, rates[release.NAME])
    target = Target("at least", 1.2)
    return [Figure(f"{work}, {DEFAULT}", rates[DEFAULT], "orders/s", released, target)]


async def visibility(lab: Lab) -> list[Figure]:
    rate = (await lab.once(top_rates))[DEFAULT] / 2
    return [*await _delays(lab, DEFAULT, rate), *await _delays(lab, APART, rate)]


async def _delays(lab: Lab, layout: str, rate: float) -> list[Figure]:
    orders = lab.size(ORDERS * 2 // 3)
    awaited: dict[str, float] = {}
    delays: list[float] = []

    # The first orders open connections and load code, which a running system has behind it.
    watched = range(orders // 10, orders, 5)

    def watch(number: int, answer: bytes) -> None:
        if number in watched:
            order = json.loads(answer)
            awaited[order["id"]] = datetime.fromisoformat(order["created_at"]).timestamp()

    async with _deployed(lab, layout, orders) as (web, db):

        async def all_seen() -> bool:
            for (key,) in await db.fetch(_sql.visible, list(awaited)) if awaited else ():
                delays.append(time.time() - awaited.pop(key))
            return len(delays) == len(watched)

        began = time.perf_counter()
        await asyncio.gather(
            _submit(web.port, orders, rate, watch), web.until(all_seen, every=0.003)
        )
        note(f"offered {rate:,.0f} orders/s, took {orders / (time.perf_counter() - began):,.0f}")
    work = f"Commit to visible in a view, at {rate:,.0f} orders/s in {layout}"
    return [
        Figure(f"{work}, p50", percentile(delays, 50) * 1000, "ms"),
        Figure(f"{work}, p99", percentile(delays, 99) * 1000, "ms", target=Target("under", 100)),
    ]


async def top_rates(lab: Lab) -> dict[str, float]:
    orders = lab.size(ORDERS)

    async def trial(layout: str) -> float:
        async with _deployed(lab, layout, orders) as (web, db):
            began = time.perf_counter()
            await _submit(web.port, orders)
            await _until_shown(web, db, orders)
            return orders / (time.perf_counter() - began)

    async def by_release() -> float:
        with release.running_release():
            return await trial(DEFAULT)

    return await lab.medians({DEFAULT: partial(trial, DEFAULT), release.NAME: by_release})


@asynccontextmanager
async def _deployed(
    lab: Lab, layout: str, orders: int
) -> AsyncIterator[tuple[Process, Connection]]:
    """Every role on an empty database. At the end, the orders and their rows are checked."""
    async with lab.database() as url, connected(url) as db, AsyncExitStack() as stack:
        web, *_ = [
            await stack.enter_async_context(serving(backlog.APP, url, roles))
            for roles in LAYOUTS[layout]
        ]
        yield web, db
        await _until_shown(web, db, orders)
        await backlog.check_orders(db, orders)
        expect("Rows that equal their orders", await db.fetchval(_sql.right_rows), orders)


async def _until_shown(web: Process, db: Connection, orders: int) -> None:
    await web.until(lambda: db.fetchval(backlog.sql.have_ended, orders), every=0.05)
    await web.until(lambda: db.fetchval(_sql.show_their_end, orders), every=0.02)


async def _submit(
    port: int,
    orders: int,
    rate: float = float("inf"),
    answered: Callable[[int, bytes], None] = lambda *_: None,
) -> None:
    """Each order is sent at its appointed time, by whichever connection is free."""
    numbers, began = iter(range(orders)), time.perf_counter()

    async def send_in_turn() -> None:
        async with client_of(port) as client:
            for number in numbers:
                if (early := began + number / rate - time.perf_counter()) > 0:
                    await asyncio.sleep(early)
                answered(number, await client.submit_saga(number))

    await asyncio.gather(*(send_in_turn() for _ in range(CONNECTIONS)))
