"""Draining a backlog: against DBOS, at ten times the size, and under strain."""

from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

from benchmarks import backlog, release
from benchmarks.apps.saga import patient
from benchmarks.apps.saga import saga as saga_flow
from benchmarks.backlog import ORDERS, Drain, Workers, drain, drain_copy, median_rate
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected, database_name, note
from benchmarks.processes import serving
from benchmarks.proxy import delayed

DEFAULT = Workers()
WIDE = Workers(500)
TUNED = (WIDE, Workers(250, processes=2))
ADDED_DELAY = 0.002

Trials = dict[str, Callable[[], Awaitable[Drain]]]

_RATE = "orders/s"


async def saga(lab: Lab) -> list[Figure]:
    """Against the previous release."""
    orders = lab.size(ORDERS)
    trials: Trials = {
        f"Draining the saga, default ({DEFAULT})": partial(drain_copy, lab, orders, DEFAULT),
        release.NAME: partial(backlog.drain_by_release, lab, orders),
    }
    return [await _compare(lab, trials, 1)]


async def peer(lab: Lab) -> list[Figure]:
    """The saga against DBOS."""
    from benchmarks.peer.backlog import best

    baseline, target = await lab.once(best), Target("at least", 15)
    trial = partial(drain_copy, lab, lab.size(ORDERS))
    drains = await lab.alternate({each: partial(trial, each) for each in (DEFAULT, *TUNED)})
    rates = {workers: median_rate(each) for workers, each in drains.items()}
    return [
        Figure(f"Draining the saga, {name} ({workers})", rates[workers], _RATE, baseline, target)
        for name, workers in (("default", DEFAULT), ("best", max(rates, key=rates.__getitem__)))
    ]


async def scale(lab: Lab) -> list[Figure]:
    few = lab.size(ORDERS)
    many = 10 * few
    # The long drain runs once, between two short ones.
    drains = []
    for orders in (few, many, few):
        drains.append(await drain_copy(lab, orders, DEFAULT))
        note(f"{orders:,} orders: {drains[-1]}")
    large = drains.pop(1)
    work, against, flat = f"a backlog of {many:,}", f"a backlog of {few:,}", Target("at most", 1.3)
    cost = Baseline(against, 1e6 / median_rate(drains))
    memory = Baseline(against, median(each.peak_mb for each in drains))
    return [
        Figure(f"Time per order, {work}", 1e6 / large.rate, "µs", cost, flat),
        Figure(f"A processor's memory, {work}", large.peak_mb, "MB", memory, flat),
        Figure("A processor's memory", large.peak_mb, "MB", target=Target("under", 200)),
    ]


async def waiting(lab: Lab) -> list[Figure]:
    orders, waiters = lab.size(ORDERS // 2), lab.size(100_000)
    async with lab.database() as url:
        await backlog.submit(url, patient, waiters)
        async with (
            connected(url) as db,
            serving(backlog.APP, url, "dispatcher,processor", concurrency=500) as node,
        ):
            await node.until(lambda: db.fetchval(backlog.sql.have_begun_to_wait), every=0.5)
        await backlog.submit(url, saga_flow, orders)
        crowded = await lab.keep(url)

    async def beside_waiting_orders() -> Drain:
        async with lab.database(crowded) as url, connected(url) as db:
            drained = await drain(url, orders, DEFAULT)
            expect("Orders still waiting", await db.fetchval(backlog.sql.waiting), waiters)
            return drained

    work = f"Draining beside {waiters:,} waiting orders"
    return [await _against_plain(lab, orders, work, beside_waiting_orders, 0.9)]


async def snapshot(lab: Lab) -> list[Figure]:
    orders = lab.size(ORDERS)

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
    return [await _against_plain(lab, orders, work, under_old_snapshot, 0.7)]


async def delay(lab: Lab) -> list[Figure]:
    """Two readings of a slow commit: a slow disk or standby, and a distant server."""
    orders = lab.size(ORDERS // 2)

    async def trial(workers: Workers, *, flush: float = 0, network: float | None = None) -> Drain:
        async with lab.database(await lab.once(backlog.filled, orders)) as url:
            for setting in ("commit_siblings = 0", f"commit_delay = {flush * 1e6:.0f}"):
                await lab.execute(f"ALTER DATABASE {database_name(url)} SET {setting}")
            if network is None:
                return await drain(url, orders, workers)
            with delayed(url, network) as distant:
                return await drain(url, orders, workers, through=distant)

    figures = []
    for workers in (DEFAULT, WIDE):
        run, work = partial(trial, workers), f"Draining {workers} with 2 ms added to"
        slow_disk: Trials = {f"{work} each commit": partial(run, flush=ADDED_DELAY), "plain": run}
        distant_server: Trials = {
            f"{work} every round trip": partial(run, network=ADDED_DELAY),
            "the same proxy, no delay": partial(run, network=0),
        }
        figures += [await _compare(lab, trials, 0.7) for trials in (slow_disk, distant_server)]
    return figures


async def _against_plain(
    lab: Lab, orders: int, work: str, trial: Callable[[], Awaitable[Drain]], least: float
) -> Figure:
    plain = partial(drain_copy, lab, orders, DEFAULT)
    return await _compare(lab, {work: trial, "plain": plain}, least)


async def _compare(lab: Lab, trials: Trials, least: float) -> Figure:
    """The first trial's rate against the second's."""
    (work, strained), (name, plain) = (await lab.alternate(trials)).items()
    baseline = Baseline(name, median_rate(plain))
    return Figure(work, median_rate(strained), _RATE, baseline, Target("at least", least))
