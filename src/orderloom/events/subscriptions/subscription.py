"""What names a subscription, and how its offsets are stored and compared."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, TypeAdapter

Kind = Literal["view", "reaction", "sink", "input", "erasure"]
KINDS: tuple[Kind, ...] = get_args(Kind)

OFFSETS: TypeAdapter[dict[Any, int]] = TypeAdapter(
    dict[Annotated[int | str, Field(union_mode="left_to_right")], int]
)
"""A follower of the log has partitions for keys. Any other may use text, such as `payments/0`."""


@dataclass(frozen=True)
class Subscription:
    id: int
    """Unique in its database. A view's subscription has the id of its generation."""
    kind: Kind
    name: str
    current: bool = True
    """False for one that is only kept in reserve, as a view's previous generation is."""
    partition: int = 0
    """A view's first partition stands for the whole generation, and has its dead letters."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def reached(offsets: Mapping[Any, int], target: Mapping[Any, int]) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in target.items())
