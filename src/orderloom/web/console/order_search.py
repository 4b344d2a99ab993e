"""Finding orders by id, by their customer's email address, and by words in the views of orders."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from orderloom.cluster.process import apart_from_orders
from orderloom.db.pages import MAX_LIMIT, Page
from orderloom.errors import Forbidden, Invalid, Unavailable
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.listing import Summary
from orderloom.runtime import Runtime
from orderloom.views.definition.shape import Shape
from orderloom.views.definition.words import exact_words, words_of
from orderloom.views.query.filters import newest_first
from orderloom.views.query.records import Row
from orderloom.views.query.search import has_all
from orderloom.views.reports import RowPage
from orderloom.web.callers import Caller
from orderloom.web.console.excerpts import Excerpt, excerpts_of
from orderloom.web.console.rows import is_keyed_by_order

_Pass = Callable[[OrderFilter, int, str | None], Awaitable["Page[Summary]"]]
"""Gives a page of one kind of match, for a filter, a limit and a cursor."""


@dataclass(frozen=True)
class _Question:
    view: str
    query: dict[str, Any]
    skips: Callable[[Row], bool] = lambda _: False
    """The rows that an earlier pass has given."""


class OrderFinder:
    """The best kind of match comes first: an id, a person, the words together, the words apart.

    Within a kind the newest comes first, by the date that its view is indexed by if there is one.
    """

    def __init__(self, runtime: Runtime, caller: Caller, text: str) -> None:
        self.behind = False
        """A view is behind or down, so orders may have been missed."""
        self.views: dict[str, Shape] = {}
        """Those whose rows are keyed by order id."""
        self.excerpts: dict[str, list[Excerpt]] = {}
        self.dates: dict[str, tuple[str, date]] = {}
        """By order, the field that it is sorted by, and its value."""
        self._runtime = runtime
        self._listing = runtime.orders.listing
        self._caller = caller
        self._text = text
        self._date_fields: dict[str, str | None] = {}
        self._named = set[str]()
        """Orders that need no view to be found."""

    async def summaries(
        self, wanted: OrderFilter, *, limit: int, cursor: str | None
    ) -> "Page[Summary]":
        app = self._runtime.app
        try:
            for name in app.views.names:
                shape = await self._runtime.views.shape(name)
                if is_keyed_by_order(app.flows.names, shape):
                    self.views[name] = shape
                    self._date_fields[name] = await self._date_field(name)
            return await self._summaries(wanted, limit, cursor)
        except Unavailable:
            self.behind, self.views = True, {}
            return await self._summaries(wanted, limit, cursor)

    def views_of(self, flow: str) -> list[str]:
        return [name for name, shape in self.views.items() if is_keyed_by_order([flow], shape)]

    async def _summaries(
        self, wanted: OrderFilter, limit: int, cursor: str | None
    ) -> "Page[Summary]":
        """A cursor is the number of a pass, and that one's own cursor."""
        if not (place := re.fullmatch(r"([0-9]{1,3})\.(.*)", cursor or "0.")):
            raise Invalid.of({"cursor": "is not from this search"})
        passes, found = await self._passes(wanted), dict[str, Summary]()
        number, after = int(place[1]), place[2] or None
        while number < len(passes) and len(found) < limit:
            page = await passes[number](wanted, limit, after)
            found |= {order.id: order for order in page.items}
            after = page.next_cursor
            number += after is None
        await self._describe(list(found))
        following = f"{number}.{after or ''}" if number < len(passes) else None
        return Page.model_construct(items=list(found.values()), next_cursor=following)

    async def _passes(self, wanted: OrderFilter) -> list[_Pass]:
        flows = self._runtime.app.flows.names
        self._named = set(await self._listing.ids_with_key(self._text, flows))
        of_people, people = await self._about_people(wanted)
        questions = [*of_people, *self._about_words(people)]
        return [
            partial(self._by_arrival, None),
            *(
                partial(self._by_date if self._date_fields[each.view] else self._by_arrival, each)
                for each in questions
            ),
        ]

    async def _about_people(self, wanted: OrderFilter) -> tuple[list[_Question], set[str]]:
        """An imported customer's address is stored nowhere, but it leads to their id."""
        flows = [wanted.flow] if wanted.flow else wanted.flows or self._runtime.app.flows.names
        open_flows = [each for each in flows if self._caller.may("personal", each)]
        if "@" not in self._text or not open_flows:
            return [], set()
        finder, questions = self._runtime.erasures.finder, dict[str, _Question]()
        people = await apart_from_orders(
            self._runtime, "erasures.finder.ids_of_address", self._text
        )
        for flow in open_flows:
            places = [(v, c) for v in self.views_of(flow) for c in _person_columns(self.views[v])]
            indexed = [(v, c) for v, c in places if any(i[0] == c for i in self.views[v].indexes)]
            for view, column in (indexed or places)[:1]:
                questions[view] = _Question(view, {f"{column}__in": sorted(people)})
            if not places:
                theirs = OrderFilter(flow=flow).but(ids=await finder.orders_of(people))
                self._named.update((await self._listing.ids(theirs, limit=MAX_LIMIT)).items)
        return list(questions.values()), people

    def _about_words(self, people: set[str]) -> list[_Question]:
        together, apart, phrase = [], [], exact_words(self._text)
        is_phrase = len(self._text.split()) > 1

        def is_theirs(shape: Shape, row: Row) -> bool:
            return any(str(row[name]) in people for name in _person_columns(shape))

        def has_phrase(shape: Shape, row: Row) -> bool:
            return has_all((row[name] for name in shape.search), [f" {' '.join(phrase)} "])

        for name, shape in self.views.items():
            if shape.search and words_of(self._text):
                # Words that punctuation joins must stand together.
                joined = "-".join(self._text.split())
                together.append(_Question(name, {"q": joined}, partial(is_theirs, shape)))
                apart.append(_Question(name, {"q": self._text}, partial(has_phrase, shape)))
        return together + apart if is_phrase else together

    async def _by_date(
        self, question: _Question, wanted: OrderFilter, limit: int, cursor: str | None
    ) -> "Page[Summary]":
        while True:
            sort = f"-{self._date_fields[question.view]}"
            matches = await self._ask(question, sort=sort, limit=limit, cursor=cursor)
            page = await self._listing.summaries(wanted.but(ids=matches.items), limit=limit)
            cursor, limit = matches.next_cursor, min(4 * limit, MAX_LIMIT)
            if page.items or cursor is None:
                page.items.sort(key=lambda order: matches.items.index(order.id))
                return page.model_copy(update={"next_cursor": cursor})

    async def _by_arrival(
        self, question: _Question | None, wanted: OrderFilter, limit: int, cursor: str | None
    ) -> "Page[Summary]":
        """A view knows which orders match, and the orders know their status and age.

        They may be in two databases, so no statement can join them. A rare word is quick from the
        view's side: collect every match. A common one is quick from the orders' side: ask the view
        about the newest orders until a page is full. The two take turns until one has finished.
        Without a question, the matches are the ids that start with the text.
        """
        every, newest = [] if question else list(self._named), list[str]()
        after, older = None, cursor
        while True:
            if question:
                matches = await self._ask(question, limit=MAX_LIMIT, cursor=after)
            else:
                matches = await self._listing.ids_starting(
                    self._text, limit=MAX_LIMIT, cursor=after
                )
            every += matches.items
            if (after := matches.next_cursor) is None:
                return await self._listing.summaries(
                    wanted.but(ids=every), limit=limit, cursor=cursor
                )
            orders = await self._listing.ids(wanted, limit=MAX_LIMIT, cursor=older)
            if question and orders.items:
                newest += (await self._ask(question, key__in=orders.items, limit=MAX_LIMIT)).items
            elif not question:
                newest += filter(self._is_named, orders.items)
            if len(newest) > limit or (older := orders.next_cursor) is None:
                return await self._listing.summaries(
                    wanted.but(ids=newest), limit=limit, cursor=cursor
                )

    async def _ask(self, question: _Question, **more: Any) -> Page[str]:
        rows = await self._rows(question.view, **question.query, **more)
        self.behind |= not rows.fresh
        ids = [row["key"] for row in rows.items if not question.skips(row)]
        return Page(
            items=[id for id in ids if not self._is_named(id)], next_cursor=rows.next_cursor
        )

    def _is_named(self, order_id: str) -> bool:
        return order_id in self._named or order_id.startswith(self._text)

    async def _rows(self, view: str, **query: Any) -> RowPage:
        try:
            return await self._runtime.views.reader.page(view, query, self._caller.sight)
        except Forbidden:
            return RowPage(items=[], next_cursor=None, as_of=None, fresh=True, stale_because=None)

    async def _date_field(self, view: str) -> str | None:
        """The date that the view is indexed by, unless the caller cannot see it."""
        sort = newest_first(self.views[view])
        if sort is None or sort.column.type not in ("timestamptz", "date"):
            return None
        try:
            await self._runtime.views.reader.page(
                view, {"sort": str(sort), "limit": 1}, self._caller.sight
            )
        except Forbidden:
            return None
        return sort.column.name

    async def _describe(self, ids: list[str]) -> None:
        for name, shape in self.views.items():
            field = self._date_fields[name]
            for start in range(0, len(ids) if shape.search or field else 0, MAX_LIMIT):
                some = ids[start : start + MAX_LIMIT]
                for row in (await self._rows(name, key__in=some, limit=MAX_LIMIT)).items:
                    shown = self.excerpts.get(row["key"], [])
                    if shape.search and not any(each.matched for each in shown):
                        self.excerpts[row["key"]] = excerpts_of(shape, row, self._text)
                    if field and row[field]:
                        self.dates.setdefault(row["key"], (field, row[field]))


def _person_columns(shape: Shape) -> list[str]:
    """Those that are named like a field which says whose a source's personal values are."""
    names = {each.of[-1] for part in shape.parameters for each in part.privacy.fields if each.of}
    return [each.name for each in shape.columns if each.name in names and each.type == "text"]
