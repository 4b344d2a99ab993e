"""The messages of PostgreSQL's logical replication protocol, version 1, with values as text."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from typing import NamedTuple

from orderloom.events.producers.cdc.slot import NeedsSnapshot

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)

Values = list[str | None]


class RelationColumn(NamedTuple):
    name: str
    type_id: int


@dataclass(frozen=True)
class Relation:
    """Comes before a table's first change, and again when the table was altered."""

    id: int
    full_identity: bool
    columns: tuple[RelationColumn, ...]


@dataclass(frozen=True)
class WalChange:
    """An insert has no `old`, and a delete no `new`."""

    relation: int
    old: Values | None
    new: Values | None


@dataclass(frozen=True)
class Truncate:
    relations: list[int]


@dataclass(frozen=True)
class Commit:
    end: int
    time: datetime


def decode(message: bytes) -> Relation | WalChange | Truncate | Commit | None:
    """None for the kinds that say nothing of rows."""
    read = _Fields(message)
    match read.tag():
        case b"R":
            relation, _schema, _name, identity = (
                read.number(4),
                read.name(),
                read.name(),
                read.tag(),
            )
            columns = tuple(read.column() for _ in range(read.number(2)))
            return Relation(relation, identity == b"f", columns)
        case b"I" | b"U" | b"D":
            relation, old, new = read.number(4), None, None
            while tag := read.tag():
                if tag == b"N":
                    new = read.values(old)
                else:
                    old = read.values(None)
            return WalChange(relation, old, new)
        case b"T":
            count, _options = read.number(4), read.tag()
            return Truncate([read.number(4) for _ in range(count)])
        case b"C":
            _flags, _start, end = read.tag(), read.number(8), read.number(8)
            return Commit(end, _EPOCH + timedelta(microseconds=read.number(8)))
    return None


class _Fields:
    def __init__(self, message: bytes) -> None:
        self._read = BytesIO(message).read

    def tag(self) -> bytes:
        return self._read(1)

    def number(self, size: int) -> int:
        return int.from_bytes(self._read(size))

    def name(self) -> str:
        return b"".join(iter(self.tag, b"\0")).decode()

    def column(self) -> RelationColumn:
        _flags, name, type_id, _modifier = self.tag(), self.name(), self.number(4), self.number(4)
        return RelationColumn(name, type_id)

    def values(self, old: Values | None) -> Values:
        values: Values = []
        for place in range(self.number(2)):
            kind = self._read(1)
            if kind == b"t":
                values.append(self._read(self.number(4)).decode())
            elif kind == b"n":
                values.append(None)
            elif old and old[place] is not None:
                # An update does not repeat a large value that it left unchanged.
                values.append(old[place])
            else:
                raise NeedsSnapshot("a partition was changed while it lacked REPLICA IDENTITY FULL")
        return values
