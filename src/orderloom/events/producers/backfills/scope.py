"""Whose entities an export lists, and so which ones its silence may delete. No I/O.

Events name their producer, and exports do not. So a sample of what a view holds is compared with
what the export lists.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from orderloom.events.sources.epochs import BACKFILLER


@dataclass(frozen=True)
class ProducerCensus:
    """A source's entities in a view. Those from before producers were recorded are under ""."""

    sample: Mapping[str, str] = field(default_factory=dict)
    """The keys of some of each producer's parts, at random, with that producer."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """By producer."""

    def unlisted(self, producers: Collection[str], listed: Collection[str]) -> tuple[int, int]:
        """About how many of the producers' entities are not `listed`, and how many they have."""
        drawn, hits = self.counts(listed)
        theirs = drawn.keys() & set(producers)
        lacking = sum(self.sizes[each] * (1 - hits[each] / drawn[each]) for each in theirs)
        return round(lacking), sum(self.sizes[each] for each in theirs)

    def counts(self, listed: Collection[str]) -> tuple[Counter[str], Counter[str]]:
        """By producer, the size of its sample, and how many of those are `listed`."""
        return Counter(self.sample.values()), Counter(self.sample[key] for key in listed)


@dataclass(frozen=True)
class Scope:
    label: str
    """The producer of the entities that only a backfill has brought."""
    presumed: frozenset[str]
    """Those that the app's declarations point to."""
    named: bool = False
    """Somebody has said that the export is of the `presumed`, and of no other."""
    foreign: frozenset[str] = frozenset()
    """Other deployments on the log."""
    is_of_others: bool = False
    """Whether the export may read another service's tables, and not this database."""

    def producers(
        self, census: ProducerCensus, listed: Collection[str], *, guess: bool = True
    ) -> set[str]:
        """`listed` are the keys of the census's sample that the export has.

        With `guess`, an export that lists nothing of the source's only producer is still its own.
        """
        drawn, hits = census.counts(listed)
        live = drawn.keys() - {self.label, ""}
        foreign = self.foreign | {each for each in live if each.startswith(BACKFILLER)}
        # Two deployments may share a few keys, and that must not hand one the other's entities.
        shown = {p for p in live if hits[p] > (drawn[p] / 2 if p in foreign else 0)}
        producers = {self.label, *self.presumed}
        if shown and not self.named:
            producers = producers - live | shown
        elif guess and not self.named and (self.is_of_others or not hits):
            candidates = live if self.is_of_others and not hits else live - foreign
            producers |= candidates if len(candidates) == 1 else set()
        return producers | {""} if live <= producers else producers

    def in_doubt(
        self, census: ProducerCensus, listed: Collection[str], producers: Collection[str]
    ) -> str | None:
        """The one of `producers` that is only a guess. It may as well be a second producer."""
        drawn, hits = census.counts(listed)
        unlisted = drawn.keys() - hits.keys() - {self.label, "", *self.presumed}
        return next((each for each in unlisted if each in producers), None) if hits else None


def whose_are_they(source: str, producer: str, census: ProducerCensus) -> str:
    return (
        f"The export of {source} lists none of the {census.sizes[producer]:,} entities that came "
        f"from {producer}. Nothing was deleted. If they are this export's and have gone, run "
        f"`orderloom backfill {source} --confirm`. If {producer} is another producer, name the "
        "export's own with --producer or producer=."
    )
