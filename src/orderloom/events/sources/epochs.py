"""The markers on the log that frame a backfill, or say that a source is no longer whole.

An epoch is a time in microseconds: the moment as of which a backfill lists its source. A producer
is the `source` of its events. `NAME#PART` is a part of the producer `NAME`, such as one table.
"""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import ClassVar
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, ValidationError

from orderloom.events.envelope import BEGINNING, Event, Name, TypeName, Version
from orderloom.events.log.stream import EPOCH

BACKFILLER = "backfill/"
"""How the `source` starts of an event that is made from an export."""

_MICROSECOND = timedelta(microseconds=1)


def epoch_at(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


@lru_cache(maxsize=256)
def time_of(epoch: int) -> datetime:
    return EPOCH + epoch * _MICROSECOND


def is_among(producer: str, producers: Collection[str]) -> bool:
    return producer in producers or producer.partition("#")[0] in producers


class Marker(BaseModel):
    TYPE: ClassVar[str]

    types: list[TypeName]
    """The source's event types, without their versions. Its name may differ from app to app."""
    epoch: Version

    def as_event(self, sender: str) -> Event:
        # One key keeps a source's markers in order on Kafka. Without a version none is compacted.
        key, data = min(self.types), self.model_dump_json(exclude_defaults=True)
        return Event(self.TYPE, key, None, data, datetime.now(UTC), sender, str(uuid4()))


class Beginning(Marker):
    """It stands in every partition. What follows it wins over what stands before it."""

    TYPE = BEGINNING


class Closing(Marker):
    """It takes effect once a reader has reached `offsets` in every partition."""

    producers: list[Name] = []
    offsets: dict[int, int] = {}


class Clearing(Closing):
    """Deletes the producers' entities that are from before its epoch."""

    TYPE = "orderloom.Cleared.v1"

    keys: list[str] | None = None
    """Only these, whoever's they are, as a view's parts are keyed."""
    before_time: AwareDatetime | None = None
    before_version: Version | None = None
    """Where either is given, these two say which entities are older, and their epochs do not."""

    @property
    def is_by_epoch(self) -> bool:
        return self.before_time is None and self.before_version is None


class Ending(Closing):
    """The log has had all of the producers' entities since the epoch's beginning."""

    TYPE = "orderloom.Backfilled.v1"

    mends_until: Version = 0
    """It also makes up for the losses that were noticed after its epoch, up to this time."""


class Loss(Marker):
    """The log lacks some of a producer's changes from before its epoch."""

    TYPE = "orderloom.NotWhole.v1"

    producer: str
    """Empty where it is not known whose."""
    cause: str
    at_start: bool = False
    """Only entities from before the first event are lacking, which a partial source accepts."""


MARKERS = {kind.TYPE: kind for kind in (Beginning, Clearing, Ending, Loss)}


def marker_in(event: Event) -> Marker | None:
    with suppress(KeyError, ValidationError):
        return MARKERS[event.type].model_validate_json(event.data or "")
    return None
