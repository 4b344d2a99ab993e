"""One generation of a view, and the names that its statements need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import asyncpg

from orderloom.events.subscriptions.subscription import Subscription
from orderloom.views.definition.columns import Column, quote
from orderloom.views.definition.shape import Shape, read_shape
from orderloom.views.reports import GenerationState

TABLES = ("rows", "parts", "links", "queue", "terms", "entries", "seats", "index_words")


@dataclass(frozen=True, eq=False)
class Generation:
    id: int
    view: str
    version: int
    state: GenerationState
    shape: Shape
    partitions: int

    @classmethod
    def of(cls, row: asyncpg.Record) -> Self:
        shape = read_shape(row["definition"])
        return cls(row["id"], row["view"], row["version"], row["state"], shape, row["partitions"])

    def __str__(self) -> str:
        return f"generation {self.id} of {self.view}"

    @cached_property
    def subscription(self) -> Subscription:
        return Subscription(self.id, "view", self.view, current=self.state != "previous")

    @property
    def partition_of(self) -> str:
        """SQL for the partition that a `row_key` in the queue belongs to."""
        if self.partitions == 1:
            return "0"
        # The empty key stands for origins that are still to be derived, which the first one does.
        return f"(CASE row_key WHEN '' THEN 0 ELSE abs(hashtext(row_key) % {self.partitions}) END)"

    def table(self, name: str) -> str:
        return f"orderloom.view_{self.id}_{name}"

    def sql(self, statement: str, **fragments: str) -> str:
        """Fill in `{rows}` and the other tables, and lists of its columns. Never a user's text."""
        return statement.format_map(self._names | fragments)

    @cached_property
    def _names(self) -> dict[str, str]:
        fields = [column.quoted for column in self.shape.columns]
        packed = self.shape.packed_words
        return {
            **{name: self.table(name) for name in TABLES},
            "generation": str(self.id),
            "partitions": str(self.partitions),
            "partition_of": self.partition_of,
            "sql_view": f"orderloom_views.{quote(self.view)}",
            "shown": ", ".join(["key", *fields]),
            "fields": "".join(f"_fields.{name}, " for name in fields),
            "columns": ", ".join([*fields, "_words"]),
            "excluded": ", ".join(map(_newer, [*self.shape.columns, Column("_words", "jsonb")])),
            # An index that is not packed is one in which each row is a block of its own.
            "block": "block" if packed else "key",
            "word_tables": f"{self.table('entries')}, {self.table('seats')}"
            if packed
            else self.table("terms"),
        }


def _newer(column: Column) -> str:
    """A large value that has not changed is kept, or PostgreSQL would store it once more."""
    old, new = f"_stored.{column.quoted}", f"excluded.{column.quoted}"
    if column.type not in ("text", "jsonb"):
        return new
    return f"CASE WHEN record_image_eq(ROW({old}), ROW({new})) THEN {old} ELSE {new} END"
