"""Comparing a store with the rows that it is a copy of."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from pydantic_core import from_json

from orderloom.db.pages import key_pages
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.views.generations.feed import Feed
from orderloom.views.query.records import row_json
from orderloom.views.reports import DriftKind, Finding, Reconciliation, SourceDrift
from orderloom.views.sinks import copies
from orderloom.views.sinks.copies import Copy
from orderloom.views.sinks.store import ReadableStore

_AT_ONCE = 500

_sql = Statements(__file__)


class StoreCheck:
    """It only reads the store. A repair has the sink's own writer send the rows again."""

    def __init__(
        self,
        db: Database,
        subscription: int,
        feed: Feed,
        store: ReadableStore,
        catch_up: Callable[[], Awaitable[bool]],
    ) -> None:
        self._db = db
        self._subscription = subscription
        self._feed = feed
        self._store = store
        self._catch_up = catch_up

    async def run(self, report: Reconciliation, drift: SourceDrift, repair: bool) -> None:
        """Rows that were found wrong before are always among those that it checks."""
        if not await self._catch_up():
            raise Unavailable("It is failing or far behind: see `orderloom sinks list`")
        wrong: set[str] = set()
        async for keys in self._keys(report.sample):
            verdicts = await self._compare([key for key in keys if key not in wrong])
            drift.checked += len(verdicts)
            for key, kind in verdicts.items():
                if kind:
                    wrong.add(key)
                    setattr(drift, kind, getattr(drift, kind) + 1)
                    report.give_example(Finding(kind=kind, source=drift.source, key=key, row=key))
        if repair and wrong:
            await self._feed.repeat(list(wrong))
            await self._catch_up()
            for keys in _batches(sorted(wrong)):
                mended = {key for key, kind in (await self._compare(keys)).items() if not kind}
                report.repaired += len(mended)
                for each in report.examples:
                    each.repaired |= each.source == drift.source and each.key in mended

    async def _keys(self, sample: int | None) -> AsyncIterator[Sequence[str]]:
        known = set(await self._db.fetchval(_sql.findings, self._subscription))
        for keys in _batches(sorted(known.union(await self._feed.sample(sample or 0)))):
            yield keys
        if sample is None:
            async for keys in key_pages(self._feed.keys, _AT_ONCE):
                yield [key for key in keys if key not in known]
        listed = 0
        async for keys in self._store.keys():
            yield [key for key in await self._feed.absent(keys) if key not in known]
            if sample is not None and (listed := listed + len(keys)) >= sample:
                break

    async def _compare(self, keys: Sequence[str]) -> dict[str, DriftKind | None]:
        """A row that is on its way to the store, or is a dead letter there, gets no verdict."""
        if not keys:
            return {}
        before = await Copy.of(self._db, self._subscription)
        held = await self._store.read(keys)
        rows = from_json(row_json(await self._feed.rows(keys)))
        verdicts = {key: _verdict(row, held.get(key)) for key, row in rows.items()}
        if suspects := [key for key, kind in verdicts.items() if kind]:
            excused = await self._feed.changed(suspects, before.settled)
            excused |= set(await copies.refused_keys(self._db, self._subscription))
            now = await Copy.of(self._db, self._subscription)
            if not (before.settled and now.settled and now.generation == self._feed.generation.id):
                raise Unavailable("It is being filled again")
            verdicts = {key: kind for key, kind in verdicts.items() if key not in excused}
        await self._db.execute(
            _sql.note, self._subscription, list(verdicts), list(map(bool, verdicts.values()))
        )
        return verdicts


def _verdict(row: object, held: object) -> DriftKind | None:
    if row == held:
        return None
    return "missing" if held is None else "extra" if row is None else "altered"


def _batches(keys: Sequence[str]) -> list[Sequence[str]]:
    return [keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE)]
