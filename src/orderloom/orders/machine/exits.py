"""What the steps' funnel is told when an order leaves a step."""

from math import expm1, log1p
from typing import Literal

Way = Literal["passed", "skipped", "failed", "cancelled"]

_BUCKETS_PER_E = 20
"""Each bucket of time is 5% longer than the one before. Buckets are stored, so this must stay."""


def exit_line(step: str, way: Way, seconds: float) -> str:
    """As the SQL function `counted_exits` reads it."""
    bucket = int(log1p(seconds * 1000) * _BUCKETS_PER_E) if seconds > 0 else 0
    return f"{way} {bucket} {step}\n"


def seconds_in(bucket: int) -> float:
    return expm1((bucket + 0.5) / _BUCKETS_PER_E) / 1000
