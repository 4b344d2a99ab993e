"""Telling a producer with a wrong setting from one stray message."""

from collections.abc import Sequence

from orderloom.events.log.protocol import LogBroken
from orderloom.events.log.stream import Message
from orderloom.events.producers.inputs.topics import place_of
from orderloom.events.producers.inputs.translation import Translation


class FormatWatch:
    def __init__(self) -> None:
        self._last_cause: str | None = None

    def check(self, messages: Sequence[Message], translation: Translation) -> None:
        """Stop the input at the second message in a row that has the same wrong format."""
        if not (translation.wrong_formats or self._last_cause):
            return
        for message in (each for each in messages if each.value):
            cause = translation.wrong_formats.get(place_of(message))
            if cause and cause == self._last_cause:
                raise LogBroken(
                    f"has messages in a form that is not read, such as the one at position "
                    f"{message.position} of partition {message.partition}. {cause.rstrip('.')}"
                )
            self._last_cause = cause
