"""Where a generation stands in the views that it reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.views.definition.shape import views_below
from orderloom.views.generations.generation import Generation

WANTED_FOR = 14 * 86_400.0
"""Seconds for which a feed goes on after its last reader. It is asked for again at half of that."""

_sql = Statements(__file__)


class Lower(NamedTuple):
    """The live generation of a view that is read, at one moment."""

    view: str
    generation: int
    head: int | None
    """None until its feed has been opened."""
    kept_from: int | None
    wanted: bool
    """Whether its feed goes on for long enough."""
    as_of: datetime | None
    mixed_at: datetime | None
    stale_because: str | None
    stopped: str | None


class Place(NamedTuple):
    """A row of `view_reads`, whose migration explains each field."""

    lower: int | None
    position: int
    settled: int
    filled_to: str | None
    as_of: datetime | None
    mixed_at: datetime | None
    stale_because: str | None
    cause: str | None

    @property
    def filled(self) -> bool:
        return self.lower is not None and self.filled_to is None

    def has_all_of(self, lower: Lower) -> bool:
        """Whether it has taken every row as it was at that moment, or later."""
        filled = self.lower == lower.generation and self.filled_to is None
        return filled and lower.head is not None and self.settled >= lower.head

    def continues(self, lower: Lower) -> bool:
        """Whether that feed has every change that came after this place."""
        kept = (lower.kept_from or 0) <= self.position <= (lower.head or 0)
        return kept and self.lower == lower.generation


@dataclass(frozen=True)
class Read:
    lower: Lower
    place: Place

    def has_reached(self, earlier: Lower) -> bool:
        """After a switch, or before the feed was opened, only all that there is now will do."""
        comparable = earlier.generation == self.lower.generation and earlier.head is not None
        return self.place.has_all_of(earlier if comparable else self.lower)

    @property
    def is_level(self) -> bool:
        """Whether it has every row and says how fresh they are, or else has stopped."""
        place, lower = self.place, self.lower
        dated = place.as_of is not None or lower.as_of is None
        same = dated and place.stale_because == lower.stale_because
        return place.cause is not None or (same and place.has_all_of(lower))


async def reads_of(db: Connection | Database, generation: Generation) -> dict[str, Read]:
    """By the name of each view that it reads."""
    if not (names := generation.shape.lower_views):
        return {}
    rows, width = await db.fetch(_sql.of, generation.id, names, WANTED_FOR / 2), len(Lower._fields)
    return {row["view"]: Read(Lower(*row[:width]), Place(*row[width:])) for row in rows}


async def save(connection: Connection, generation: Generation, view: str, place: Place) -> None:
    await connection.execute(_sql.save, generation.id, view, *place)


def chain_of(generation: Generation, stored: Iterable[Generation]) -> list[Generation]:
    """The live generations whose rows reach it, each after those that it reads, and then itself."""
    live = {each.view: each for each in stored if each.state == "live"}
    below = views_below(generation.shape, {name: each.shape for name, each in live.items()})
    return [*(live[name] for name in below), generation]


def lowest_first(stored: Sequence[Generation]) -> list[Generation]:
    return sorted(stored, key=lambda each: len(chain_of(each, stored)))
