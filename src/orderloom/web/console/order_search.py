"""Finding orders by the start of an id, by idempotency key, and by words in the views of orders."""

import re
from dataclasses import dataclass
from typing import Any

from orderloom.db.pages import MAX_LIMIT, Page
from orderloom.declarations import Declarations
from orderloom.errors import Forbidden, Unavailable
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.listing import Listing, Summary
from orderloom.views.client import ViewClient
from orderloom.views.definition.shape import Shape
from orderloom.views.definition.words import leaves, words_of
from orderloom.views.generations.sight import Sight
from orderloom.views.reports import RowPage
from orderloom.web.console.rows import is_keyed_by_order, main_filters

_LINES_SHOWN = 2
_LONGEST_LINE = 80


@dataclass(frozen=True)
class Excerpt:
    """A line of a view's row, in pieces that each say whether they matched."""

    field: str
    pieces: list[tuple[str, bool]]

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.pieces)

    @property
    def matched(self) -> bool:
        return any(matched for _, matched in self.pieces)


class Search:
    """The views know which orders have the words, and the orders know their status and age.

    They may be in two databases, so no statement can join them. A rare word is quick from the
    views' side: collect every match. A common one is quick from the orders' side: ask the views
    about the newest orders until a page is full. The two take turns until one has finished.
    """

    def __init__(
        self, listing: Listing, views: ViewClient, app: Declarations, text: str, sight: Sight
    ) -> None:
        self.behind = False
        """A view is behind or down, so orders may have been missed."""
        self.views: dict[str, Shape] = {}
        """Those whose rows are keyed by order id."""
        self.excerpts: dict[str, list[Excerpt]] = {}
        """What matched in each order of the page, and then what else tells it from the others."""
        self._listing = listing
        self._view_client = views
        self._app = app
        self._sight = sight
        self._text = text
        self._words = set(words_of(text))

    async def summaries(
        self, wanted: OrderFilter, *, limit: int, cursor: str | None
    ) -> "Page[Summary]":
        try:
            for name in self._app.views.names:
                shape = await self._view_client.shape(name)
                if is_keyed_by_order(self._app.flows.names, shape):
                    self.views[name] = shape
            return await self._summaries(wanted, limit, cursor)
        except Unavailable:
            self.behind, self.views = True, {}
            return await self._summaries(wanted, limit, cursor)

    def views_of(self, flow: str) -> list[str]:
        return [name for name, shape in self.views.items() if is_keyed_by_order([flow], shape)]

    async def _summaries(
        self, wanted: OrderFilter, limit: int, cursor: str | None
    ) -> "Page[Summary]":
        ids = await self._candidates(wanted, limit + 1, cursor)
        page = await self._listing.summaries(wanted.but(ids=ids), limit=limit, cursor=cursor)
        for name, row in await self._rows_among([order.id for order in page.items]):
            self.excerpts.setdefault(row["key"], self._excerpts(self.views[name], row))
        return page

    async def _candidates(self, wanted: OrderFilter, enough: int, cursor: str | None) -> list[str]:
        """Ids among which are the newest `enough` matches."""
        every = set(await self._listing.ids_with_key(self._text, self._app.flows.names))
        newest = set[str]()
        unread: dict[str | None, str | None] = dict.fromkeys([None, *self._searchable])
        while True:
            for view, after in list(unread.items()):
                matches = await self._matches_in(view, after)
                every.update(matches.items)
                unread[view] = matches.next_cursor
                if matches.next_cursor is None:
                    del unread[view]
            if not unread:
                return list(every)
            orders = await self._listing.ids(wanted, limit=MAX_LIMIT, cursor=cursor)
            newest.update(id for id in orders.items if id in every or id.startswith(self._text))
            newest.update(row["key"] for _, row in await self._rows_among(orders.items))
            cursor = orders.next_cursor
            if len(newest) >= enough or cursor is None:
                return list(newest)

    async def _matches_in(self, view: str | None, cursor: str | None) -> Page[str]:
        """A page of the ids that match in a view or, for None, by how they start."""
        if view is None:
            return await self._listing.ids_starting(self._text, limit=MAX_LIMIT, cursor=cursor)
        rows = await self._rows(view, cursor=cursor)
        self.behind |= not rows.fresh
        return Page(items=[row["key"] for row in rows.items], next_cursor=rows.next_cursor)

    async def _rows(self, view: str, **more: Any) -> RowPage:
        query = {"q": self._text, "limit": MAX_LIMIT, **more}
        try:
            return await self._view_client.reader.page(view, query, self._sight)
        except Forbidden:
            return RowPage(items=[], next_cursor=None, as_of=None, fresh=True)

    @property
    def _searchable(self) -> list[str]:
        return [name for name, shape in self.views.items() if shape.search and self._words]

    async def _rows_among(self, ids: list[str]) -> list[tuple[str, dict[str, Any]]]:
        found = []
        for name in self._searchable if ids else ():
            rows = await self._rows(name, key__in=ids)
            found += [(name, row) for row in rows.items]
        return found

    def _excerpts(self, shape: Shape, row: dict[str, Any]) -> list[Excerpt]:
        shown: dict[str, Excerpt] = {}
        for name in (*shape.search, *(column.name for column in main_filters(shape))):
            lines = [line for text in leaves(row.get(name)) for line in text.splitlines() if line]
            matching = [line for line in lines if self._matches(line)]
            # Of a long field, such as the list of products, only what matched is worth its room.
            for line in matching[:_LINES_SHOWN] or (lines if len(lines) == 1 else ()):
                shown.setdefault(line, Excerpt(name, self._pieces(line)))
        return sorted(shown.values(), key=lambda excerpt: not excerpt.matched)

    def _pieces(self, line: str) -> list[tuple[str, bool]]:
        first = next((m.start() for m in re.finditer(r"\S+", line) if self._matches(m[0])), 0)
        start = max(first - _LONGEST_LINE // 2, 0) if len(line) > _LONGEST_LINE else 0
        end = start + _LONGEST_LINE
        part = "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
        return [(piece, self._matches(piece)) for piece in re.split(r"(\s+)", part)]

    def _matches(self, text: str) -> bool:
        return not self._words.isdisjoint(words_of(text))
