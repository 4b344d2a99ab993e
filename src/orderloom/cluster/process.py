"""This process, as one of those that `orderloom serve` runs."""

from collections.abc import Iterable

from prometheus_client import REGISTRY, Metric


class Process:
    """A process by itself, as under the harness or a mounted API. `serve` has a subclass."""

    down: Iterable[str] = ()
    """The roles of those of the server's processes that are being replaced."""

    async def metrics(self) -> list[Metric]:
        """What the server's processes have counted."""
        return list(REGISTRY.collect())

    def ask_for_replacement(self, reason: str) -> None:
        """Drain and end, if there is a parent to start another."""


current = Process()


def ask_for_replacement(reason: str) -> None:
    current.ask_for_replacement(reason)
