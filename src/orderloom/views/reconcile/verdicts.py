"""Whether, and how, a stored part differs from what its producer exports."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.events.sources.source import Source
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import Part, blank_parts, state_in
from orderloom.views.projection.precedence import NO_VERSION
from orderloom.views.reports import DriftKind

_sql = Statements(__file__)


@dataclass(frozen=True)
class Verdict:
    kind: DriftKind
    exported: Part
    producer: str
    """Of the stored part. Empty if there is none, or it is not known."""
    went_back: bool
    """Whether the export has a lower version than the view."""
    row: str | None
    """The key of its row, where that is not its own. A lookup has no one row."""


async def judge(
    connection: Connection,
    generation: Generation,
    source: Source,
    exported: Collection[Part],
    began: datetime,
) -> list[Verdict]:
    """A part that was written before the check `began` cannot be newer than the export."""
    if not exported:
        return []
    ids = zip(*((part.parameter, part.key) for part in exported), strict=True)
    rows = await connection.fetch(generation.sql(_sql.stored), *ids, began)
    stored = {(row["slot"], row["key"]): Part(*row[:-2]) for row in rows}
    producers = {(row["slot"], row["key"]): row["producer"] or "" for row in rows}
    recent = {(row["slot"], row["key"]) for row in rows if row["recent"]}
    # Blank both sides before comparing. An erasure that is under way may have reached only one.
    await blank_parts(connection, generation.shape.parameters, [*exported, *stored.values()])
    verdicts = []
    for theirs in exported:
        ours = stored.get((theirs.parameter, theirs.key))
        unlisted = theirs.event is None
        overtaken = ours and (unlisted or ours.version > theirs.version)
        if overtaken and (theirs.parameter, theirs.key) in recent:
            continue
        if kind := _compare(source, ours, theirs):
            producer = producers.get((theirs.parameter, theirs.key), "")
            went_back = bool(ours and not unlisted and _is_ahead(ours, theirs))
            is_lookup = generation.shape.parameters[theirs.parameter].join == "Lookup"
            row = None if is_lookup else theirs.row_key or (ours.row_key if ours else None)
            verdicts.append(Verdict(kind, theirs, producer, went_back, row))
    return verdicts


def _compare(source: Source, ours: Part | None, theirs: Part) -> DriftKind | None:
    if ours is None or ours.data is None:
        return None if theirs.data is None else "missing"
    if theirs.data is None:
        return "extra"
    if _is_ahead(ours, theirs):
        return "altered"
    if (ours.row_key or None) == theirs.row_key and _same_state(source, ours.data, theirs.data):
        # A version that rose without a change, as a captured table's does, is no drift.
        return None
    return "stale" if ours.version < theirs.version else "altered"


def _is_ahead(ours: Part, theirs: Part) -> bool:
    return ours.version > theirs.version != NO_VERSION


def _same_state(source: Source, ours: str, theirs: str) -> bool:
    """Apart from the event's time, which a producer need not keep."""
    if ours == theirs:
        return True
    try:
        states = [state_in(source, data) for data in (ours, theirs)]
    except Exception:
        return False
    reader = source.reader_of(source.type_of(states[1]))
    times = {
        name
        for name, field in reader.model.model_fields.items()
        if "time" in (reader.filled.get(name), reader.filled.get(str(field.validation_alias)))
    }
    first, second = (state.model_dump(exclude=times) for state in states)
    return first == second and type(states[0]) is type(states[1])
