"""Asking a view's OpenSearch sink for the matches of a search."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from time import monotonic

from pydantic_core import from_json

from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.settings import Settings
from orderloom.telemetry.logs import log
from orderloom.views.definition.shape import Shape
from orderloom.views.query.filters import Query
from orderloom.views.query.ranking import Ranking
from orderloom.views.sinks import copies
from orderloom.views.sinks.indexes import Indexes, RequestRefused
from orderloom.views.sinks.matching import search_body
from orderloom.views.sinks.opensearch import OpenSearch
from orderloom.views.sinks.registry import Sink

_REST = 5.0
"""Seconds for which a server is left alone after a search has failed, so that few wait for it."""


class Searcher:
    def __init__(
        self,
        sinks: Iterable[Sink],
        db: Database,
        settings: Settings,
        subscription_of: Callable[[Sink], Awaitable[Subscription]],
    ) -> None:
        self.sinks: dict[str, Sink] = {}
        """By view: the first of its sinks that can search."""
        for sink in sinks:
            if isinstance(sink.target, OpenSearch):
                self.sinks.setdefault(sink.view, sink)
        self._db = db
        self._settings = settings
        self._subscription_of = subscription_of
        self._connections = AsyncExitStack()
        self._indexes: dict[str, Indexes] = {}
        self._resting_until: dict[str, float] = {}

    async def rank(self, view: str, shape: Shape, query: Query) -> Ranking | None:
        sink = self.sinks.get(view)
        if not (sink and query.search) or monotonic() < self._resting_until.get(view, 0):
            return None
        # Before the search, so that the answer is at least as new as it claims.
        copy = await copies.searchable(self._db, (await self._subscription_of(sink)).id)
        if copy is None:
            return None
        body = search_body(shape, from_json(copy["columns"]), query, query.search)
        if body is None:
            return None
        try:
            ranks = await (await self._connected(sink)).search(body)
        except Unavailable as error:
            # A refused search is no outage. Otherwise one user's bad search could make everybody
            # fall back to PostgreSQL.
            if not isinstance(error, RequestRefused):
                self._resting_until[view] = monotonic() + _REST
            log.warning("searching in PostgreSQL instead", sink=sink.name, cause=str(error))
            return None
        return Ranking(ranks, copy["as_of"], OpenSearch.kind)

    async def close(self) -> None:
        await self._connections.aclose()

    async def _connected(self, sink: Sink) -> Indexes:
        if sink.view not in self._indexes:
            assert isinstance(sink.target, OpenSearch)
            connecting = sink.target.connect(sink.view, self._settings)
            self._indexes[sink.view] = await self._connections.enter_async_context(connecting)
        return self._indexes[sink.view]
