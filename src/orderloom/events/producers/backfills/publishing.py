"""One backfill's way to the log: its beginning, its entities, and its end."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from time import monotonic
from typing import NamedTuple, Protocol

from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Log
from orderloom.events.producers.backfills.listings import BATCH, Listing, in_batches
from orderloom.events.producers.backfills.scope import ProducerCensus
from orderloom.events.producers.herald import Herald
from orderloom.events.sources.epochs import Beginning, Clearing, Ending, Loss, time_of
from orderloom.events.sources.source import Source, part_key
from orderloom.events.subscriptions.letters import Blanker
from orderloom.privacy.erased import anyone_erased

_HEAD_START = 3 * BATCH
"""The most events by which a backfill runs ahead of the views. Live events wait behind them."""
_PATIENCE = 5.0
"""Seconds for which it waits for views that do not move."""


class Held(NamedTuple):
    """How this deployment's live views have one source."""

    losses: list[Loss]
    regressions: int = 0
    unanswered: int = 0


class Holders(Protocol):
    """This deployment's views, which know more of a source than its log may still hold."""

    async def census(self, source: str) -> ProducerCensus | None:
        """None if no view can tell."""

    async def backlog(self, source: str) -> int:
        """The events that the slowest of the source's working views has yet to read."""

    async def are_new_to(self, source: str) -> bool:
        """Whether some views take it, and none of them has read the log yet."""

    async def held(self) -> dict[str, Held]: ...


class Publishing:
    def __init__(
        self,
        source: Source,
        epoch: int,
        label: str,
        db: Database,
        log: Log,
        herald: Herald,
        blank: Blanker,
    ) -> None:
        self._source = source
        self._epoch = epoch
        self._label = label
        self._db = db
        self._log = log
        self._herald = herald
        self._blank = blank
        self._types = sorted(source.families)
        self._idle_backlog = _HEAD_START

    async def publish_all(
        self,
        listing: Listing,
        census: ProducerCensus,
        holders: Holders,
        on_batch: Callable[[int], Awaitable[object]],
    ) -> set[str]:
        """Returns the keys of the census's sample that the listing had.

        The listing must not have been started: what it lacks has to follow the beginning.
        """
        await self._herald.tell(Beginning(types=self._types, epoch=self._epoch))
        listed: set[str] = set()
        async with aclosing(in_batches(listing)) as batches:
            async for batch in batches:
                if census.sample:
                    listed |= census.sample.keys() & {part_key(self._source, e) for e in batch}
                await self._let_views_follow(holders)
                await self.publish(batch)
                await on_batch(len(batch))
        return listed

    async def publish(self, events: Sequence[Event]) -> None:
        time, stamped = time_of(self._epoch), dict(enumerate(events))
        for event in events:
            if event.epoch is not None:
                continue
            if self._source.versioned:
                event.source, event.id = self._label, f"{self._epoch}-{event.id[:400]}"
            event.epoch, event.time = self._epoch, event.time or time
        if self._source.personal and await anyone_erased(self._db):
            async with self._db.connection() as connection:
                stamped |= await self._blank(connection, stamped)
        await self._log.append(list(stamped.values()))

    async def end(self, producers: Collection[str]) -> None:
        named = sorted(filter(None, producers))
        await self._herald.tell(
            Clearing(types=self._types, epoch=self._epoch, producers=named),
            Ending(types=self._types, epoch=self._epoch, producers=named),
        )

    async def abandon(self) -> None:
        """Close the epoch. While it is open, it would explain any version that falls."""
        with suppress(Unavailable):
            await self._herald.tell(Ending(types=self._types, epoch=self._epoch))

    async def distrust(self) -> None:
        """End the source's wholeness: it has the wrong database's rows, or many that are gone."""
        cause = "a backfill has listed less than half of it, and waits for a confirmation"
        # Just before this epoch, so that the same file mends it once it is confirmed.
        await self._herald.lose(self._types, "", cause, self._epoch - 1)

    async def delete(self, keys: Sequence[str]) -> None:
        # Few enough for one message, however long the keys.
        for start in range(0, len(keys), 100):
            some = list(keys[start : start + 100])
            await self._herald.tell(Clearing(types=self._types, epoch=self._epoch, keys=some))

    async def _let_views_follow(self, holders: Holders) -> None:
        """Views that are further behind for reasons of their own are not waited for twice."""
        least, deadline = None, monotonic() + _PATIENCE
        while (backlog := await holders.backlog(self._source.name)) > _HEAD_START:
            if least is not None and backlog < least:
                deadline = monotonic() + _PATIENCE
            if monotonic() > deadline or backlog > self._idle_backlog > _HEAD_START:
                self._idle_backlog = backlog
                return
            least = min(backlog, least or backlog)
            await asyncio.sleep(0.05)
        self._idle_backlog = _HEAD_START
