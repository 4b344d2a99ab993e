"""Adding up the metrics of the server's children."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

Sample = tuple[str, dict[str, str], float]

_ADDED_UP = ("counter", "histogram", "summary")


class Family(TypedDict):
    type: str
    help: str
    samples: list[Sample]


Counts = dict[str, Family]
"""One process's metrics, by name."""


def totals(processes: Iterable[Counts]) -> Counts:
    """The sums of what only ever rises."""
    families: Counts = {}
    sums: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
    for counts in processes:
        for name, family in counts.items():
            if family["type"] in _ADDED_UP:
                families[name] = {**family, "samples": []}
                for sample, labels, value in family["samples"]:
                    if sample != f"{name}_created":
                        key = name, sample, tuple(sorted(labels.items()))
                        sums[key] = sums.get(key, 0) + value
    for (name, sample, pairs), value in sums.items():
        families[name]["samples"].append((sample, dict(pairs), value))
    return families


def combined(running: Mapping[str, Counts], ended: Counts) -> Counts:
    """Gauges cannot be added up, so each gets the label `process`.

    The totals keep what `ended` children counted. Prometheus would take a fall for a restart of the
    whole server, and count the other children's work again.
    """
    families = totals([ended, *running.values()])
    for process, counts in running.items():
        for name, family in counts.items():
            if family["type"] not in _ADDED_UP:
                families.setdefault(name, {**family, "samples": []})["samples"] += [
                    (sample, {**labels, "process": process}, value)
                    for sample, labels, value in family["samples"]
                ]
    return families
