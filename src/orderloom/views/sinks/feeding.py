"""Feeding one sink: first every row of the live generation, and then each row that changes.

A batch's version is a position of the feed that its rows are at least as new as. So versions only
rise, and whatever changes a row comes again under a higher one.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime
from time import monotonic

from pydantic import BaseModel
from pydantic_core import to_json

from orderloom.calls.quarantine import without_the_fatal
from orderloom.cluster.loops import cancel
from orderloom.cluster.wakeups import Alarm
from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.events.subscriptions import letters
from orderloom.events.subscriptions.leases import Counts, Term
from orderloom.events.subscriptions.letters import Letter, digest_of
from orderloom.telemetry.logs import log
from orderloom.views.generations.feed import Feed, FeedHead
from orderloom.views.sinks import copies
from orderloom.views.sinks.copies import Copy
from orderloom.views.sinks.mappings import field_kinds
from orderloom.views.sinks.store import ReadableStore, Rows, Store

_GATHERING = 0.05
"""The least seconds between small batches, so that a trickle shares its writes."""
_LOOK_EVERY = 0.5
_CHECK_EVERY = 2.0
_SAVE_EVERY = 1.0
_FIRST_RETRY, _LAST_RETRY = 2.0, 600.0
_RETRIED_AT_ONCE = 100


class Feeding:
    """One spell as a sink's writer, for as long as one generation is the live one."""

    def __init__(self, db: Database, term: Term, feed: Feed, store: Store, copy: Copy) -> None:
        self._db = db
        self._term = term
        self._subscription = term.subscription
        self._feed = feed
        self._store = store
        self._copy = copy
        self._version = self._sent = 0
        self._unsettled = self._has_letters = True
        self._checked_at = monotonic()
        self._retry_pause, self._retry_at = _FIRST_RETRY, 0.0

    async def run(self, alarm: Alarm, on_filled: Callable[[], None]) -> None:
        self._has_letters = bool(await copies.refused_keys(self._db, self._subscription.id, 1))
        while (head := await self._feed.head()) and head.continues(self._copy.position):
            self._term.give_way()
            if not await self._copy.is_current(self._db):
                return
            self._version, was_whole = head.position, bool(self._copy.settled)
            if self._copy.filled_to is not None:
                await self._fill_on(self._copy.filled_to)
            elif await self._take_changes(head):
                if not was_whole:
                    on_filled()
                await self._check_store()
                await asyncio.sleep(_GATHERING)
                await alarm.wait(_LOOK_EVERY)

    async def take_over(
        self, owner: str | None, model: type[BaseModel] | None, deployment: str
    ) -> None:
        """Go on where the last writer stopped, or else start to fill the store."""
        copy, store, generation = self._copy, self._store, self._feed.generation
        intact = copy.mark is not None and await store.resume(copy.mark, self._term.fence)
        # A writer that was frozen until now must not go on to write.
        await self._term.renew()
        head = await self._feed.head() if copy.generation == generation.id else None
        if intact and head and head.continues(copy.position):
            return
        log.info("a sink is being given every row", sink=self._subscription.name)
        position = await self._feed.open(owner)
        await store.begin(generation.shape, model, position, self._term.fence, deployment)
        copy.generation, copy.position, copy.settled = generation.id, position, 0
        copy.filled_to, copy.shown = "", copy.shown if intact else None
        await self._save()

    async def _fill_on(self, after: str) -> None:
        """For a moment, after which the progress is saved."""
        if not after:
            await self._remove_strays()
        until, size = monotonic() + _SAVE_EVERY, self._store.batch
        page = await self._feed.all_rows(after, size)
        while page.next_after is not None and monotonic() < until:
            # The database reads the next rows while these are made and sent.
            ahead = asyncio.create_task(self._feed.all_rows(page.next_after, size))
            try:
                await asyncio.sleep(0)
                await self._send(page.rows())
                page = await ahead
            finally:
                await cancel(ahead)
        await self._send(page.rows())
        self._copy.filled_to = page.next_after
        await self._save_progress()

    async def _remove_strays(self) -> None:
        """Rows of an earlier filling that the view does not have."""
        if self._store.in_place:
            async for keys in self._store.keys():
                await self._send(dict.fromkeys(await self._feed.absent(keys)))
        if self._has_letters:
            refused = await copies.refused_keys(self._db, self._subscription.id)
            await self._send(dict.fromkeys(await self._feed.absent(refused)))

    async def _take_changes(self, head: FeedHead) -> bool:
        """Send the next batch. True if the store's readers now have all that `head` stands for."""
        copy = self._copy
        if head.position > copy.position:
            batch = await self._feed.changes(copy.position, self._store.batch)
            reached = batch.entries[-1].position if batch.entries else head.position
            self._version = max(head.position, reached)
            await self._send({each.key: each.row for each in batch.entries})
            copy.position = self._version if batch.last else reached
            if not batch.last:
                await self._save_progress()
                return False
        await self._retry_letters()
        if not self._unsettled and copy.settled == copy.position:
            await self._term.advance(self._db, {}, head.as_of)
            return True
        await self._store.settle()
        generation, self._unsettled = self._feed.generation, False
        copy.settled, copy.shown = copy.position, generation.id
        copy.columns = to_json(field_kinds(generation.shape)).decode()
        await self._save_progress(head.as_of)
        return True

    async def _retry_letters(self) -> None:
        """Ever more rarely, since the cause may have been a passing one."""
        if self._has_letters and monotonic() >= self._retry_at:
            keys = await copies.refused_keys(self._db, self._subscription.id, _RETRIED_AT_ONCE)
            self._has_letters = bool(keys)
            self._retry_pause = min(2 * self._retry_pause, _LAST_RETRY)
            self._retry_at = monotonic() + self._retry_pause
            keys = await without_the_fatal(f"sink {self._subscription.name}", keys)
            await self._send(await self._feed.rows(keys), again=True)

    async def _check_store(self) -> None:
        """A store can be emptied without a word, and with its index or its marker left in place."""
        store, copy = self._store, self._copy
        if isinstance(store, ReadableStore) and monotonic() - self._checked_at > _CHECK_EVERY:
            await store.check()
            keys = set(await self._feed.outermost(copy.position, each_end=10))
            if self._has_letters:
                keys -= set(await copies.refused_keys(self._db, self._subscription.id))
            if len(await store.read(list(keys))) * 5 < len(keys):
                store.mark, copy.shown = "", None
                await self._save()
                raise Unavailable("The store has lost its rows")
            self._checked_at = monotonic()

    async def _send(self, rows: Rows, *, again: bool = False) -> None:
        """`again` leaves the dead letters of rows that still fail as they are."""
        if not rows:
            return
        if monotonic() - self._term.renewed_at > self._term.seconds:
            await self._term.renew()
        self._unsettled = True
        refused = await self._store.write(rows, self._version)
        self._sent += len(rows) - len(refused)
        if not (refused or self._has_letters):
            return
        new = [] if again else [Letter(cause, row_key=key) for key, cause in refused.items()]
        mended = [digest_of(key) for key in rows if key not in refused]
        async with self._term.transaction() as connection:
            await self._term.renew(connection)
            await letters.clear(connection, self._subscription, mended)
            await letters.save(connection, self._subscription, new)
        if new:
            self._has_letters, self._retry_pause = True, _FIRST_RETRY
            self._retry_at = monotonic() + _FIRST_RETRY

    async def _save_progress(self, as_of: datetime | None = None) -> None:
        self._copy.error = None
        await self._save(as_of)

    async def _save(self, as_of: datetime | None = None) -> None:
        self._copy.mark = self._store.mark or None
        async with self._term.transaction() as connection:
            await self._term.advance(connection, {}, as_of, Counts(applied=self._sent))
            await self._copy.save(connection, self._subscription.id)
        self._sent = 0
