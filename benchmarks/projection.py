"""Projecting small events, in order and shuffled, beside the previous release."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks import history, release
from benchmarks.figures import Baseline, Figure, Target
from benchmarks.lab import Lab, connected
from benchmarks.processes import Process, serving, started

APP = "benchmarks.apps.history:app"
ORDERS = 10_000

_RATE = "events/s"
_MEMORY = Target("under", 300)


@dataclass(frozen=True)
class Projection:
    rate: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.rate:,.0f} events/s, {self.peak_mb:.0f} MB"


async def projector(lab: Lab) -> list[Figure]:
    orders = lab.size(ORDERS)
    figures, peaks = [], []
    for name, shuffled in (("in order", False), ("shuffled", True)):
        ours, theirs = (partial(each, lab, shuffled) for each in (_from_the_log, _in_the_release))
        runs, before = (
            await lab.alternate({name: ours, release.NAME: theirs}, close=True)
        ).values()
        work = f"Projecting {history.count_events(orders):,} events {name}"
        rate = _median_rate(runs)
        baseline = Baseline(release.NAME, _median_rate(before))
        figures.append(Figure(work, rate, _RATE, baseline, Target("at least", 1)))
        peaks += [run.peak_mb for run in runs]
    return [*figures, Figure("A projector's memory", max(peaks), "MB", target=_MEMORY)]


async def project(url: str, orders: int, app: str = APP, **settings: str) -> Projection:
    """Fill the view from the log, in a process of its own."""
    async with serving(app, url, "projector", **settings) as process:
        seconds = await _seconds_to_catch_up(url, process)
    return await _checked(url, orders, seconds, process)


async def _seconds_to_catch_up(url: str, process: Process) -> float:
    """By polling, since `caught_up_at` is when the last batch began and leaves that batch out."""
    async with connected(url) as db:
        await process.until(lambda: db.fetchval(history.sql.has_caught_up), every=0.02)
        return float(await db.fetchval(history.sql.age_of_newest_generation))


async def _checked(url: str, orders: int, seconds: float, process: Process) -> Projection:
    async with connected(url) as db:
        table = await db.fetchval(history.sql.newest_generation)
    await history.check_rows(url, table, orders)
    return Projection(history.count_events(orders) / seconds, process.peak_mb)


async def _in_the_release(lab: Lab, shuffled: bool) -> Projection:
    with release.running_release():
        async with lab.database(await lab.once(_logged_by_the_release, shuffled)) as url:
            return await project(url, lab.size(ORDERS))


async def _logged_by_the_release(lab: Lab, shuffled: bool) -> str:
    async with lab.database() as url:
        arguments = url, lab.size(ORDERS), "shuffled" if shuffled else "in order"
        async with started(sys.executable, "-m", history.__name__, *arguments) as process:
            await process.finish()
        return await lab.keep(url)


async def _from_the_log(lab: Lab, shuffled: bool) -> Projection:
    orders = lab.size(ORDERS)
    async with lab.database(await lab.once(history.logged, orders, shuffled)) as url:
        return await project(url, orders)


def _median_rate(runs: Sequence[Projection]) -> float:
    return median(run.rate for run in runs)
