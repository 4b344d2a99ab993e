"""A backfill: its memory at two sizes, its rate against a rebuild, and live events meanwhile."""

import asyncio
import itertools
import sys
import time
from dataclasses import dataclass

from benchmarks.apps.stock import Item, app
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, note
from benchmarks.processes import serving, started
from orderloom.cluster.loops import in_background

APP = "benchmarks.apps.stock:app"
ENTITIES = 1_000_000

_FILL = """INSERT INTO public.stock
           SELECT 'sku-' || n, json_build_object('name', 'Item ' || n, 'available', n % 100)
           FROM generate_series(1, $1) AS n"""
_ORDERLOOM = sys.executable, "-m", "orderloom"


@dataclass(frozen=True)
class Run:
    rate: float
    peak_mb: float
    slowest_event: float
    rebuild_rate: float


async def backfill(lab: Lab) -> list[Figure]:
    size = lab.size(ENTITIES)
    small, large = await _run(lab, size // 10, rebuild=False), await _run(lab, size, rebuild=True)
    work = f"Backfilling {size:,} entities"
    rebuild = Baseline("a rebuild of the view", large.rebuild_rate)
    tenth = Baseline("a tenth of them", small.peak_mb)
    return [
        Figure(f"{work} into a view", large.rate, "entities/s", rebuild, Target("at least", 0.5)),
        Figure(f"{work}: memory", large.peak_mb, "MB", tenth, Target("at most", 1.1)),
        Figure(
            "The slowest live event meanwhile", large.slowest_event, "s", None, Target("under", 5)
        ),
    ]


async def _run(lab: Lab, size: int, *, rebuild: bool) -> Run:
    """Each rate is from the start of its command until the view has every row."""
    delays: list[float] = []

    async def publish_and_watch() -> None:
        for version in itertools.count(1):
            began, item = time.perf_counter(), Item(name="live", available=version)
            await app.publish(item, type="Stocked.v1", key="live", version=version)
            while not (await app.rows("items", key="live", available=version)).items:
                await asyncio.sleep(0.05)
            delays.append(time.perf_counter() - began)
            await asyncio.sleep(0.2)

    async with lab.database() as url, app.connect(database_url=url) as runtime:
        await runtime.db.execute("CREATE TABLE public.stock (key text, state text)")
        await runtime.backfills.declare()
        await runtime.db.execute(_FILL, size)
        async with serving(APP, url, "relay,projector") as server:
            began = time.perf_counter()
            async with in_background(publish_and_watch()):
                # The live entity is all that the source has so far, and the export lacks it.
                async with started(
                    *_ORDERLOOM, "backfill", "item", "--confirm", app=APP, database_url=url
                ) as command:
                    await command.finish()
                await server.until(runtime.views.caught_up)
            seconds = time.perf_counter() - began
        expect("Rows", (await app.count("items", key__ne="live")).count, size)
        rebuilt_in = float("inf")
        if rebuild:
            began = time.perf_counter()
            async with started(
                *_ORDERLOOM, "views", "rebuild", "items", app=APP, database_url=url
            ) as again:

                async def has_caught_up() -> bool:
                    generations = (await runtime.views.status("items")).generations
                    return len(generations) == 2 and bool(generations[1].caught_up_at)

                await again.until(has_caught_up, every=0.25)
                rebuilt_in = time.perf_counter() - began
    run = Run(size / seconds, command.peak_mb + server.peak_mb, max(delays), size / rebuilt_in)
    note(f"{size:,}: {run}")
    return run
