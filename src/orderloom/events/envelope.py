"""What travels on a log, and beside it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json

from orderloom.errors import Invalid

MAX_TYPE_LENGTH = 200
MAX_KEY_LENGTH = 512
"""Of an entity's key, and of an event's id and source."""
VERSIONS = range(-(2**63), 2**63)

Name = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH, pattern=r"^[^\x00]*$")]
Version = Annotated[int, Field(ge=VERSIONS[0], le=VERSIONS[-1])]
TypeName = Annotated[Name, Field(max_length=MAX_TYPE_LENGTH)]

BEGINNING = "orderloom.EpochBegan.v1"
"""The type of an event that a log puts into each of its partitions."""

REFUSAL = '"Not relayed: '
"""How the data begins of an event that could not be relayed.

That data is a JSON string with the cause. No source accepts it, so the event becomes a dead letter.
"""


def refusal(cause: str) -> str:
    return REFUSAL + to_json(cause).decode()[1:]


def check_version(version: object) -> None:
    if not (version is None or (type(version) is int and version in VERSIONS)):
        raise Invalid.of({"version": "must be a whole number that fits a bigint"})


def composite_key(values: Iterable[object]) -> str:
    """The values joined by `/`, with `%` and `/` in them percent-encoded."""
    return "/".join([str(value).replace("%", "%25").replace("/", "%2F") for value in values])


@dataclass(slots=True)
class Event:
    """The full state of one entity at one version."""

    type: str
    key: str | None
    version: int | None
    data: str | None
    """JSON text, or None where the entity was deleted."""
    time: datetime | None
    source: str
    id: str
    epoch: int | None = None
    """Set where a backfill has published it. 0 is a live event that a backfill repeats."""

    def too_large_for(self, what: str) -> "Event":
        """What travels in its place, so that it becomes a dead letter and holds nothing up."""
        return replace(self, data=refusal(f"it is too large for {what}"))


def columns(events: Sequence[Event]) -> Iterator[tuple[Any, ...]]:
    """One array for each of `Event`'s fields but `epoch`, in their order, for SQL's `unnest`."""
    rows = ((e.type, e.key, e.version, e.data, e.time, e.source, e.id) for e in events)
    return zip(*rows, strict=True)


@dataclass(frozen=True, slots=True)
class Watermark:
    """Everything that a relay could see at `time` stands before `offsets`.

    A log keeps only each relay's latest, apart from the events, so an idle log does not grow.
    """

    relay: str
    name: str
    """The relay's service, for people. Unlike `relay` it may change, or be shared."""
    time: datetime | None
    """None for a relay that is known and has promised nothing yet."""
    retired: bool = False
    offsets: dict[int, int] = field(default_factory=dict)
    """Filled in by the log."""
    types: tuple[str, ...] | None = None
    """Those that the relay can bring, without their versions. None is any."""
    noted: datetime | None = None
    """A time that the relay has recorded in its own database, which a restore takes back."""


@dataclass(slots=True)
class Unreadable:
    """A message that another producer put on a broker, and that is not a CloudEvent."""

    cause: str
    body: bytes
