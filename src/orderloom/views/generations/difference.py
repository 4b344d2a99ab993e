"""How one generation's rows differ from another's."""

from collections.abc import Sequence
from itertools import zip_longest

from pydantic_core import from_json

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.subscriptions.progress import Position
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.position import Positions
from orderloom.views.reports import ColumnChange, Comparison, Difference, RowDifference

_KEYS_KEPT = 10_000
_EXAMPLES = 10
_LONGEST_VALUE = 300
_LOOKS = 4

_sql = Statements(__file__)


async def difference(
    db: Database, positions: Positions, live: Generation, new: Generation
) -> Difference:
    """While events flow the two are never level, so rows that differ are looked at again."""
    ours, theirs = new.shape.by_name, live.shape.by_name
    shared = [ours[name].quoted for name in ours if name in theirs]
    statement = new.sql(
        _sql.compare,
        live=live.table("rows"),
        # As text, because a column's type may have changed.
        values=", ".join(f"{name}::text" for name in shared),
    )
    rows, keys = None, None
    for _ in range(_LOOKS):
        async with db.connection() as connection:
            [found] = await connection.fetch(statement, keys, _KEYS_KEPT)
        rows, keys = found["rows"] if rows is None else rows, found["keys"]
        if not 0 < len(keys) < _KEYS_KEPT or not await _both_move_on(positions, live, new):
            break
    counts = {name: found[name] for name in ("added", "removed", "changed")}
    comparison = Comparison(live=live.id, at=await db.now(), **counts)
    await db.execute(new.sql(_sql.remember), comparison.model_dump_json())
    statement = new.sql(_sql.examples, live=live.table("rows"))
    examples = await db.fetch(statement, found["keys"][:_EXAMPLES])
    columns = [name for name in ours if name in theirs and name != "key"]
    return Difference(
        rows=rows or 0,
        added=found["added"],
        removed=found["removed"],
        changed=found["changed"],
        examples=found["keys"][:_EXAMPLES],
        differences=[_row_difference(columns, *example) for example in examples],
        added_columns=[name for name in ours if name not in theirs],
        removed_columns=[name for name in theirs if name not in ours],
    )


def _row_difference(
    columns: Sequence[str], key: str, live: str | None, new: str | None
) -> RowDifference:
    before, after = from_json(live or "{}"), from_json(new or "{}")
    return RowDifference(
        key=key,
        change="changed" if live and new else "removed" if live else "added",
        columns=[
            _column_change(name, before.get(name), after.get(name))
            for name in columns
            if before.get(name) != after.get(name)
        ],
    )


def _column_change(name: str, live: str | None, new: str | None) -> ColumnChange:
    """Of long values, the stretch in which they begin to differ."""
    pairs = zip_longest(live or "", new or "")
    start = max(next((n for n, (a, b) in enumerate(pairs) if a != b), 0) - _LONGEST_VALUE // 2, 0)
    return ColumnChange(name=name, live=live and _cut(live, start), new=new and _cut(new, start))


def _cut(value: str, start: int) -> str:
    end = start + _LONGEST_VALUE
    return ("…" if start else "") + value[start:end] + ("…" if len(value) > end else "")


async def _both_move_on(positions: Positions, *pair: Generation) -> bool:
    """Wait until each shows what the other has shown so far. False if one does not."""
    targets = [await positions.of(each) for each in reversed(pair)]
    for generation, target in zip(pair, targets, strict=True):

        def level(position: Position, target: Position = target) -> bool:
            return position.shows_all_of(target)

        if not level(await positions.wait(generation, level, 2)):
            return False
    return True
