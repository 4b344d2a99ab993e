"""Reading the log for other deployments' erasures, and for values that come after an erasure."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from pydantic import ValidationError

from orderloom.cluster.loops import keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import printable
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.erasure.announcing import ERASED, MISSED, Announcement, missed
from orderloom.erasure.eraser import DUE
from orderloom.erasure.places import Places
from orderloom.errors import NotFound
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import LogBroken, Record
from orderloom.events.sources.source import family_of
from orderloom.events.subscriptions.leases import Lease, Term, new_holder
from orderloom.events.subscriptions.progress import start_at, subscribe
from orderloom.events.subscriptions.subscriber import Subscriber
from orderloom.events.subscriptions.subscription import Subscription
from orderloom.privacy.erased import anyone_erased, plain_id, record, with_plain
from orderloom.telemetry.logs import log

_BATCH = 1000
_GATHERING = 0.25
"""Seconds of rest between reads, so that a steady stream of events costs few statements."""

_sql = Statements(__file__)


class FollowerSubscriber(Subscriber):
    """Lists the follower among the subscriptions."""

    kind = "erasure"
    declared = ("erasures",)

    def __init__(self, db: Database) -> None:
        self.db = db

    async def retry(self, subscription: Subscription, identity: int) -> str | None:
        raise NotFound("Erasures make no dead letters")


class ErasureFollower:
    def __init__(
        self, places: Places, wakeups: Wakeups, flows: Sequence[str], service: str, lease: float
    ) -> None:
        self._places = places
        self._db = places.db
        self._wakeups = wakeups
        self._details = {f"{flow}.Details" for flow in flows}
        self._service = service
        self._lease = lease

    async def run(self) -> None:
        """Until cancelled. One process of a deployment follows, and the others stand by."""

        async def hold() -> None:
            subscription = await subscribe(self._db, "erasure", "erasures")
            holder = new_holder("erasure")
            await Lease(self._db, self._wakeups, subscription, holder, self._lease).run(self._read)

        await keep_running("erasures on the log", hold)

    async def take(self, records: Sequence[Record]) -> None:
        """It is safe to take a record twice."""
        events = {
            n: each.content for n, each in enumerate(records) if isinstance(each.content, Event)
        }
        # Blank late values before hearing of new erasures. A new erasure starts a pass of its own,
        # which covers the other events of this batch.
        if events and await anyone_erased(self._db):
            await self._blank_late(events, records)
        for event in events.values():
            if event.type == ERASED:
                await self._hear(event)
            elif event.type == MISSED:
                await self._db.execute(_sql.announce_again)

    async def _read(self, term: Term) -> None:
        try:
            async with term.reading(self._places.log) as reader:
                while True:
                    batch = await reader.read(_BATCH, self._lease / 4)
                    await self.take(batch.records)
                    if batch.records or monotonic() - term.renewed_at > self._lease / 4:
                        await term.advance(
                            self._db, batch.offsets, batch.as_of, bookmarks=batch.bookmarks
                        )
                    if len(batch.records) < _BATCH:
                        await asyncio.sleep(min(_GATHERING, self._lease / 4))
        except LogBroken:
            log.warning("erasures may have been missed on the log, and are asked for again")
            bounds = await self._places.log.bounds()
            await self._places.log.append([missed(self._service)])
            await start_at(self._db, term.subscription, bounds.identity, bounds.start)

    async def _hear(self, event: Event) -> None:
        try:
            heard = Announcement.model_validate_json(event.data or "")
        except ValidationError:
            log.error("an erasure on the log cannot be read", source=event.source, id=event.id)
            return
        person = heard.person and plain_id(heard.person)
        orders = sorted({*heard.orders, *filter(None, [heard.order_id])})
        actor = printable(f"the service {event.source}", 200)
        async with self._db.transaction() as connection:
            await record(connection, "person", [person] if person else [])
            await record(connection, "their order" if person else "order", orders)
            await connection.execute(_sql.hear, heard.uid, person, heard.order_id, orders, actor)
        self._wakeups.send(DUE)

    async def _blank_late(self, events: dict[int, Event], records: Sequence[Record]) -> None:
        """Blank the events that bring an erased person's values anew.

        That person's erasure gets another pass, as a new order or the app's tables may hold the
        same values.
        """
        blanker, stored = self._places.blanker, self._places.log.stored
        if not (late := list(await blanker.blank(self._db, events))):
            return
        theirs = {n: events[n] for n in late}
        persons, orders = await blanker.subjects(theirs.values())
        whose = list(with_plain(persons | orders))
        thorough_for = set(await self._db.fetchval(_sql.requested_here, whose))
        how = thorough_for, await self._places.read_elsewhere()
        if not (late := list(await blanker.blank(self._db, theirs, *how))):
            return
        # Reopen the erasure before blanking the stored events. Once they are blank, nothing shows
        # that late values came.
        has_orders = any(family_of(events[n].type) in self._details for n in late)
        async with self._db.transaction() as connection:
            await connection.execute(_sql.reopen, whose, has_orders)
            await connection.execute(_sql.put_off, whose)
        self._wakeups.send(DUE)
        if stored:
            await self._places.blank_at(stored, [records[n].position for n in late], *how)
