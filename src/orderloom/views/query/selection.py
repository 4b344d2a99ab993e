"""Which rows a query takes, as SQL. Values are parameters; only a view's own names become SQL."""

from dataclasses import replace
from typing import Any, Protocol

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.views.definition.columns import KEY
from orderloom.views.definition.shape import Shape
from orderloom.views.query.filters import WORD, Filter, Query
from orderloom.views.query.search import Search, SearchTerm

MOST_BYTES = 4 * 2**20
"""Of the rows that are fetched at once."""

_COMMON = 500
"""Rows from which a prefix counts as common."""
_COMPARISONS = {
    "eq": "=",
    "ne": "IS DISTINCT FROM",
    "lt": "<",
    "lte": "<=",
    "gt": ">",
    "gte": ">=",
    "in": "= ANY",
}

_sql = Statements(__file__)


class Tables(Protocol):
    """Where one filling of a view is stored."""

    @property
    def shape(self) -> Shape: ...

    def sql(self, statement: str, **fragments: str) -> str: ...


class Selection:
    def __init__(self, tables: Tables, query: Query) -> None:
        self.arguments: list[Any] = []
        self.by_blocks = False
        """Whether the index has the rows in the query's order, with `_block` before the key."""
        self.conditions = ["true", *map(self._condition, query.filters)]
        self.source = tables.sql("{rows}")
        if query.search and not query.search.terms:
            self.source = tables.sql(_sql.nothing)
        elif query.search:
            self.source = self._search(tables, query, query.search)

    def bind(self, value: object, sql_type: str) -> str:
        if sql_type.startswith(("date", "timestamptz")):
            # The driver would send the first and the last day, or moment, as infinities.
            sql_type = f"{'text[]' if isinstance(value, list) else 'text'}::{sql_type}"
            value = list(map(str, value)) if isinstance(value, list) else str(value)
        self.arguments.append(value)
        return f"${len(self.arguments)}::{sql_type}"

    def _condition(self, each: Filter) -> str:
        column, name = each.column, each.column.quoted
        if each.operator == "isnull":
            return f"{name} IS {'' if each.value else 'NOT '}NULL"
        if each.operator == "has" and column.item:
            value = self.bind(each.value, column.item)
            # JSON holds whole numbers of any size.
            item_type = "numeric" if column.item == "bigint" else column.item
            return _sql.has.format(list=name, type=item_type, value=value)
        value = self.bind(each.value, f"{column.type}[]" if each.operator == "in" else column.type)
        return f"{name} {_COMPARISONS[each.operator]} ({value})"

    def _search(self, tables: Tables, query: Query, search: Search) -> str:
        leading = search.leading or search.terms[0]
        if whole := [term.text for term in search.terms if not term.prefix]:
            self.conditions.append(f"_words @> {self.bind(whole, 'text[]')}")
        for term in search.terms:
            if term.prefix and term != leading:
                self.conditions.append(f"{self._first_word(term)} IS NOT NULL")
        if not search.by_prefix:
            # Left to itself, the planner may walk all rows in the hope of meeting a word soon.
            by_word = not query.filters and len(query.order) == 1
            self.by_blocks = by_word
            word = self.bind(leading.text, "text")
            return tables.sql(_sql.by_word if by_word else _sql.with_word, word=word)
        first_word = self._first_word(leading)
        if search.common and _another_index_serves(tables.shape, query):
            self.conditions.append("_word IS NOT NULL")
            return tables.sql(_sql.with_prefix, first_word=first_word)
        # A row that has several such words comes once, under the first.
        self.conditions.append(f"_word = {first_word}")
        self.by_blocks = query.order[0].column is WORD
        return tables.sql(_sql.by_prefix, **self._bounds(leading))

    def _first_word(self, term: SearchTerm) -> str:
        return _sql.first_word.format(**self._bounds(term))

    def _bounds(self, term: SearchTerm) -> dict[str, str]:
        return {"first": self.bind(term.text, "text"), "last": self.bind(term.last, "text")}


def block_of(tables: Tables, key: str) -> str:
    """As SQL: the block of the search index that has the row of this key."""
    return tables.sql(_sql.block_of, key=key) if tables.shape.packed_words else key


def row_size(shape: Shape) -> str:
    """About how many bytes a row has, as SQL. Only compressed JSON has to be read for it."""
    sizes = {
        "text": "octet_length({0})",
        "jsonb": "CASE WHEN pg_column_compression({0}) IS NULL THEN pg_column_size({0}) "
        "ELSE octet_length({0}::text) END",
    }
    large = (sizes[each.type].format(each.quoted) for each in shape.columns if each.type in sizes)
    return " + ".join(["0::bigint", *(f"coalesce({each}, 0)" for each in large)])


async def with_leading_term(db: Database, tables: Tables, query: Query) -> Query:
    """Ask the index which of the search's terms to find the rows by."""
    search = query.search
    if search is None or not (terms := search.terms):
        return query
    if query.after and query.order[0].column is WORD:
        # The rows are in the order of one term's words, which must be the same on every page.
        terms = [term for term in terms if term.covers(query.after[0] or "")] or terms[:1]
    leading, common = terms[0], False
    if not search.by_prefix and len(terms) > 1:
        rarest = await db.fetchval(tables.sql(_sql.rarest_word), [term.text for term in terms])
        leading = SearchTerm(rarest, False)
    elif search.by_prefix and (len(terms) > 1 or _another_index_serves(tables.shape, query)):
        bounds = [term.text for term in terms], [term.last for term in terms]
        [(number, rows)] = await db.fetch(tables.sql(_sql.rarest_prefix), *bounds, _COMMON)
        leading, common = terms[number - 1], rows == _COMMON
    return replace(query, search=replace(search, leading=leading, common=common))


def _another_index_serves(shape: Shape, query: Query) -> bool:
    """Whether it narrows the rows to a few, or gives them in the order that is asked for."""
    leading = {KEY.name, *(index[0].removeprefix("-") for index in shape.indexes)}
    return (query.sort is not None and query.sort[0].column.name in leading) or any(
        each.operator in ("eq", "in") and each.column.name in leading
        for each in query.filters
        if not each.column.choices and each.column.type != "boolean"
    )
