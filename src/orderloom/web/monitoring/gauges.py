"""Metrics of the whole system, read at each scrape. Every process reports the same ones."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from orderloom.cluster.nodes import list_nodes
from orderloom.errors import Unavailable
from orderloom.events.producers.cdc.slot import list_slots
from orderloom.events.producers.outbox import backlog
from orderloom.events.producers.relays import list_relays
from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.events.subscriptions.subscription import KINDS
from orderloom.orders.client.census import list_troubles, take_census
from orderloom.orders.dispatch.usage import list_limits
from orderloom.orders.machine.state import OrderStatus
from orderloom.runtime import Runtime
from orderloom.settings import ROLES

PATIENCE = 5
"""Seconds: half of Prometheus's own timeout, so that the rest of a scrape still arrives."""

_BROKER_PATIENCE = 2


class Families:
    """A Prometheus collector of what was read."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def read_gauges(runtime: Runtime) -> Families:
    """What cannot be read is left out, never reported as zero, and `orderloom_readable` says so."""
    readers = {
        "orders": _orders,
        "limits": _limits,
        "schedules": _schedules,
        "nodes": _nodes,
        "outbox": _outbox,
        "relays": _relays,
        "cdc": _cdc,
        "sources": _sources,
        "views": _views,
        "subscriptions": _subscriptions,
        "sinks": _sinks,
        "reactions": _reactions,
    }

    async def read(part: str) -> list[Metric] | None:
        with suppress(Unavailable, TimeoutError):
            return await asyncio.wait_for(readers[part](runtime), PATIENCE)
        return None

    parts = dict(zip(readers, await asyncio.gather(*map(read, readers)), strict=True))
    readable = {part: families is not None for part, families in parts.items()}
    return Families(
        [
            _family("readable", "Whether this part's gauges could be read.", ["part"], readable),
            *(family for families in parts.values() for family in families or ()),
        ]
    )


async def _orders(runtime: Runtime) -> list[Metric]:
    census = await take_census(runtime.db)
    flows = sorted({*runtime.app.flows.names, *(group.flow for group in census.groups)})
    by_status = {
        # Pruned orders stay in the count, so that a rise in FAILED is always the number of new
        # failures.
        (flow, status): census.count(flow=flow, status=status)
        + census.count("pruned", flow=flow, status=status)
        for flow in flows
        for status in OrderStatus
    }
    stuck = {flow: census.count("stuck", flow=flow) for flow in flows}
    waiting = {flow: census.count("waiting", flow=flow) for flow in flows}
    due = {flow: census.count("due", flow=flow) for flow in flows}
    ages = {flow: census.backlog_age(flow=flow) for flow in flows}
    retrying = dict.fromkeys(flows, 0)
    for trouble in await list_troubles(runtime.db):
        retrying[trouble.flow] = retrying.get(trouble.flow, 0) + trouble.orders - trouble.stuck
    unclaimed = await runtime.orders.unclaimed.counts()
    late = {flow: census.count("late", flow=flow) for flow in flows}
    paused = {flow: census.count("paused", flow=flow) for flow in flows}
    now = await runtime.db.now()
    pauses = {
        (each.flow, each.step or ""): (now - each.paused_at).total_seconds()
        for each in await runtime.orders.flows.pauses()
    }
    return [
        _family("orders_late", "Orders that are past their late_after.", ["flow"], late),
        _family("orders_paused", "Orders that a pause holds up.", ["flow"], paused),
        _family("pause_seconds", "How long a pause has lasted.", ["flow", "step"], pauses),
        _family("unclaimed_signals", "Signals that no order has.", ["flow", "signal"], unclaimed),
        _family("orders", "Orders in each status.", ["flow", "status"], by_status),
        _family("orders_needing_attention", "Orders that ask for a person.", ["flow"], stuck),
        _family("orders_retrying", "Orders whose last attempt failed.", ["flow"], retrying),
        _family("orders_waiting", "Orders that wait for a signal.", ["flow"], waiting),
        _family("backlog_orders", "Orders that are due and have no node.", ["flow"], due),
        _family("backlog_age_seconds", "How long the oldest has been due.", ["flow"], ages),
    ]


async def _limits(runtime: Runtime) -> list[Metric]:
    limits = await list_limits(runtime.db, runtime.app.flows.limits)
    of_limits = partial(_family_of_field, "limit", limits)
    waits = {limit.name: limit.longest_wait_seconds or 0 for limit in limits}
    return [
        of_limits("per_second", "How many attempts it lets start in a second."),
        of_limits("at_once", "How many attempts it lets run at once."),
        of_limits("in_use", "Orders that have passed it and are at work."),
        of_limits("waiting", "Orders that wait for it."),
        _family("limit_wait_seconds", "How long the oldest has waited.", ["limit"], waits),
    ]


async def _schedules(runtime: Runtime) -> list[Metric]:
    schedules = await runtime.schedules.list()
    of_schedules = partial(_family_of_field, "schedule", schedules)
    return [
        of_schedules("paused", "Whether an operator has paused it."),
        of_schedules("overdue_seconds", "How long ago its next tick was due."),
        of_schedules("failed_ticks", "Ticks that have failed and are being tried again."),
    ]


async def _nodes(runtime: Runtime) -> list[Metric]:
    alive = [node for node in await list_nodes(runtime.db) if node.alive]
    having = Counter(role for node in alive for role in node.roles)
    roles = ROLES if runtime.app.flows.names else ("web", "relay", "projector")
    slots = sum(node.capacity for node in alive)
    return [
        _family("nodes", "Live nodes with each role.", ["role"], {r: having[r] for r in roles}),
        _family("slots", "Orders that the live nodes can process at once.", [], {(): slots}),
        _family("slots_used", "Orders that they hold.", [], {(): sum(n.load for n in alive)}),
    ]


async def _outbox(runtime: Runtime) -> list[Metric]:
    outbox = await backlog(runtime.db)
    age = 0.0
    if outbox.length:
        # An event's own time may be backdated. It cannot have waited since before the relay's last
        # watermark, so use the later of the two times.
        times = [outbox.first_event_time, await _watermark(runtime, outbox.relay)]
        past = [time for time in times if time is not None and time <= outbox.now]
        age = outbox.now - max(past, default=-math.inf)
    return [
        _family("outbox_events", "Events not yet relayed.", [], {(): outbox.length or 0}),
        _family("outbox_age_seconds", "How long the oldest has waited.", [], {(): age}),
    ]


async def _watermark(runtime: Runtime, relay: str | None) -> float | None:
    with suppress(Unavailable, TimeoutError):
        for watermark in await asyncio.wait_for(runtime.log.watermarks(), _BROKER_PATIENCE):
            if watermark.relay == relay and watermark.time:
                return watermark.time.timestamp()
    return None


async def _relays(runtime: Runtime) -> list[Metric]:
    lags: dict[str, float] = {}
    for relay in await list_relays(runtime.log):
        if not relay.retired:
            # Two relays may share a name, and two series may not.
            lag = math.inf if relay.lag_seconds is None else relay.lag_seconds
            lags[relay.name] = max(lag, lags.get(relay.name, 0))
    return [_family("relay_lag_seconds", "The age of each relay's watermark.", ["relay"], lags)]


async def _cdc(runtime: Runtime) -> list[Metric]:
    slots = await list_slots(runtime.db)
    retained = {each.slot: each.retained_bytes for each in slots}
    lost = {each.slot: each.lost for each in slots}
    return [
        _family("cdc_retained_wal_bytes", "WAL that a slot keeps on disk.", ["slot"], retained),
        _family("cdc_slot_lost", "Whether the server has given up on a slot.", ["slot"], lost),
    ]


async def _sources(runtime: Runtime) -> list[Metric]:
    sources = await runtime.backfills.statuses()
    of_sources = partial(_family_of_field, "source", sources)
    stopped = {each.name: bool(each.backfill and each.backfill.error) for each in sources}
    return [
        of_sources("whole", "Whether it was read from its first event, or since a backfill."),
        of_sources("regressions", "Events with a lower version than an earlier one.", counter=True),
        _family(
            "source_backfill_stopped", "Whether its backfill failed or asks.", ["source"], stopped
        ),
    ]


async def _views(runtime: Runtime) -> list[Metric]:
    views = await runtime.views.statuses()
    of_views = partial(_family_of_field, "view", views)
    stopped = {view.name: bool(view.stopped) for view in views}
    unchecked = {v.name: len(v.reconciliation.unchecked) for v in views if v.reconciliation}
    progress = {
        (view.name, each.id): each.progress
        for view in views
        for each in view.generations
        if each.state in ("loading", "next") and each.behind is not None
    }
    return [
        of_views("version", "The live version."),
        of_views("lag_seconds", "How long ago the view's as_of is."),
        of_views("fresh", "Whether the lag is under the view's max_lag."),
        of_views("apply_delay_seconds", "Apply time minus event time, in the last batch."),
        of_views("dead_letters", "Events and rows that the view could not take."),
        of_views("drift", "Differences that were found, and not yet seen right."),
        of_views("skipped_events", "Events that no source knows.", "skipped", counter=True),
        of_views("gaps", "Versions that rose by more than one.", counter=True),
        of_views("conflicts", "Events of an equal version with other data.", counter=True),
        _family("view_stopped", "Whether it cannot read on in the log.", ["view"], stopped),
        _family("view_unchecked_sources", "Sources that the last check left.", ["view"], unchecked),
        _family("view_rebuild_progress", "From 0 to 1.", ["view", "generation"], progress),
    ]


async def _sinks(runtime: Runtime) -> list[Metric]:
    sinks = await runtime.subscriptions.statuses("sink")
    of_sinks = partial(_family_of_field, "sink", sinks)
    failing = {sink.name: sink.state == "failing" for sink in sinks}
    return [
        of_sinks("lag_seconds", "How long ago the sink's as_of is."),
        of_sinks("fresh", "Whether it works, and its lag is under its view's max_lag."),
        of_sinks("dead_letters", "Rows that it refuses."),
        of_sinks("drift", "Rows that were seen to be wrong in it, and not yet to be right."),
        of_sinks("rows_sent", "Rows and removals that it has taken.", "applied", counter=True),
        _family("sink_failing", "Whether its store or its function is failing.", ["sink"], failing),
    ]


async def _reactions(runtime: Runtime) -> list[Metric]:
    reactions = await runtime.subscriptions.statuses("reaction")
    of_reactions = partial(_family_of_field, "reaction", reactions)
    return [
        of_reactions("events", "Events that it has dealt with.", "applied", counter=True),
        of_reactions("waiting_events", "Events that it has still to run for.", "waiting"),
        of_reactions("retrying_events", "Those that have failed and are retried.", "retrying"),
    ]


async def _subscriptions(runtime: Runtime) -> list[Metric]:
    """Views have gauges of their own."""
    found = await runtime.subscriptions.statuses(*(kind for kind in KINDS if kind != "view"))

    def of_each(name: str, about: str, read: Callable[[SubscriptionStatus], Any]) -> Metric:
        values = {(each.kind, each.name): read(each) for each in found}
        return _family(f"subscription_{name}", about, ["kind", "name"], values)

    return [
        of_each("lag_seconds", "How long ago its as_of is.", lambda each: each.lag_seconds),
        of_each("dead_letters", "What it could not take.", lambda each: each.dead_letters),
        of_each("stopped", "Whether it cannot read on.", lambda each: bool(each.stopped)),
        of_each("held", "Whether a node works on it.", lambda each: bool(each.holder)),
    ]


def _family_of_field(
    kind: str, reports: Iterable[Any], name: str, about: str, field: str = "", counter: bool = False
) -> Metric:
    """`orderloom_KIND_NAME`, labelled by each report's name. `field` is `name` unless given."""
    values = {each.name: getattr(each, field or name) for each in reports}
    return _family(f"{kind}_{name}", about, [kind], values, counter=counter)


def _family(
    name: str,
    about: str,
    labels: Sequence[str],
    values: Mapping[Any, float | None],
    *,
    counter: bool = False,
) -> Metric:
    """`values` is keyed by a label's value, or by a tuple of them. None is "not known"."""
    kind = CounterMetricFamily if counter else GaugeMetricFamily
    family = kind(f"orderloom_{name}", about, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(list(map(str, key if isinstance(key, tuple) else [key])), value)
    return family
