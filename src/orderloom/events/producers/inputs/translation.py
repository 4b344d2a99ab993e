"""From an input's messages to events, and to the reasons why some could not be made."""

import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from orderloom.calls.guard import Guard, Overrun
from orderloom.codec.storable import check_name, check_size
from orderloom.db.pool import Connection
from orderloom.errors import Invalid, Unavailable
from orderloom.events import envelope
from orderloom.events.formats.framing import NeedsRegistry, Undecodable
from orderloom.events.log.protocol import Offsets
from orderloom.events.log.stream import Message
from orderloom.events.producers.inputs.definition import Event
from orderloom.events.producers.inputs.topics import place_of
from orderloom.events.sources.epochs import Marker

Alive = Callable[[], Awaitable[object]]
"""Renews the lease during long work."""


class Refused(Exception):
    """A message makes no event. The text quotes none of its values, which may be personal."""

    @classmethod
    def raised_by_function(cls, error: Exception) -> "Refused":
        if isinstance(error, NeedsRegistry):
            return WrongFormat(str(error))
        if isinstance(error, Undecodable):
            return cls(str(error))
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            field = "".join(map(str, first["loc"][:1])) or "it"
            return cls(f"The data does not fit {error.title}: {field} fails as {first['type']}.")
        # The first frame is the caller's here, and the second the user's function.
        frames = traceback.extract_tb(error.__traceback__)[1:2]
        where = "".join(f" at {Path(each.filename).name}:{each.lineno}" for each in frames)
        return cls(f"The input's function raised {type(error).__name__}{where}.")


class WrongFormat(Refused):
    """The fault may be that of a setting, which the text names, and not of this one message."""


@dataclass
class Translation:
    events: list[envelope.Event] = field(default_factory=list)
    markers: list[Marker] = field(default_factory=list)
    """They go to the log before the events."""
    refusals: list[tuple[Message, str]] = field(default_factory=list)
    wrong_formats: dict[str, str] = field(default_factory=dict)
    """Those of the refusals, by their messages' places."""
    write: Callable[[Connection], Awaitable[None]] | None = None
    """Stores what the translator must remember, once the log has the events."""
    leaves_work: bool = False
    """Whether it has given `at_the_end` something to do."""

    def add(self, message: Message, outcome: Iterable[envelope.Event] | Refused | Overrun) -> None:
        if isinstance(outcome, Overrun):
            self.refusals.append((message, f"The input's function {outcome}."))
        elif isinstance(outcome, Refused):
            self.refusals.append((message, str(outcome)))
            if isinstance(outcome, WrongFormat):
                self.wrong_formats[place_of(message)] = str(outcome)
        else:
            self.events += outcome


class Translator:
    def begin(self, offsets: Offsets) -> None:
        """Where in its topic the first messages will come from."""

    async def translate(
        self, messages: Sequence[Message], alive: Alive | None = None, *, again: bool = False
    ) -> Translation:
        """`again` is for a dead letter, which later messages may have overtaken."""
        raise NotImplementedError

    async def at_the_end(self) -> Translation | None:
        """What had to wait until all the partitions had been read up to the same moment."""
        return None

    def vouched_by(self, heartbeat: Message) -> datetime:
        """The time before which the producer had sent everything when it sent this."""
        return heartbeat.time


class FunctionTranslator(Translator):
    """For `@app.input`."""

    def __init__(
        self,
        name: str,
        function: Callable[[Message], object],
        check_type: Callable[[str], None],
        guard: Guard,
    ) -> None:
        self._name = name
        self._function = function
        self._check_type = check_type
        self._good_type = ""
        """The last that was checked."""
        self._guard = guard

    async def translate(
        self, messages: Sequence[Message], alive: Alive | None = None, *, again: bool = False
    ) -> Translation:
        translation = Translation()
        outcomes = await self._guard.map(
            self._events_of,
            messages,
            alive,
            work=f"input {self._name}",
            subject=attrgetter("topic", "partition", "position"),
        )
        for message, outcome in zip(messages, outcomes, strict=True):
            translation.add(message, outcome)
        return translation

    def _events_of(self, message: Message) -> list[envelope.Event] | Refused:
        try:
            made = self._function(message)
            events = [made] if isinstance(made, Event) else _listed(made)
        except Unavailable:
            raise
        except Exception as error:
            return Refused.raised_by_function(error)
        try:
            return [self._checked(event, message, number) for number, event in enumerate(events)]
        except Invalid as error:
            return Refused(f"The input's function returned an event that is refused: {error}")
        except ValueError:
            return Refused(
                "The input's function returned a key or data that JSON cannot hold, such as bytes "
                "that are no text. Turn those into text, as with .hex()."
            )

    def _checked(self, event: object, message: Message, number: int) -> envelope.Event:
        if not isinstance(event, Event):
            raise Invalid(f"it is a {type(event).__name__}, not an orderloom.Event")
        key, version, time = event.key, event.version, event.time or message.time
        if isinstance(key, bytes):
            key = key.decode()
        elif isinstance(key, (int, UUID)):
            key = str(key)
        by_place = f"{message.topic[:400]}:{place_of(message)}:{number}"
        event_id = by_place if event.id is None else str(event.id)
        if not event.type or event.type != self._good_type:
            check_name(event.type, "type", envelope.MAX_TYPE_LENGTH)
            self._check_type(event.type)
            self._good_type = event.type
        check_name(event_id, "id", envelope.MAX_KEY_LENGTH)
        if key is not None:
            check_name(key, "key", envelope.MAX_KEY_LENGTH)
        envelope.check_version(version)
        if not (isinstance(time, datetime) and time.tzinfo and 1 < time.year < 9999):
            raise Invalid.of({"time": "must be a datetime with a time zone"})
        data, time = _json_of(event.data), time.astimezone(UTC)
        return envelope.Event(event.type, key, version, data, time, self._name, event_id)


def _listed(made: object) -> list[object]:
    if isinstance(made, Iterable) and not isinstance(made, (str, Mapping, BaseModel)):
        return list(made)
    return [] if made is None else [made]


def _json_of(data: object) -> str | None:
    if data is None:
        return None
    if not isinstance(data, (dict, BaseModel)):
        if not isinstance(data, Mapping):
            raise Invalid.of({"data": "must be a model, a dict, or None for a deletion"})
        data = dict(data)
    text = to_json(data, inf_nan_mode="strings")
    check_size(text, "data")
    return text.decode()
