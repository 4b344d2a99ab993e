"""What each process counts of its own work on orders."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import accumulate

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from orderloom.calls.call import Kind

submitted = Counter("orderloom_orders_submitted", "Orders accepted by this process.", ["flow"])
ended = Counter("orderloom_orders_ended", "Orders ended by this process.", ["flow", "status"])
takeovers = Counter("orderloom_takeovers", "Blocked orders taken back by this process.")

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, math.inf)


class _AttemptSeconds(Collector):
    """A histogram without locks, which would cost more than an empty step. One loop writes it."""

    def __init__(self) -> None:
        self._series: dict[tuple[Kind, str], list[float]] = {}
        """By function and outcome: the count in each bucket, and then the sum."""

    def observe(self, seconds: float, kind: Kind, outcome: str) -> None:
        series = self._series.get((kind, outcome))
        if series is None:
            series = self._series[kind, outcome] = [0.0] * (len(_BUCKETS) + 1)
        series[bisect_left(_BUCKETS, seconds)] += 1
        series[-1] += seconds

    def collect(self) -> list[HistogramMetricFamily]:
        family = HistogramMetricFamily(
            "orderloom_step_duration_seconds",
            "How long attempts took.",
            labels=["flow", "step", "operation", "outcome"],
        )
        for (kind, outcome), (*counts, total) in list(self._series.items()):
            work, _, step = kind.part.partition(" ")
            buckets = zip(map(floatToGoString, _BUCKETS), accumulate(counts), strict=True)
            family.add_metric([kind.name, step, work, outcome], list(buckets), total)
        return [family]


attempt_seconds = _AttemptSeconds()
REGISTRY.register(attempt_seconds)


@cache
def count_ending(flow: str, status: str) -> Callable[[], None]:
    return ended.labels(flow, status).inc
