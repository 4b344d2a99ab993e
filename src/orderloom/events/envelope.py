"""What travels on a log."""

from dataclasses import dataclass
from datetime import datetime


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


@dataclass(slots=True)
class Watermark:
    """Everything that `relay` could see at `time` stands before this in the partition."""

    relay: str
    time: datetime


@dataclass(slots=True)
class Unreadable:
    """A message that another producer put on a broker, and that is not a CloudEvent."""

    cause: str
    body: bytes
