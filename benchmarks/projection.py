"""The projector: against the release and the usual recipe, in a rebuild, and reading from NATS."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks import history, recipe, release
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected
from benchmarks.processes import Process, nats_server, serving, started

APP = "benchmarks.apps.history:app"
ORDERS = 10_000
REBUILT_ORDERS = 125_000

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
    for name, shuffled, least in (("in order", False, 8), ("shuffled", True, 3)):
        ours, theirs = (partial(each, lab, shuffled) for each in (_from_the_log, _in_the_release))
        runs, before = (await lab.alternate({name: ours, release.NAME: theirs})).values()
        work = f"Projecting {history.count_events(orders):,} events {name}"
        rate, target = _median_rate(runs), Target("at least", least)
        baseline = Baseline(release.NAME, _median_rate(before))
        figures.append(Figure(work, rate, _RATE, baseline, Target("at least", 1)))
        for form, fused in (("the usual recipe", False), ("the recipe as one statement", True)):
            async with lab.database(await lab.once(history.logged, orders, shuffled)) as url:
                baseline = Baseline(form, await recipe.project(url, orders, fused=fused))
            figures.append(Figure(work, rate, _RATE, baseline, target))
        peaks += [run.peak_mb for run in runs]
    return [*figures, Figure("A projector's memory", max(peaks), "MB", target=_MEMORY)]


async def rebuild(lab: Lab) -> list[Figure]:
    orders = lab.size(REBUILT_ORDERS)

    async def rebuilt() -> Projection:
        async with lab.database(await lab.once(history.logged, orders, False)) as url:
            command = (sys.executable, "-m", "orderloom", "views", "rebuild", "history")
            async with started(*command, app=APP, database_url=url) as process:
                seconds = await _seconds_to_catch_up(url, process)
                await process.finish()
            return await _checked(url, orders, seconds, process)

    usual = "the projector, in order"
    runs = await lab.alternate({"rebuild": rebuilt, usual: partial(_from_the_log, lab, False)})
    work = f"Rebuilding from {history.count_events(orders):,} events"
    baseline = Baseline(usual, _median_rate(runs[usual]))
    peak_mb = max(run.peak_mb for run in runs["rebuild"])
    return [
        Figure(work, _median_rate(runs["rebuild"]), _RATE, baseline, Target("at least", 1)),
        Figure("A rebuild's memory", peak_mb, "MB", target=_MEMORY),
    ]


async def nats(lab: Lab) -> list[Figure]:
    orders = lab.size(ORDERS)
    async with nats_server() as broker, lab.database() as empty:
        await history.append(empty, orders, broker_url=broker)

        async def project_from_nats() -> float:
            async with lab.database(empty) as url:
                return (await project(url, orders, broker_url=broker)).rate

        bare = "a bare fetch loop"
        rates = await lab.medians(
            {"projector": project_from_nats, bare: partial(_fetch, broker, orders)}
        )
    baseline, target = Baseline(bare, rates[bare]), Target("at least", 0.5)
    return [Figure("Projecting from NATS JetStream", rates["projector"], _RATE, baseline, target)]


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


async def _fetch(broker: str, orders: int) -> float:
    """Events a second for a loop that only parses each message's JSON, and acknowledges none."""
    from nats import connect
    from nats.js.api import AckPolicy, ConsumerConfig

    wanted = history.count_events(orders)
    identities: set[str] = set()
    async with await connect(broker) as client:
        messages = await client.jetstream().pull_subscribe(
            "orderloom.>", stream="orderloom", config=ConsumerConfig(ack_policy=AckPolicy.NONE)
        )
        began = time.perf_counter()
        for done in range(0, wanted, 1000):
            batch = await messages.fetch(min(1000, wanted - done), timeout=30)
            identities.update(json.loads(message.data)["id"] for message in batch)
        seconds = time.perf_counter() - began
    expect("Events fetched", len(identities), wanted)
    return wanted / seconds


def _median_rate(runs: Sequence[Projection]) -> float:
    return median(run.rate for run in runs)
