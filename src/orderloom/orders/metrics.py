"""What each process counts of its own work on orders."""

from collections.abc import Callable
from functools import cache

from prometheus_client import Counter, Histogram

submitted = Counter("orderloom_orders_submitted", "Orders accepted by this process.", ["flow"])
ended = Counter("orderloom_orders_ended", "Orders ended by this process.", ["flow", "status"])
takeovers = Counter("orderloom_takeovers", "Blocked orders taken back by this process.")
attempt_seconds = Histogram(
    "orderloom_step_duration_seconds",
    "How long attempts took.",
    ["flow", "step", "operation", "outcome"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60),
)


@cache
def observe_attempt(flow: str, step: str, operation: str, outcome: str) -> Callable[[float], None]:
    """Cached, because looking up a label set costs more than an empty step."""
    return attempt_seconds.labels(flow, step, operation, outcome).observe


@cache
def count_ending(flow: str, status: str) -> Callable[[], None]:
    return ended.labels(flow, status).inc
