"""Projecting real carts into the shop's two order views, beside the previous release."""

import asyncio
import sys
from functools import partial

from benchmarks import backlog, release
from benchmarks.checkout import SHOP, real_carts
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import serving, started
from orderloom import Statements

ORDERS = 4000

_sql = Statements(__file__)


async def carts(lab: Lab) -> list[Figure]:
    """In carts a second, because each release's shop makes its own number of events for one."""
    orders = real_carts(lab.size(ORDERS))

    async def rate(view: str, is_release: bool) -> float:
        async with lab.database(await lab.once(_logged, is_release)) as url, connected(url) as db:
            command = (sys.executable, "-m", "orderloom", "views", "rebuild", view)
            with release.running_release(is_release):
                async with started(*command, app=SHOP, database_url=url) as process:
                    finished = asyncio.create_task(process.finish())
                    while not (finished.done() or await db.fetch(_sql.rebuilt, view)):
                        await asyncio.sleep(0.02)
                    rebuilt = await db.fetch(_sql.rebuilt, view)
                    await finished
            ((table, seconds),) = rebuilt
            (rows,) = await db.fetch(_sql.complete_rows.format(table=table))
            expect("Rows and their total", tuple(rows), (len(orders), sum(o.total for o in orders)))
            return len(orders) / float(seconds)

    figures = []
    for view in ("order_history", "order_search"):
        rates = await lab.medians(
            {view: partial(rate, view, False), release.NAME: partial(rate, view, True)}
        )
        baseline, target = Baseline(release.NAME, rates[release.NAME]), Target("at least", 1.3)
        work = f"Projecting real carts into {view}"
        figures.append(Figure(work, rates[view], "carts/s", baseline, target))
    return figures


async def _logged(lab: Lab, is_release: bool) -> str:
    """A database whose log has the events of the finished orders, and that has no view yet."""
    orders = real_carts(lab.size(ORDERS))
    async with lab.database() as url:
        with release.running_release(is_release):
            await release.submit_in_a_process(url, "orderloom.shop:checkout", orders)
            async with (
                connected(url) as db,
                serving(SHOP, url, "dispatcher,processor,relay") as node,
            ):
                await node.until(lambda: db.fetchval(backlog.sql.have_ended, len(orders)))
                await node.until(lambda: db.fetchval(_sql.outbox_is_empty))
        return await lab.keep(url)
