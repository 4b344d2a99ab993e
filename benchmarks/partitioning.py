"""Several processes on views: partitions of a slow one, and a projector that joins another."""

import asyncio
import itertools
import sys
import time
from datetime import UTC, datetime
from functools import partial

from benchmarks import history
from benchmarks.apps import slow_rows, ten
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import serving, started
from orderloom.cluster.loops import in_background
from orderloom.events.envelope import Event

ROWS = 15_000

_HAS_CAUGHT_UP = "SELECT count(caught_up_at) FROM orderloom.subscriptions WHERE generation = 2"


async def partitions(lab: Lab) -> list[Figure]:
    rows = lab.size(ROWS)
    logged = await _logged(lab, rows)
    one, two = "one process, without partitions", "two processes"
    rates = await lab.medians(
        {
            one: partial(_rebuild, lab, logged, rows, "whole", 1),
            two: partial(_rebuild, lab, logged, rows, "halved", 2),
        }
    )
    work = "Rebuilding a view of 1 ms a row, in two processes"
    return [Figure(work, rates[two], "rows/s", Baseline(one, rates[one]), Target("at least", 1.6))]


async def sharing(lab: Lab) -> list[Figure]:
    app, name, lags = ten.app, f"{ten.__name__}:app", list[float]()

    async def keep_publishing() -> None:
        for number in itertools.count():
            await app.publish(ten.Item(number=number), type="Item.v1", key=str(number), version=1)
            await asyncio.sleep(0.01)

    async def held_by(node: str) -> int:
        statuses = await app.list_subscriptions("view", "sink", "reaction")
        lags.extend(each.lag_seconds or 0 for each in statuses if each.kind == "view")
        return sum(each.holder == node and each.state == "following" for each in statuses)

    async def holds(node: str, count: int) -> bool:
        return await held_by(node) == count

    async with (
        lab.database() as url,
        app.connect(database_url=url),
        serving(name, url, "relay,projector", node="first") as first,
        in_background(keep_publishing()),
    ):
        await first.until(partial(holds, "first", 10))
        lags.clear()
        began = time.monotonic()
        async with serving(name, url, "projector", node="second") as second:
            await second.until(partial(holds, "second", 5))
            seconds = time.monotonic() - began
            for _ in range(20):
                await asyncio.sleep(0.1)
                expect("The second's subscriptions", await held_by("second"), 5)
    return [
        Figure("A new projector has five of ten", seconds, "s", target=Target("under", 30)),
        Figure("A view's longest lag meanwhile", max(lags), "s", target=Target("under", 5)),
    ]


async def _logged(lab: Lab, rows: int) -> str:
    now = datetime.now(UTC)
    events = [
        Event("Item.v1", str(n), 1, f'{{"number": {n}}}', now, "benchmark", str(n))
        for n in range(rows)
    ]
    async with lab.database() as url:
        async with slow_rows.whole.connect(database_url=url) as runtime:
            await runtime.log.append(events)
        return await lab.keep(url)


async def _rebuild(lab: Lab, logged: str, rows: int, app: str, processes: int) -> float:
    """From when the generation is made until its rows are there. A helper's start counts."""
    command = (sys.executable, "-m", "orderloom", "views", "rebuild", "slow", "--processes")
    async with lab.database(logged) as url, connected(url) as db:
        settings = {"app": f"{slow_rows.__name__}:{app}", "database_url": url}
        async with started(*command, processes, **settings) as process:
            await process.until(lambda: db.fetchval(_HAS_CAUGHT_UP))
            seconds = float(await db.fetchval(history.sql.age_of_newest_generation))
            await process.finish()
        table = await db.fetchval(history.sql.newest_generation)
        expect("The sum", await db.fetchval(f"SELECT sum(number) FROM {table}"), sum(range(rows)))
    return rows / seconds
