"""This process, as one of those that `orderloom serve` runs."""

from collections import Counter
from collections.abc import Iterable

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily

from orderloom.calls.runner import runner


class Process:
    """A process by itself, as under the harness or a mounted API. `serve` has a subclass."""

    down: Iterable[str] = ()
    """The roles of those of the server's processes that are being replaced."""

    async def metrics(self) -> list[Metric]:
        """What the server's processes have counted."""
        return own_metrics()


current = Process()


def own_metrics() -> list[Metric]:
    given_up = GaugeMetricFamily(
        "orderloom_calls_given_up",
        "Calls that are out of time and still run.",
        labels=["kind", "name"],
    )
    for labels, count in Counter(call.kind[:2] for call in runner().given_up).items():
        given_up.add_metric(labels, count)
    return [*REGISTRY.collect(), given_up]
