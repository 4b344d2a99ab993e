"""What travels on a log, and beside it."""

from dataclasses import dataclass, field
from datetime import datetime

MAX_TYPE_LENGTH = 200
MAX_KEY_LENGTH = 512
"""Of an entity's key, and of an event's id and source."""
VERSIONS = range(-(2**63), 2**63)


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


@dataclass(slots=True)
class Unreadable:
    """A message that another producer put on a broker, and that is not a CloudEvent."""

    cause: str
    body: bytes
