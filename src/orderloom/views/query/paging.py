"""The statement for one page."""

from collections.abc import Iterator

import asyncpg

from orderloom.db.sql import Statements
from orderloom.views.definition.columns import KEY, Column
from orderloom.views.query.filters import WORD, Query, Sort
from orderloom.views.query.selection import MOST_BYTES, Selection, Tables, block_of, row_size

_sql = Statements(__file__)


class PageStatement:
    """What follows a cursor is several ranges, each of which an index can serve from its start.

    After (a, key) they are: the same a and a later key; a later a; and a null a, since nulls come
    last in both directions. One condition with ORs would walk every row before the cursor.
    """

    def __init__(self, tables: Tables, query: Query) -> None:
        self._query = query
        self._tables = tables
        self._selection = selection = Selection(tables, query)
        limit = selection.bind(query.limit + 1, "bigint")
        ranges = [
            tables.sql(
                _sql.range,
                word=", _word" if query.order[0].column is WORD else "",
                source=selection.source,
                conditions=" AND ".join([*selection.conditions, *conditions]),
                order=self._order(level + 1, by_blocks=selection.by_blocks),
                limit=limit,
            )
            for level, conditions in self._ranges()
        ]
        self.arguments = selection.arguments
        self.text = tables.sql(
            _sql.page,
            ranges=" UNION ALL ".join(ranges),
            order=self._order(0),
            limit=limit,
            size=row_size(tables.shape),
            most_bytes=str(MOST_BYTES),
        )

    def may_go_on(self, records: list[asyncpg.Record]) -> bool:
        """Whether more rows may follow those that it has given."""
        return len(records) > self._query.limit or (records[-1]["_bytes"] or 0) >= MOST_BYTES

    def _ranges(self) -> Iterator[tuple[int, list[str]]]:
        """Each with the last sort field that is all null, or not null at all, within it."""
        order, after = self._query.order, self._query.after
        if after is None:
            name = order[0].column.quoted
            yield 0, [f"{name} IS NOT NULL"]
            if len(order) > 1 and order[0].column is not WORD:
                yield 0, [f"{name} IS NULL"]
            return
        same: list[str] = []
        for level, (sort, value) in enumerate(zip(order, after, strict=True)):
            name = sort.column.quoted
            if value is None:
                same.append(f"{name} IS NULL")
                continue
            bound = self._selection.bind(value, sort.column.type)
            beyond = "<" if sort.descending else ">"
            if sort.column is KEY and self._selection.by_blocks:
                same.append(f"_block {beyond}= {block_of(self._tables, bound)}")
            yield level, [*same, f"{name} {beyond} {bound}"]
            if level < len(order) - 1 and sort.column is not WORD:
                yield level, [*same, f"{name} IS NULL"]
            same.append(f"{name} = {bound}")

    def _order(self, nulls_from: int, *, by_blocks: bool = False) -> str:
        """An index serves a field in either direction only where its nulls need no placing."""
        *fields, key = self._query.order
        entries = [
            f"{_entry(sort)} NULLS LAST" if n >= nulls_from else _entry(sort)
            for n, sort in enumerate(fields)
        ]
        if by_blocks:
            entries.append(_entry(Sort(Column("_block", "text"), key.descending)))
        return ", ".join([*entries, _entry(key)])


def _entry(sort: Sort) -> str:
    return f"{sort.column.quoted} DESC" if sort.descending else sort.column.quoted
