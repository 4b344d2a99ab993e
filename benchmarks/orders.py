"""Draining a backlog: against the release, against DBOS, and under an old snapshot."""

from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks import backlog, release
from benchmarks.backlog import ORDERS, Drain, Workers, drain, drain_copy, median_rate
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected

DEFAULT = Workers()
TUNED = (Workers(500), Workers(250, processes=2))

Trials = dict[str, Callable[[], Awaitable[Drain]]]

_RATE = "orders/s"


async def saga(lab: Lab) -> list[Figure]:
    """Against the previous release."""
    orders = lab.size(ORDERS // 2)
    trials: Trials = {
        f"Draining the saga, default ({DEFAULT})": partial(drain_copy, lab, orders, DEFAULT),
        release.NAME: partial(backlog.drain_by_release, lab, orders),
    }
    return [await _compare(lab, trials, 1, close=True)]


async def peer(lab: Lab) -> list[Figure]:
    """The saga against DBOS."""
    from benchmarks.peer.backlog import best

    baseline, target = await lab.once(best), Target("at least", 15)
    trial = partial(drain_copy, lab, lab.size(ORDERS // 2))
    drains = await lab.alternate({each: partial(trial, each) for each in (DEFAULT, *TUNED)})
    rates = {workers: median_rate(each) for workers, each in drains.items()}
    return [
        Figure(f"Draining the saga, {name} ({workers})", rates[workers], _RATE, baseline, target)
        for name, workers in (("default", DEFAULT), ("best", max(rates, key=rates.__getitem__)))
    ]


async def snapshot(lab: Lab) -> list[Figure]:
    orders = lab.size(ORDERS // 2)

    async def under_old_snapshot() -> Drain:
        async with (
            lab.database(await lab.once(backlog.filled, orders)) as url,
            connected(url) as reader,
            reader.transaction(isolation="repeatable_read"),
        ):
            expect("Orders ended", await reader.fetchval(backlog.sql.have_ended, 1), None)
            drained = await drain(url, orders, DEFAULT)
            expect("The same, later", await reader.fetchval(backlog.sql.have_ended, 1), None)
            return drained

    work = "Draining with an old snapshot open"
    plain = partial(drain_copy, lab, orders, DEFAULT)
    return [await _compare(lab, {work: under_old_snapshot, "plain": plain}, 0.7)]


async def _compare(lab: Lab, trials: Trials, least: float, *, close: bool = False) -> Figure:
    """The first trial's rate against the second's."""
    (work, strained), (name, plain) = (await lab.alternate(trials, close=close)).items()
    baseline = Baseline(name, median_rate(plain))
    return Figure(work, median_rate(strained), _RATE, baseline, Target("at least", least))
