"""The list of orders, newest first, for Python, the API, the command line and the console."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import asyncpg
from pydantic_core import from_json

from orderloom.db.pages import (
    DEFAULT_LIMIT,
    HIGHEST_ID,
    Page,
    check_limit,
    cursor_after,
    read_cursor,
)
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.machine.state import OrderState
from orderloom.orders.reports import Order
from orderloom.orders.store.encoding import state_from_json
from orderloom.orders.store.scans import fetch_by_index
from orderloom.orders.store.stored import order_of

PAGE_BYTES = 4 * 1024 * 1024
EVERY_ORDER = OrderFilter()

_sql = Statements(__file__)


@dataclass(frozen=True)
class Summary:
    """An order as one line of a list."""

    id: str
    number: int
    flow: str
    flow_version: int
    parent_key: str | None
    progress: OrderState
    cause: str | None
    fields: dict[str, str]
    """The first plain fields of its details."""
    created_at: datetime
    late: bool
    paused: bool

    @property
    def waiting_until(self) -> datetime | None:
        until = self.progress.waiting_until
        return None if until is None else datetime.fromtimestamp(until, UTC)


def _summary_of(row: asyncpg.Record) -> Summary:
    progress, fields = state_from_json(row["progress"]), from_json(row["fields"] or "{}")
    return Summary(**{**row, "progress": progress, "fields": fields})


class Matches:
    """A statement for the ids and numbers of the newest orders that a filter matches.

    Ended and unfinished orders have different indexes. Each part takes its newest from one of
    them, so a page costs the same however many orders follow it.
    """

    def __init__(
        self, wanted: OrderFilter, limit: int | None = None, cursor: str | None = None
    ) -> None:
        self.arguments: list[Any] = []
        self._wanted = wanted
        self._limit = "ALL" if limit is None else f"{limit:d}"
        (self._before,) = read_cursor(cursor, HIGHEST_ID)
        self.text = _sql.newest.format(parts=" UNION ALL ".join(self._parts()), limit=self._limit)

    @property
    def counting(self) -> str:
        return _sql.count.format(matches=self.text)

    def bind(self, value: object) -> str:
        self.arguments.append(value)
        return f"${len(self.arguments)}"

    def _parts(self) -> Iterator[str]:
        wanted, statuses = self._wanted, self._wanted.statuses
        if wanted.ids is not None or wanted.parent or not statuses:
            yield self._among_few(statuses=statuses)
            return
        if unfinished := [each for each in statuses if not each.ended]:
            if wanted.only_trouble or wanted.error:
                yield self._among_few(statuses=unfinished, in_trouble=True)
            elif wanted.late:
                yield self._among_few(_sql.part_late, statuses=unfinished)
            else:
                yield self._part(_sql.part_unfinished, statuses=self.bind(unfinished))
        if ended := [each for each in statuses if each.ended]:
            kinds = self._conditions(flow=wanted.flow, flows=wanted.flows, version=wanted.version)
            yield self._part(_sql.part_ended, statuses=self.bind(ended), kinds=kinds)

    def _among_few(self, statement: str = _sql.part_among_few, **more: object) -> str:
        conditions = f"{self._conditions(**more)} AND {self._filter()}"
        return statement.format(conditions=conditions, limit=self._limit)

    def _part(self, statement: str, **blanks: str) -> str:
        return statement.format(conditions=self._filter(), limit=self._limit, **blanks)

    def _filter(self) -> str:
        # The parts themselves keep to the statuses.
        given = self._wanted.but(status=None, ended=None).given
        return self._conditions(before=self._before, **given)

    def _conditions(self, **values: object) -> str:
        conditions = [
            getattr(_sql, f"if_{name}").format(self.bind(value))
            for name, value in values.items()
            if value is not None
        ]
        return " AND ".join(conditions) or "true"


class Listing:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def page(
        self,
        wanted: OrderFilter = EVERY_ORDER,
        *,
        limit: int = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> Page[Order]:
        """A page of very large orders is shorter than `limit`, and the next goes on from there."""
        check_limit(limit)
        matches = Matches(wanted, limit + 1, cursor)
        statement = _sql.documents.format(matches=matches.text, most_bytes=PAGE_BYTES)
        rows = await fetch_by_index(self._db, statement, *matches.arguments)
        items = [order_of(row) for row in rows[:limit] if row["id"] is not None]
        return Page(items=items, next_cursor=cursor_after(rows, len(items), "place"))

    async def summaries(
        self,
        wanted: OrderFilter = EVERY_ORDER,
        *,
        limit: int = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> "Page[Summary]":
        matches = Matches(wanted, limit + 1, cursor)
        statement = _sql.summaries.format(matches=matches.text)
        rows = await fetch_by_index(self._db, statement, *matches.arguments)
        items = [_summary_of(row) for row in rows[:limit]]
        return Page.model_construct(items=items, next_cursor=cursor_after(rows, limit, "number"))

    async def ids(self, wanted: OrderFilter, *, limit: int, cursor: str | None = None) -> Page[str]:
        matches = Matches(wanted, limit + 1, cursor)
        rows = await fetch_by_index(self._db, matches.text, *matches.arguments)
        ids = [row["id"] for row in rows[:limit]]
        return Page(items=ids, next_cursor=cursor_after(rows, limit, "number"))

    async def ids_starting(self, text: str, *, limit: int, cursor: str | None) -> Page[str]:
        """In the order of the ids."""
        ids = [row["id"] for row in await self._db.fetch(_sql.ids_from, cursor or text, limit + 1)]
        items = [id for id in ids[:limit] if id.startswith(text)]
        return Page(items=items, next_cursor=ids[limit] if items and len(ids) > limit else None)

    async def ids_with_key(self, idempotency_key: str, flows: list[str]) -> list[str]:
        return [
            row["id"] for row in await self._db.fetch(_sql.ids_with_key, flows, idempotency_key)
        ]
