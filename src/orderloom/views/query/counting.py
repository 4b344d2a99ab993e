"""The statement that counts a query's rows, and the names of its groups."""

from collections import Counter, defaultdict
from decimal import MAX_PREC, Context, Decimal
from functools import reduce
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from orderloom.db.sql import Statements
from orderloom.views.definition.columns import PYTHON_TYPES, Column
from orderloom.views.query.filters import Query
from orderloom.views.query.selection import Selection, Tables

MAX_GROUPS = 10_000

_EXACT = Context(MAX_PREC)

_sql = Statements(__file__)


class CountStatement:
    """Its rows are like a page's, with a group's value, size and sum for the fields."""

    def __init__(self, tables: Tables, query: Query) -> None:
        selection = Selection(tables, query)
        self.arguments = selection.arguments
        self.text = tables.sql(
            _sql.count,
            value=query.group_by.quoted if query.group_by else "NULL::text",
            amount=_amount(query.sum_of),
            source=selection.source,
            conditions=" AND ".join(selection.conditions),
            limit=str(MAX_GROUPS + 1),
        )


class Groups:
    """The size and the sum of the rows that have each value."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._sizes = Counter[object]()
        self._sums = defaultdict[object, Decimal](Decimal)

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, value: object, size: int, amount: object) -> None:
        self._sizes[value] += size
        if amount is not None:
            self._sums[value] = _EXACT.add(self._sums[value], Decimal(str(amount)))

    def figures(self) -> dict[str, Any]:
        """As the fields of an answer."""
        named = {value: group_name(value) for value in self._sizes if self._query.group_by}
        sizes, sums = Counter[str](), defaultdict[str, Decimal](Decimal)
        # The text "null" and a null have one name.
        for value, name in named.items():
            sizes[name] += self._sizes[value]
            sums[name] = _EXACT.add(sums[name], self._sums[value])
        figures = {"count": self._sizes.total(), "groups": dict(sizes.most_common())}
        if column := self._query.sum_of:
            written = PYTHON_TYPES[column.type]
            figures["sum"] = written(reduce(_EXACT.add, self._sums.values(), Decimal()))
            if self._query.group_by:
                figures["sums"] = {name: written(sums[name]) for name, _ in sizes.most_common()}
        return figures


def _amount(column: Column | None) -> str:
    """A float counts as the decimal that it is written as, so that 0.1 and 0.2 make 0.3."""
    if column is None:
        return "NULL::bigint"
    return f"{column.quoted}::text::numeric" if column.type == "float8" else column.quoted


def group_name(value: object) -> str:
    """The value as a row's JSON has it, without quotes."""
    written = f"{value:f}" if isinstance(value, Decimal) else to_jsonable_python(value)
    return written if isinstance(written, str) else to_json(written).decode()
