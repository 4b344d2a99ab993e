"""Annotations for the fields of a source, and of a flow's details."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    """The field receives the entity's key."""


@dataclass(frozen=True)
class EventTime:
    """The field receives the event's time."""


@dataclass(frozen=True)
class Personal:
    """The field is erased with its person, and so must be nullable.

    The person is the entity's key, or the value of the field that `of` names.
    """

    of: str | None = None
