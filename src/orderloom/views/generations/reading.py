"""Answering queries from whichever generation is live, whatever version of the code this is."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar

import asyncpg

from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.keys import key_text
from orderloom.codec.storable import printable
from orderloom.db.pool import Database
from orderloom.errors import Forbidden, Invalid, NotFound, Unavailable
from orderloom.events.tokens import writes_of
from orderloom.views.definition.keys import respelt
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.receipts import Receipts
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.sight import EVERYTHING, Owner, Sight, owner_fields
from orderloom.views.query.filters import COUNTING, PAGING, Filter, Query, owned_by, parse
from orderloom.views.query.finding import Finder, NotLive, is_for_store
from orderloom.views.query.ranking import Ranker
from orderloom.views.query.spreadsheet import csv_lines
from orderloom.views.reports import RowAnswer, RowCount, RowPage

A = TypeVar("A", RowPage, RowCount)

TOKEN_PATIENCE = 2.0

_CHUNK_BYTES, _CHUNK_ROWS = 2**20, 2000


class RowReader:
    def __init__(
        self,
        registry: Registry,
        ranker: Ranker,
        db: Database,
        main_db: Database,
        wakeups: Wakeups,
        poll_interval: float,
    ) -> None:
        """`db` is the read database. Writes commit by the clock of `main_db`."""
        self._ranker = ranker
        self._db = db
        self._receipts = Receipts(registry, db, main_db, wakeups, poll_interval)
        self._registry = registry
        self._last_live: dict[str, Generation] = {}

    async def page(
        self, view: str, parameters: Mapping[str, Any], sight: Sight = EVERYTHING
    ) -> RowPage:
        return await self._answer(view, parameters, sight, PAGING, Finder.page)

    async def row(
        self, view: str, key: str, read_token: str | None, sight: Sight = EVERYTHING
    ) -> RowAnswer:
        key = key_text(key) or ""
        if view in self._registry.views.names:
            key = respelt(key, self._registry.views.newest(view).key_kinds)
        page = await self.page(view, {"key": key, "read_token": read_token}, sight)
        if page.items:
            return RowAnswer(
                row=page.items[0],
                as_of=page.as_of,
                fresh=page.fresh,
                stale_because=page.stale_because,
            )
        missing = f"The view {view} has no row {printable(key, 200)}"
        if page.stale_because == "not_whole":
            raise NotFound(
                f"{missing}, but a source of it is not whole: see `orderloom sources list`"
            )
        raise NotFound(missing if page.fresh else f"{missing}, but it is behind: try again shortly")

    async def count(
        self, view: str, parameters: Mapping[str, Any], sight: Sight = EVERYTHING
    ) -> RowCount:
        return await self._answer(view, parameters, sight, COUNTING, Finder.count)

    async def csv(
        self, view: str, parameters: Mapping[str, Any], sight: Sight = EVERYTHING
    ) -> AsyncIterator[bytes]:
        """Page by page, so that a slow download holds no connection and no snapshot."""
        limit, names = 50, list[str]()

        async def next_page(finder: Finder, query: Query) -> RowPage:
            if names and names != list(finder.shape.by_name):
                raise Unavailable(f"The columns of {view} have changed")
            page = await finder.page(replace(query, limit=limit))
            names[:] = finder.shape.by_name
            return page

        page = await self._answer(view, parameters, sight, ["sort"], next_page)
        # Without the mark, Excel reads the file in the computer's own code page.
        yield BOM_UTF8 + csv_lines([names])
        while True:
            yield (lines := csv_lines(row.values() for row in page.items))
            if page.next_cursor is None:
                return
            fitting = len(page.items) * _CHUNK_BYTES // max(len(lines), 1)
            limit = max(min(fitting, 4 * limit, _CHUNK_ROWS), 1)
            following = {**parameters, "cursor": page.next_cursor, "read_token": None}
            page = await self._answer(view, following, sight, ["sort", "cursor"], next_page)

    async def _answer(
        self,
        view: str,
        parameters: Mapping[str, Any],
        sight: Sight,
        takes: Collection[str],
        ask: Callable[[Finder, Query], Awaitable[A]],
    ) -> A:
        parameters = dict(parameters)
        token = parameters.pop("read_token", None)
        if token == "":
            raise Invalid.of({"read_token": "is empty"})
        writes = [] if token is None else writes_of(str(token))
        deadline = monotonic() + TOKEN_PATIENCE
        # Try the generation that was live last time, which saves a query. The statement that reads
        # the rows also says whether it is still live.
        for _ in range(10):
            remembered = self._last_live.get(view)
            generation = self._last_live[view] = remembered or await self._registry.live(view)
            try:
                hidden = sight.hidden(self._registry.views, generation)
                query = (hidden.query if hidden else parse)(generation.shape, parameters, takes)
                if sight.owner:
                    query.filters.append(self._owned(generation, sight.owner))
                arrived = await self._receipts.await_writes(generation, writes, deadline)
                copied = not (writes and is_for_store(query)) or await self._ranker.catch_up(
                    view, deadline
                )
                answer = await ask(Finder(self._db, view, generation, self._ranker), query)
            except (Forbidden, Invalid, NotFound):
                if not remembered:
                    raise
            except (NotLive, asyncpg.UndefinedTableError):
                pass
            else:
                if answer.fresh and not (
                    arrived and (copied or answer.searched_in == "postgresql")
                ):
                    answer.fresh, answer.stale_because = False, "lag"
                if hidden and isinstance(answer, RowPage):
                    answer.items = list(map(hidden.blanked, answer.items))
                return answer
            self._last_live.pop(view, None)
        raise Unavailable(f"The live generation of {view} keeps changing")

    def _owned(self, generation: Generation, owner: Owner) -> Filter:
        if owner.field in owner_fields(self._registry.views, generation):
            return owned_by(generation.shape.by_name[owner.field], owner.id)
        raise NotFound(f"The live version of {generation.view} has no owner {owner.field}")
