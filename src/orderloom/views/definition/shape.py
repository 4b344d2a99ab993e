"""A view's definition as data. It is stored with each generation, and outlives the code."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from pydantic import TypeAdapter

from orderloom.privacy.erased import Privacy
from orderloom.privacy.personal import PersonalField
from orderloom.views.definition.columns import KEY, Column

JoinName = Literal["One", "Many", "Lookup", "History", "Sum", "Count", "Origin"]

Role = Literal["entity", "event", "origin", "derived", "regrouped", "total"]
"""What a parameter's parts are. A `Many` with a computed `by` has regrouped copies of origins."""


@dataclass(frozen=True)
class PartShape:
    """What is known of a view's parameter without its code."""

    number: int
    """Its parts have this in their column `slot`."""
    name: str
    join: JoinName
    on: str | None
    """A Lookup's `via`, or the `by` of a Many or of a total."""
    source: str
    versioned: bool
    types: tuple[str, ...]
    """The source's event types, without their versions."""
    fields: tuple[str, ...]
    privacy: Privacy
    role: Role = "entity"
    impersonal: tuple[tuple[str, tuple[PersonalField, ...]], ...] = ()
    """Per event type of a history, the fields that are personal only in its other types."""
    field: str | None = None
    """What a Sum adds up."""
    view: str | None = None
    """The view whose rows its parts are copies of."""
    inherits_personal: bool = False
    """Whether those rows are made from personal fields."""

    @property
    def has_the_rows_key(self) -> bool:
        """Any other part finds its row by its `row_key`, or through a link if at all."""
        return self.join in ("One", "Sum", "Count")

    def privacy_of(self, data: Any) -> Privacy:
        """For one part, as parsed JSON."""
        for event_type, others in self.impersonal:
            if isinstance(data, dict) and data.get("$type") == event_type:
                own = tuple(each for each in self.privacy.fields if each not in others)
                return replace(self.privacy, fields=own)
        return self.privacy


@dataclass(frozen=True)
class Shape:
    columns: tuple[Column, ...]
    nested: tuple[str, ...]
    """The fields inside its JSON columns."""
    indexes: tuple[tuple[str, ...], ...]
    search: tuple[str, ...]
    max_lag: float
    parameters: tuple[PartShape, ...]
    packed_words: bool = False
    """Whether its search index lists rows by blocks. One from release 0.2.0 has each key."""

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in (KEY, *self.columns)}

    @cached_property
    def lower_views(self) -> list[str]:
        """The views that it reads."""
        return sorted({each.view for each in self.parameters if each.view})

    @cached_property
    def sources(self) -> list[str]:
        """Those whose events it reads. A view that has none does not read the log."""
        return sorted({each.source for each in self.parameters if each.types})

    def changes_from(self, stored: "Shape") -> list[str]:
        """What differs in a way that needs a new generation."""
        ours, theirs = self._outline(), stored._outline()
        return [
            *(f"{line} is new" for line in sorted(ours - theirs)),
            *(f"{line} is gone" for line in sorted(theirs - ours)),
        ]

    def _outline(self) -> set[str]:
        # The types of a source's fields are left out. Loosening one is how a dead letter is mended,
        # and must not need a new version.
        return {
            *(f"column {column.name} ({column.type})" for column in self.columns),
            *(f"row field {path}" for path in self.nested),
            *(f"index ({', '.join(index)})" for index in self.indexes),
            *(f"search in {name}" for name in self.search),
            *(f"part {s.name}, {s.join}({s.on or ''}) of {s.source}," for s in self.parameters),
            *(f"sum {s.name} of {s.field}" for s in self.parameters if s.field),
            *(f"{s.role} part {s.name}" for s in self.parameters if s.role != "entity"),
            *(f"unversioned source {s.source}" for s in self.parameters if not s.versioned),
            *(f"event type {name}" for stored in self.parameters for name in stored.types),
            *(f"source field {s.source}.{path}" for s in self.parameters for path in s.fields),
        }


def views_below(shape: Shape, shapes: Mapping[str, Shape]) -> list[str]:
    """The views whose rows reach it, however far down, each after those that it reads."""
    found, seen = [], set[str]()

    def visit(upper: Shape) -> None:
        for name in upper.lower_views:
            if name in shapes and name not in seen:
                seen.add(name)
                visit(shapes[name])
                found.append(name)

    visit(shape)
    return found


_SHAPES = TypeAdapter(Shape)


@lru_cache(maxsize=256)
def read_shape(stored: str) -> Shape:
    return _SHAPES.validate_json(stored)


def write_shape(shape: Shape) -> str:
    return _SHAPES.dump_json(shape).decode()
