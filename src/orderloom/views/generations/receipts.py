"""Waiting until a view shows the writes that a read token names."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from time import monotonic

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.sources.source import family_of
from orderloom.events.tokens import Write
from orderloom.views.definition.shape import PartShape
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import link_to
from orderloom.views.generations.position import PROJECTED
from orderloom.views.generations.reads import chain_of, reads_of
from orderloom.views.generations.registry import Registry

_Test = Callable[[], Awaitable[bool]]

_sql = Statements(__file__)


class Receipts:
    def __init__(
        self,
        registry: Registry,
        db: Database,
        main_db: Database,
        wakeups: Wakeups,
        poll_interval: float,
    ) -> None:
        """`db` is the read database. Writes commit by the clock of `main_db`."""
        self._registry = registry
        self._db = db
        self._main_db = main_db
        self._wakeups = wakeups
        self._poll_interval = poll_interval

    async def await_writes(
        self, generation: Generation, writes: Sequence[Write], deadline: float
    ) -> bool:
        """Whether the rows show those of the writes that feed this view, or any view below it."""
        chain = [generation]
        if writes and generation.shape.lower_views:
            chain = chain_of(generation, await self._registry.all())
        fed, written = set[str](), list[datetime]()
        for each in chain:
            if lower := fed.intersection(each.shape.lower_views):
                fed.add(each.view)
                test = await self._has_taken(each, lower, min(written, default=None))
                if not await self._until(test, deadline):
                    return False
            parameters = each.shape.parameters
            if feeding := [(w, p) for w in writes for p in parameters if self._feeds(w, p)]:
                fed.add(each.view)
                if not await self._until(await self._has_applied(each, feeding), deadline):
                    return False
                keys = [write.key for write, _ in feeding]
                if each is not generation and (
                    at := await self._db.fetchval(each.sql(_sql.written_at), keys)
                ):
                    written.append(at)
        return True

    async def _has_applied(
        self, generation: Generation, feeding: Sequence[tuple[Write, PartShape]]
    ) -> _Test:
        if all(write.key and s.versioned and s.role == "entity" for write, s in feeding):
            wanted = [
                (s.number, s.join == "One", write.key, write.version, link_to(s.number, write.key))
                for write, s in feeding
            ]
            return partial(
                self._db.fetchval, generation.sql(_sql.shown), *zip(*wanted, strict=True)
            )
        # The write names no part of a row to look for, but it was committed before now.
        statement, now = generation.sql(_sql.holds_all_before), await self._main_db.now()
        keys, versions = zip(*((w.key, w.version) for w, _ in feeding), strict=True)
        return partial(self._db.fetchval, statement, now, keys, versions)

    async def _has_taken(
        self, generation: Generation, views: set[str], written_at: datetime | None
    ) -> _Test:
        """Of all that those views show now."""
        db, now = self._db, await self._main_db.now()
        goals = await reads_of(db, generation)

        async def test() -> bool:
            reads = await reads_of(db, generation)
            if not all(reads[name].has_reached(goals[name].lower) for name in views):
                return False
            return bool(await db.fetchval(generation.sql(_sql.has_built), now, written_at))

        return test

    async def _until(self, test: _Test, deadline: float) -> bool:
        with self._wakeups.listen(PROJECTED) as alarm:
            while not await test():
                if monotonic() >= deadline:
                    return False
                await alarm.wait(min(self._poll_interval, deadline - monotonic()))
        return True

    def _feeds(self, write: Write, stored: PartShape) -> bool:
        sources = [each for each in self._registry.views.sources if each.name == stored.source]
        if not sources:
            return family_of(write.type) in stored.types
        return any(source.claims(write.type) for source in sources)
