"""Parts: the newest state of each entity, and how events become candidates for that."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from orderloom.codec.keys import key_text
from orderloom.codec.roundtrip import read_state, write_state
from orderloom.db.pool import Connection
from orderloom.errors import Invalid
from orderloom.events.envelope import MAX_KEY_LENGTH, Event, composite_key
from orderloom.events.sources.source import Source, part_key, type_version
from orderloom.events.subscriptions.letters import digest_of
from orderloom.privacy.erased import Erased, anyone_erased
from orderloom.views.definition.joins import By, History, Many
from orderloom.views.definition.keys import respelt
from orderloom.views.definition.parameters import Parameter
from orderloom.views.definition.shape import PartShape
from orderloom.views.definition.view_source import ViewSource

_BACKFILLED = 2**30
"""Added to the rank of a part that a backfill has brought, which wins over an equal version."""

TO_DERIVE = ""
"""In an origin's `row_key`, which no row can have: what it yields has to be made anew."""

PartId = tuple[int, str]
"""A parameter's number and a key."""

_EVENT_TYPE = re.compile(r'\{"\$type":("(?:[^"\\]|\\.)*"),?')
_TOMBSTONE = 2**63 - 1
_LONGEST_KEY_BYTES = 4 * MAX_KEY_LENGTH


# Structs, because each event makes several, and they are made several times faster.
class Head(Struct, gc=False):
    """What is stored of an entity, without its data."""

    version: int
    rank: int
    digest: int
    row_key: str | None
    epoch: int
    voided: int | None
    time: datetime | None
    producer: str | None


class Lineage(Struct, frozen=True, gc=False):
    """Where a part has come from. `Precedence` explains the fields."""

    epoch: int | None = None
    voided: int | None = None
    time: datetime | None = None
    producer: str | None = None


_AS_IT_WAS = Lineage()


class Part(Struct):
    parameter: int
    """The number of the view's parameter that takes it."""
    key: str
    version: int
    rank: int
    data: str | None
    row_key: str | None = None
    subject: str | None = None
    state: BaseModel | None = None
    """`data` as its model, where that is at hand."""
    event: Event | None = None
    lineage: Lineage = _AS_IT_WAS
    digest: int = 0
    """Of `data`. It is worked out, and never given."""

    def __post_init__(self) -> None:
        self.digest = _TOMBSTONE if self.data is None else digest_of(self.data)

    @property
    def entity_key(self) -> str:
        return self.subject or self.key


def link_to(parameter: int, key: str) -> int:
    return digest_of(f"{parameter} {key}")


def check_key(key: str, what: str) -> None:
    if len(key) > MAX_KEY_LENGTH or "\0" in key:
        raise Invalid(f"{what} has a NUL or over {MAX_KEY_LENGTH} characters")


def group_of(state: object, by: By) -> str | None:
    """The key of the row that an entity belongs to. None if one of the values is."""
    if isinstance(by, str):
        key = key_text(getattr(state, by))
    else:
        values = [getattr(state, name) for name in by]
        key = None if None in values else composite_key(key_text(each) or "" for each in values)
    if key:
        check_key(key, f"{by}: cannot be a row's key: it")
    return key or None


def row_key_of(parameter: Parameter, key: str, state: object) -> str | None:
    """For a One or a Lookup, it is None unless the producer spells the key in another way."""
    if isinstance(parameter.join, Many):
        return group_of(state, parameter.join.by)
    joined_by = respelt(key, parameter.key_kinds)
    return joined_by if joined_by != key or isinstance(parameter.join, History) else None


def share_number(number: int) -> int:
    """The slot in which each origin's share of total `number` is stored.

    Given such a slot, it returns the total's number.
    """
    return -1 - number


def make_part(parameter: Parameter, event: Event, state: BaseModel | None) -> Part:
    """Raises `Invalid` if it cannot be kept."""
    source, join = parameter.source, parameter.join
    key, data, row_key = part_key(source, event), None, None
    if not source.whole_state and len(key.encode()) > _LONGEST_KEY_BYTES:
        names = "key and type" if source.versioned else "id and source"
        raise Invalid(f"The event's {names} are over {_LONGEST_KEY_BYTES} bytes together")
    if state is not None:
        upcast = event.type in source.reader_of(event.type).upcasters
        data, state = write_state(state, None if upcast else event.data)
        row_key = row_key_of(parameter, event.key or "", state)
        if isinstance(join, History):
            tag = to_json({"$type": source.type_of(state)}).decode()
            data = tag if data == "{}" else f"{tag[:-1]},{data[1:]}"
    return Part(
        parameter.number,
        key,
        (event.version or 0) if source.versioned else 0,
        type_version(event.type) + (0 if event.epoch is None else _BACKFILLED),
        data,
        row_key,
        None if source.whole_state else event.key,
        state,
        event,
    )


def state_in(source: Source, data: str) -> BaseModel:
    """A part's data as its model. An event of a history starts by saying which that is."""
    if isinstance(source, ViewSource):
        return source.read(data)
    if data.startswith('{"$type"') and (tag := _EVENT_TYPE.match(data)):
        return read_state(source.reader_of(from_json(tag[1])).model, "{" + data[tag.end() :])
    return read_state(source.model, data)


def parsed(data: str | None) -> Any:
    """None for a tombstone, and for a part that was spoilt by hand, which must stall nothing."""
    try:
        return from_json(data or "null")
    except ValueError:
        return None


async def blank_parts(
    connection: Connection,
    parameters: Sequence[PartShape],
    parts: Iterable[Part],
) -> list[Part]:
    """Blank them in place against the record of erasures, and return those that changed."""
    rules = [stored.privacy for stored in parameters]
    personal = [part for part in parts if part.data and rules[part.parameter].fields]
    if not personal or not await anyone_erased(connection):
        return []
    contents = [(part, parsed(part.data)) for part in personal]
    erased = await Erased.among(
        connection,
        {
            who
            for part, data in contents
            for who in rules[part.parameter].subjects(data, part.entity_key)
        },
    )
    changed = []
    for part, data in contents if erased else ():
        if parameters[part.parameter].privacy_of(data).blank(data, part.entity_key, erased):
            part.data, part.state = to_json(data).decode(), None
            part.digest = digest_of(part.data)
            parameter = parameters[part.parameter]
            if part.row_key and parameter.join == "Many" and data.get(parameter.on) is None:
                part.row_key = None
            changed.append(part)
    return changed
