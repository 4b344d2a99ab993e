"""Metrics for Prometheus."""

import asyncio

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from orderloom.cluster import process
from orderloom.declarations import Declarations
from orderloom.orders import metrics
from orderloom.web.access import Connected, needs
from orderloom.web.monitoring.gauges import Families, read_gauges
from orderloom.web.routers import Routers


class _Exposition(PlainTextResponse):
    media_type = "text/plain; version=0.0.4"


def add_routes(routers: Routers, app: Declarations) -> None:
    # A counter that first appears at 1 hides that rise from `rate` and `increase`.
    for flow in app.flows.names:
        metrics.submitted.labels(flow)
        for status in ("COMPLETE", "FAILED"):
            metrics.ended.labels(flow, status)

    # A scraper may add query parameters of its own.
    @routers.any_query.get("/metrics", tags=["health"], response_class=PlainTextResponse)
    @needs("monitor", "metrics")
    async def get_metrics(runtime: Connected) -> Response:
        """What this server's processes have counted, and gauges of the whole system."""
        counts, gauges = await asyncio.gather(process.current.metrics(), read_gauges(runtime))
        return _Exposition(generate_latest(Families(counts)) + generate_latest(gauges))
