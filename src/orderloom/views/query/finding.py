"""Answering one query from one filling of a view, with its search store's help where it has one."""

from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import asyncpg

from orderloom.db.pool import Database
from orderloom.errors import Invalid, Unavailable
from orderloom.views.definition.columns import KEY
from orderloom.views.query.counting import MAX_GROUPS, CountStatement, Groups
from orderloom.views.query.filters import Filter, Query, Rank
from orderloom.views.query.paging import PageStatement
from orderloom.views.query.ranking import MAX_RANKED, Ranker, Ranking
from orderloom.views.query.records import Row, rows_of
from orderloom.views.query.search import has_all
from orderloom.views.query.selection import MOST_BYTES, Tables, with_leading_term
from orderloom.views.reports import RowCount, RowPage, Staleness

_AT_ONCE = 1000
"""The most rows that are fetched in one go in order to be looked at closely."""


class NotLive(Exception):
    """Another filling has become the live one."""


class Finder:
    """Rows always come from PostgreSQL, under every filter. A search store only names them."""

    def __init__(self, db: Database, view: str, tables: Tables, ranker: Ranker) -> None:
        self._db = db
        self._view = view
        self._tables = tables
        self.shape = tables.shape
        self._ranker = ranker
        self._first: asyncpg.Record | None = None
        """Of the first statement's records, which says how fresh the answer is."""
        self._ranking: Ranking | None = None

    async def page(self, query: Query) -> RowPage:
        found = None
        if is_for_store(query) and not query.sort and query.after is None:
            found = await self._ranked(query)
        rows, following = found or await self._sorted(query)
        cursor = following.cursor if following else None
        return RowPage.model_construct(items=rows, next_cursor=cursor, **self._about(query))

    async def count(self, query: Query) -> RowCount:
        plain, to_check = await self._narrowed(query)
        groups, by, added = Groups(query), query.group_by, query.sum_of
        if to_check:
            async for row, _ in self._matches(replace(plain, limit=_AT_ONCE), to_check):
                groups.add(by and row[by.name], 1, added and row[added.name])
        else:
            for *_, value, size, amount in await self._fetch(CountStatement(self._tables, plain)):
                if size:
                    groups.add(value, size, amount)
        if len(groups) > MAX_GROUPS:
            raise Invalid.of({"group__by": f"gives over {MAX_GROUPS:,} groups: add a filter"})
        return RowCount.model_construct(**groups.figures(), **self._about(query))

    async def _sorted(self, query: Query) -> tuple[list[Row], Query | None]:
        # Every page of one search comes from where the first did, or rows would be missed.
        in_store = bool(query.sort) and (query.after is None or query.in_store)
        plain, to_check = await self._narrowed(query, in_store=in_store)
        if query.in_store and not self._ranking:
            raise Unavailable("The search store that gave this cursor cannot go on: start again")
        rows: list[Row] = []
        last, size = None, 0
        async for row, record in self._matches(plain, to_check):
            if last is not None and (len(rows) == query.limit or size >= MOST_BYTES):
                return rows, replace(query.following(last), in_store=bool(self._ranking))
            rows.append(row)
            last, size = record, size + record["_size"]
        return rows, None

    async def _ranked(self, query: Query) -> tuple[list[Row], Query | None] | None:
        to_check = query.search.to_check(forgiving=True) if query.search else []
        rows: list[Row] = []
        asked, size, seen, last = replace(query, limit=query.limit + 1), 0, 0, None
        while ranking := await self._rank(asked):
            async for rank, row, record in self._named(query, ranking.ranks, to_check):
                if len(rows) == query.limit or size >= MOST_BYTES:
                    return rows, replace(query, after_rank=last)
                rows.append(row)
                last, size = rank, size + record["_size"]
            if len(ranking.ranks) < asked.limit:
                return rows, None
            seen, more = seen + asked.limit, min(4 * asked.limit, _AT_ONCE)
            asked = replace(asked, after_rank=ranking.ranks[-1], limit=more)
            if seen >= MAX_RANKED:
                return rows, asked
        return None

    async def _named(
        self, query: Query, ranks: list[Rank], to_check: list[str]
    ) -> AsyncIterator[tuple[Rank, Row, asyncpg.Record]]:
        """Those of the store's matches that still fit, in its order. Large ones come by halves."""
        named = replace(_only(query, ranks), limit=max(len(ranks), 1))
        found, more = await self._some_matches(named, to_check)
        if more and len(ranks) > 1:
            del found
            for half in (ranks[: len(ranks) // 2], ranks[len(ranks) // 2 :]):
                async for each in self._named(query, half, to_check):
                    yield each
            return
        by_key = {row["key"]: (row, record) for row, record in found}
        for rank in ranks:
            if rank[2] in by_key:
                yield rank, *by_key[rank[2]]

    async def _narrowed(self, query: Query, *, in_store: bool = True) -> tuple[Query, list[str]]:
        """The query as PostgreSQL is to take it, and what must then be checked in each row."""
        if query.search is None:
            return query, []
        if in_store and is_for_store(query):
            ranking = await self._rank(replace(query, limit=MAX_RANKED))
            if ranking and len(ranking.ranks) < MAX_RANKED:
                return _only(query, ranking.ranks), query.search.to_check(forgiving=True)
        self._ranking = None
        return await with_leading_term(self._db, self._tables, query), query.search.to_check()

    async def _rank(self, query: Query) -> Ranking | None:
        ranking = await self._ranker.rank(self._view, self.shape, query)
        self._ranking = self._ranking or ranking
        return ranking

    async def _matches(
        self, query: Query, to_check: list[str]
    ) -> AsyncIterator[tuple[Row, asyncpg.Record]]:
        """In order. The first statement fetches one more than `query.limit`."""
        following: Query | None = query
        while following:
            found, following = await self._some_matches(following, to_check)
            for each in found:
                yield each

    async def _some_matches(
        self, query: Query, to_check: list[str]
    ) -> tuple[list[tuple[Row, asyncpg.Record]], Query | None]:
        """What one statement gives, and the query for the next if there may be more."""
        statement = PageStatement(self._tables, query)
        fetched = await self._fetch(statement)
        records = [each for each in fetched if each["key"]]
        rows = rows_of(self.shape, (each[4:] for each in records))
        searched = (query.search and query.search.within) or self.shape.search
        found = [
            (row, record)
            for row, record in zip(rows, records, strict=True)
            if not to_check or has_all((row[name] for name in searched), to_check)
        ]
        if not statement.may_go_on(fetched):
            return found, None
        return found, replace(query.following(records[-1]), limit=min(4 * query.limit, _AT_ONCE))

    async def _fetch(self, statement: PageStatement | CountStatement) -> list[asyncpg.Record]:
        records = await self._db.fetch(statement.text, *statement.arguments)
        if not records or not records[0]["_live"]:
            raise NotLive
        self._first = self._first or records[0]
        return records

    def _about(self, query: Query) -> dict[str, Any]:
        first, ranking = self._first, self._ranking
        assert first
        as_of = ranking.as_of if ranking else first["_as_of"]
        return {
            **freshness(as_of, first["_now"], self.shape.max_lag, first["_stale_because"]),
            "searched_in": ranking.store if ranking else "postgresql" if query.search else None,
        }


def freshness(
    as_of: datetime | None, now: datetime, max_lag: float, stale_because: Staleness | None
) -> dict[str, Any]:
    """The fields of `Freshness`. `stale_because` is a reason that holds whatever the lag is."""
    reason = stale_because or (None if is_fresh(as_of, now, max_lag) else "lag")
    return {"as_of": as_of, "fresh": reason is None, "stale_because": reason}


def is_fresh(as_of: datetime | None, now: datetime, max_lag: float) -> bool:
    return as_of is not None and (now - as_of).total_seconds() < max_lag


def is_for_store(query: Query) -> bool:
    search = query.search
    return bool(search and search.typed and not (search.by_prefix or search.within))


def _only(query: Query, ranks: list[Rank]) -> Query:
    named = Filter(KEY, "in", [key for *_, key in ranks])
    return replace(query, filters=[*query.filters, named], search=None, after_rank=None)
