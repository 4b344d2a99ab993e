"""A snapshot file: JSON Lines of a header, a source's entities, and a closing count."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic_core import to_json

from orderloom.codec.exact import load_value
from orderloom.db.pool import Database
from orderloom.errors import Invalid
from orderloom.events.envelope import Event, Name, TypeName, Version
from orderloom.events.log.protocol import Log
from orderloom.events.sources.exports import Export

M = TypeVar("M", bound=BaseModel)

MEDIA_TYPE = "application/jsonl"

_LONGEST_LINE = 8 * 1024 * 1024
_CHUNK_BYTES = 64 * 1024


class Header(BaseModel):
    snapshot: Literal[1, "partial"]
    """A partial one holds only some keys or a sample, and no view may start from it."""
    source: str
    log: str
    """The log's identity."""
    offsets: dict[int, int]
    """The log's end before the snapshot opened: whatever the snapshot lacks comes after it."""
    taken_at: datetime


class _Entity(BaseModel):
    key: Name
    version: Version | None
    type: TypeName
    time: AwareDatetime | None = None
    source: Name = "export"
    data: Any


class _Closing(BaseModel):
    count: int


async def write_snapshot(
    export: Export,
    db: Database,
    log: Log,
    *,
    keys: list[str] | None = None,
    sample: int | None = None,
) -> AsyncGenerator[bytes, None]:
    """The file, in chunks. If the export fails, the closing count never comes."""
    bounds = await log.bounds()
    header = Header(
        snapshot=1 if keys is None and sample is None else "partial",
        source=export.source.name,
        log=bounds.identity,
        offsets=bounds.end,
        taken_at=datetime.now(UTC),
    )
    chosen = export.events(db, keys=keys) if sample is None else export.sample(db, sample)
    chunk, count = bytearray(to_json(header) + b"\n"), 0
    async with aclosing(chosen) as events:
        async for event in events:
            chunk += _line(event, export.source.versioned)
            count += 1
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk) + to_json(_Closing(count=count)) + b"\n"


def _line(event: Event, versioned: bool) -> bytes:
    fields: dict[str, object] = {"key": event.key, "version": event.version, "type": event.type}
    if event.time:
        fields["time"] = event.time.astimezone(UTC)
    if not versioned:
        fields["source"] = event.source
    # The data is JSON already, in which a line break can only be white space.
    data = (event.data or "null").replace("\n", " ")
    return b'%b,"data":%b}\n' % (to_json(fields)[:-1], data.encode())


class Snapshot:
    """Reads a file as a stream, and raises `Invalid` at whatever is wrong with it."""

    may_be_partial = False

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def header(self) -> Header:
        header = self._parse(Header, 1, next(self._lines(), b""))
        if header.snapshot == "partial" and not self.may_be_partial:
            raise self._refusal("it holds only a part of its source")
        return header

    def events(self) -> Iterator[Event]:
        for each in self._entities():
            data = None if each.data is None else to_json(each.data).decode()
            yield Event(each.type, each.key, each.version, data, each.time, each.source, each.key)

    def _entities(self) -> Iterator[_Entity]:
        lines = self._lines()
        self._parse(Header, 1, next(lines, b""))
        for count, line in enumerate(lines):
            if b'"key"' in line and line.endswith(b"\n"):
                yield self._parse(_Entity, count + 2, line)
            elif b'"count"' in line and line.rstrip().endswith(b"}"):
                if (stated := self._parse(_Closing, count + 2, line).count) != count:
                    raise self._refusal(f"it has {count:,} entities and should have {stated:,}")
                if any(rest.strip() for rest in lines):
                    raise self._refusal("it goes on after its closing count")
                return
            elif line.endswith(b"\n"):
                raise self._refusal(f"line {count + 2} is not an entity")
        raise self._refusal("it is cut short")

    def _lines(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                yield from self._lines_of(file)
        except OSError as error:
            raise Invalid(f"Cannot read {self.path}: {error.strerror}") from None

    def _lines_of(self, file: IO[bytes]) -> Iterator[bytes]:
        while line := file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise self._refusal("it has a line of more than 8 MiB")
            yield line

    def _parse(self, model: type[M], number: int, line: bytes) -> M:
        try:
            return model.model_validate(load_value(line, "it"))
        except (Invalid, ValidationError) as error:
            what = "a snapshot's header" if model is Header else "valid"
            cause = error if isinstance(error, Invalid) else Invalid.from_validation(error)
            raise self._refusal(f"line {number} is not {what} ({cause})") from None

    def _refusal(self, cause: str) -> Invalid:
        return Invalid(f"{self.path} is refused: {cause}. Make it again with `orderloom export`.")
