"""From a slot's messages to each transaction's last word on every row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from orderloom.events.producers.cdc import pgoutput
from orderloom.events.producers.cdc.capture import Capture
from orderloom.events.producers.cdc.publisher import CapturedRow
from orderloom.events.producers.cdc.slot import NeedsSnapshot


@dataclass
class CapturedTransaction:
    """All its events have one version, so a row that it changed twice must have only one."""

    rows: dict[tuple[Capture, str], CapturedRow] = field(default_factory=dict)
    truncated: set[Capture] = field(default_factory=set)


class Assembler:
    def __init__(self, captures: Mapping[int, Sequence[Capture]]) -> None:
        """`captures` by the id of their table."""
        self._captures = captures
        self._relations: dict[int, pgoutput.Relation] = {}
        self._keys: dict[Capture, Callable[[pgoutput.Values], str | None]] = {}
        self._open = CapturedTransaction()

    def feed(self, data: bytes) -> tuple[CapturedTransaction, pgoutput.Commit] | None:
        """Returns a transaction when its commit comes."""
        match message := pgoutput.decode(data):
            case pgoutput.Relation():
                self._describe(message)
            case pgoutput.WalChange():
                for capture in self._captures.get(message.relation, ()):
                    self._change(capture, message)
            case pgoutput.Truncate():
                for relation in message.relations:
                    self._truncate(self._captures.get(relation, ()))
            case pgoutput.Commit():
                done, self._open = self._open, CapturedTransaction()
                return done, message
        return None

    def _describe(self, relation: pgoutput.Relation) -> None:
        names = [column.name for column in relation.columns]
        for capture in self._captures.get(relation.id, ()):
            if not relation.full_identity or not set(capture.key.columns) <= set(names):
                raise NeedsSnapshot(
                    f"{capture.table} was changed while it lacked REPLICA IDENTITY FULL "
                    f"or its key {capture.key}"
                )
            self._keys[capture] = capture.key_reader(relation.columns)
        self._relations[relation.id] = relation

    def _change(self, capture: Capture, change: pgoutput.WalChange) -> None:
        columns = self._relations[change.relation].columns
        # The old key goes first. Unless the key has changed, the new row takes its place.
        for values, state in ((change.old, None), (change.new, change.new)):
            if values and (key := self._keys[capture](values)):
                self._open.rows[capture, key] = CapturedRow(capture, key, columns, state)

    def _truncate(self, captures: Sequence[Capture]) -> None:
        self._open.truncated.update(captures)
        rows = self._open.rows.items()
        self._open.rows = {place: row for place, row in rows if row.capture not in captures}
