"""How each view is doing."""

import asyncio
from contextlib import suppress
from itertools import groupby

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.events.log.protocol import Bounds, Log
from orderloom.events.subscriptions.subscription import OFFSETS, reached
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.reads import lowest_first, reads_of
from orderloom.views.generations.registry import Registry
from orderloom.views.query.finding import freshness
from orderloom.views.reports import Comparison, GenerationStatus, Reconciliation, ViewStatus

_sql = Statements(__file__)

_OF_THE_LIVE_ONE = GenerationStatus.model_fields.keys() & ViewStatus.model_fields.keys()


async def view_statuses(db: Database, log: Log) -> list[ViewStatus]:
    bounds = await _bounds_if_up(log)
    statuses = []
    for name, group in groupby(await db.fetch(_sql.all), key=lambda row: row["view"]):
        generations = []
        for row in group:
            generation, offsets = Generation.of(row), OFFSETS.validate_json(row["offsets"])
            behind, progress = None, 0.0
            if not generation.shape.sources:
                behind, progress = 0, float(row["caught_up_at"] is not None)
            elif bounds:
                done = offsets if row["log"] == bounds.identity else {}
                behind = sum(max(end - done.get(part, 0), 0) for part, end in bounds.end.items())
                progress = 1 - behind / max(sum(bounds.end.values()), 1)
            if generation.partitions > 1 and row["caught_up_at"] is None:
                # It reads the log far ahead of the rows that it has built.
                progress *= row["rows"] / max(row["rows"] + row["queued_rows"], 1)
            figures = {
                "offsets": offsets,
                "max_lag": generation.shape.max_lag,
                "comparison": row["compared"] and Comparison.model_validate_json(row["compared"]),
                "behind": behind,
                "progress": progress,
                **freshness(
                    row["as_of"], row["now"], generation.shape.max_lag, row["stale_because"]
                ),
                "reads": generation.shape.lower_views,
                "sources": generation.shape.sources,
            }
            generations.append(GenerationStatus(**dict(row) | figures))
            if generation.state == "live":
                live = generations[-1].model_dump(include=_OF_THE_LIVE_ONE)
                last = Reconciliation.model_validate_json(row["drift"]) if row["drift"] else None
        drift = last.drift_left if last else None
        statuses.append(
            ViewStatus(name=name, drift=drift, reconciliation=last, generations=generations, **live)
        )
    return statuses


async def caught_up(db: Database, log: Log, registry: Registry) -> bool:
    projected = [each for each in lowest_first(await registry.all()) if registry.code_of(each)]
    if not projected:
        return not registry.views.names
    end = (await log.bounds()).end
    for generation in projected:
        if not all(each.is_level for each in (await reads_of(db, generation)).values()):
            return False
        for offsets, busy in await db.fetch(_sql.working, generation.id):
            if busy or not reached(
                OFFSETS.validate_json(offsets), end if generation.shape.sources else {}
            ):
                return False
    return True


async def _bounds_if_up(log: Log) -> Bounds | None:
    """The status is wanted most while the broker is down."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(2):
            return await log.bounds()
    return None
