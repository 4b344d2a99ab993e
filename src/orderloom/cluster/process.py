"""This process, as one of those that `orderloom serve` runs."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily

from orderloom.calls.runner import runner


class Errand(NamedTuple):
    method: str
    """Its path from a runtime, as in "views.reconcile"."""
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    async def run(self, runtime: object) -> Any:
        return await attrgetter(self.method)(runtime)(*self.arguments, **self.options)


class Process:
    """A process by itself, as under the harness or a mounted API. `serve` has a subclass."""

    down: Iterable[str] = ()
    """The roles of those of the server's processes that are being replaced."""

    async def metrics(self) -> list[Metric]:
        """What the server's processes have counted."""
        return own_metrics()

    async def carry_out(self, errand: Errand, runtime: object) -> Any:
        return await errand.run(runtime)


current = Process()


async def apart_from_orders(runtime: object, method: str, *arguments: Any, **options: Any) -> Any:
    """For a request that calls the function of a view, a reaction, an export or the like.

    That may hang or crash, so under `serve` it runs in a child that follows the log.
    """
    return await current.carry_out(Errand(method, arguments, options), runtime)


def own_metrics() -> list[Metric]:
    given_up = GaugeMetricFamily(
        "orderloom_calls_given_up",
        "Calls that are out of time and still run.",
        labels=["kind", "name"],
    )
    for labels, count in Counter(call.kind[:2] for call in runner().given_up).items():
        given_up.add_metric(labels, count)
    return [*REGISTRY.collect(), given_up]
