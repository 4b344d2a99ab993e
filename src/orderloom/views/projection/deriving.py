"""Working out how derived parts and totals change when their origins do.

Beside each origin stand its derived parts, and its share of each total. A total moves by the
difference between the old share and the new, so the size of its group plays no part.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.events.envelope import Event
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import Part, PartId, share_number
from orderloom.views.generations.tallies import Tally, add_to, read_shares, read_tally, write_tally

_sql = Statements(__file__)


class PartChange(NamedTuple):
    new: Part
    """Without data if the part is gone."""
    old: Part | None


class Deriver:
    """It only reads. All but `origins` works without the view's code."""

    def __init__(self, connection: Connection, generation: Generation) -> None:
        self._connection = connection
        self._generation = generation
        self._parameters = generation.shape.parameters

    async def origins(
        self, keys: Collection[str], at_hand: Mapping[PartId, Part]
    ) -> dict[str, dict[int, Part]]:
        """Per key, its parts by parameter."""
        numbers = [each.number for each in self._parameters if each.role == "origin"]
        ids = [(number, key) for key in keys for number in numbers]
        stored = await self._parts([(n, k, k, None) for n, k in ids if (n, k) not in at_hand])
        found: dict[str, dict[int, Part]] = {key: {} for key in keys}
        for number, key in ids:
            if part := at_hand.get((number, key)) or stored.get((number, key)):
                found[key][number] = part
        return found

    async def changes(self, yielded: Mapping[str, Sequence[Part]]) -> list[PartChange]:
        """What makes these keys' derived parts the given ones, with the totals that move."""
        wanted: list[tuple[int, str, str, str | None]] = []
        for each in self._parameters:
            if each.role == "derived":
                # `0` is the character after `/`.
                wanted += [(each.number, f"{key}/", f"{key}0", key) for key in yielded]
            elif each.role in ("regrouped", "total"):
                number = share_number(each.number) if each.role == "total" else each.number
                wanted += [(number, key, key, None) for key in yielded]
        old, changes = await self._parts(wanted), []
        for parts in yielded.values():
            for part in parts:
                before = old.pop((part.parameter, part.key), None)
                if not before or (before.data, before.row_key) != (part.data, part.row_key):
                    changes.append(PartChange(part, before))
        for part in old.values():
            gone = Part(part.parameter, part.key, 0, 0, None, subject=part.subject)
            changes.append(PartChange(gone, part))
        return changes + await self._totals([each for each in changes if each.new.parameter < 0])

    async def _totals(self, shares: Sequence[PartChange]) -> list[PartChange]:
        moves: defaultdict[PartId, Tally] = defaultdict(dict)
        events: dict[PartId, Event | None] = {}
        for new, old in shares:
            for sign, part in ((1, new), (-1, old)):
                for group, tally in read_shares(part.data if part else None).items():
                    total = share_number(new.parameter), group
                    add_to(moves[total], tally, sign)
                    events[total] = new.event
        stored = await self._parts([(n, k, k, None) for (n, k), move in moves.items() if move])
        changes = []
        for total, move in moves.items():
            if move:
                before = stored.get(total)
                add_to(move, read_tally(before.data if before else None))
                after = Part(*total, 0, 0, write_tally(move), event=events[total])
                changes.append(PartChange(after, before))
        return changes

    async def _parts(
        self, wanted: Sequence[tuple[int, str, str, str | None]]
    ) -> dict[PartId, Part]:
        if not wanted:
            return {}
        statement = self._generation.sql(_sql.parts)
        rows = await self._connection.fetch(statement, *zip(*wanted, strict=True))
        return {(row["slot"], row["key"]): Part(*row) for row in rows}
