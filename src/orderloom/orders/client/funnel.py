"""A flow's steps as a funnel: who is at each, and how orders have left it in the last day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders.client.census import take_census
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.exits import seconds_in

_sql = Statements(__file__)


class FunnelStep(BaseModel):
    name: str
    orders: int = Field(description="Those at it now, to run it or to undo it.")
    late: int
    paused: int
    passed: int = 0
    skipped: int = 0
    failed: int = Field(default=0, description="For good: the order rolled back, or was held.")
    cancelled: int = 0
    median_seconds: float | None = Field(
        description="From reaching it to leaving it, within 3%. Skips do not count."
    )
    p95_seconds: float | None


class Funnel(BaseModel):
    flow: str
    since: datetime = Field(description="A day ago, rounded down to ten minutes.")
    items: list[FunnelStep]


async def read_funnel(db: Database, flows: Flows, flow: str) -> Funnel:
    """The steps of all its versions. Counts are kept as orders go, so no order is read for them."""
    since = await db.fetchval(_sql.since)
    ways: defaultdict[str, Counter[str]] = defaultdict(Counter)
    times: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for step, way, bucket, orders in await db.fetch(_sql.exits, flow, since):
        ways[step][way] += orders
        if way != "skipped":
            times[step][bucket] += orders
    census = await take_census(db)
    names = step_names(flows, flow)
    others = {*ways, *(each.step for each in census.groups if each.flow == flow and each.step)}
    items = [
        FunnelStep(
            name=name,
            orders=census.count(flow=flow, step=name),
            late=census.count("late", flow=flow, step=name),
            paused=census.count("paused", flow=flow, step=name),
            **ways[name],
            median_seconds=_percentile(times[name], 0.5),
            p95_seconds=_percentile(times[name], 0.95),
        )
        for name in [*names, *sorted(others - set(names))]
    ]
    return Funnel(flow=flow, since=since, items=items)


def step_names(flows: Flows, flow: str) -> Sequence[str]:
    """The step names of all versions. A removed step is listed after the step that preceded it."""
    names: list[str] = []
    for _, version in sorted(flows.versions(flow).items(), reverse=True):
        place = 0
        for step in version.steps:
            if step.name not in names:
                names.insert(place, step.name)
            place = names.index(step.name) + 1
    return names


def _percentile(orders_by_bucket: Counter[int], share: float) -> float | None:
    buckets, wanted = sorted(orders_by_bucket), share * orders_by_bucket.total()
    orders = 0
    for bucket in buckets:
        orders += orders_by_bucket[bucket]
        if orders >= wanted:
            return round(seconds_in(bucket), 3)
    return None
