"""Working on a subscription as its only holder, or standing by to take it over."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from time import monotonic
from typing import Annotated, Any

import asyncpg
from pydantic import Field, TypeAdapter

from orderloom.cluster.loops import keep_running
from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import printable
from orderloom.db.pacing import sleep_about
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import NotFound, Unavailable
from orderloom.events.log.protocol import Bookmark, Log, LogBroken, Reader
from orderloom.events.subscriptions.subscription import OFFSETS, Subscription, reached
from orderloom.telemetry.logs import log

VACANT = "generations"
"""The wake-up that follows when a subscription is made, removed or left by its holder."""

COMMAND = "command"
"""The name under which a command does a role's work. It takes only what nobody else holds."""

_SHARED_OUT = ("view", "sink", "reaction")
_PROCESS = secrets.token_hex(4)

_BOOKMARKS: TypeAdapter[dict[Any, Bookmark]] = TypeAdapter(
    dict[Annotated[int | str, Field(union_mode="left_to_right")], Bookmark]
)

_sql = Statements(__file__)


class Fenced(Exception):
    """Another process has taken the subscription over, or is about to."""


@dataclass(slots=True)
class Counts:
    """What a batch adds to a subscription's figures."""

    applied: int = 0
    skipped: int = 0
    gaps: int = 0
    conflicts: int = 0
    oldest_event: datetime | None = None


def new_holder(name: str) -> str:
    """What a process holds one lease as. Several processes may have one name."""
    return f"{name}/{_PROCESS}_{secrets.token_hex(4)}"


class Term:
    """One spell as a subscription's holder. Whatever it writes is refused once that has ended."""

    def __init__(
        self, db: Database, subscription: Subscription, seconds: float, claim: asyncpg.Record
    ) -> None:
        self.subscription = subscription
        self.fence: int = claim["fence"]
        self.log: str | None = claim["log"]
        """The identity of the stream that `offsets` were taken in. None before the first read."""
        self.offsets = OFFSETS.validate_json(claim["offsets"])
        self.bookmarks = _BOOKMARKS.validate_json(claim["bookmarks"])
        self.queued: bool = claim["queued"]
        self.caught_up: bool = claim["caught_up"]
        self.asked: bool = claim["asked"]
        """Whether a process that holds fewer subscriptions has asked for this one."""
        self.seconds = seconds
        """How long the lease lasts from `renewed_at`."""
        self.renewed_at = 0.0
        self._db = db
        self._first_end: Mapping[int, int] | None = None

    @asynccontextmanager
    async def reading(
        self, log: Log, *, types: Collection[str] | None = None
    ) -> AsyncIterator[Reader]:
        """Read on from the offsets.

        `types` are those that it reads, without their versions. Other relays do not hold it back.
        """
        if self.log is None or not self.caught_up:
            bounds = await log.bounds()
            self._first_end = bounds.end
            if self.log is None:
                await self.adopt(bounds.identity, self.offsets)
        reader = await log.reader(
            self.offsets, self.log or "", bookmarks=self.bookmarks, types=types
        )
        try:
            yield reader
        finally:
            await reader.close()

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        """If this process freezes inside it, its locks last no longer than a lease."""
        return self._db.transaction(idle_timeout=self.seconds)

    async def adopt(self, identity: str, offsets: Mapping[Any, int]) -> None:
        """Record which stream is read, and from where."""
        await self._write(self._db, _sql.adopt_log, identity, _stored(offsets))
        self.log, self.offsets = identity, dict(offsets)

    async def advance(
        self,
        db: Connection | Database,
        offsets: Mapping[Any, int],
        as_of: datetime | None = None,
        counts: Counts | None = None,
        bookmarks: Mapping[Any, Bookmark] | None = None,
    ) -> None:
        """Move the offsets and renew the lease, in the transaction that has the batch's effects.

        It raises `Fenced` if the term is over. A commit that then fails must end the term too.
        """
        counts = counts or Counts()
        self.queued, self.asked = await self._write(
            db,
            _sql.advance,
            _stored(self.offsets),
            _stored(offsets),
            as_of,
            self.seconds,
            counts.applied,
            counts.skipped,
            counts.gaps,
            counts.conflicts,
            counts.oldest_event,
            _BOOKMARKS.dump_json(dict(bookmarks)).decode() if bookmarks else None,
        )
        self.offsets, self.renewed_at = dict(offsets), monotonic()
        if not self.caught_up and self._first_end is not None and reached(offsets, self._first_end):
            await self.note_caught_up(db)

    async def note_caught_up(self, db: Connection | Database) -> None:
        """`advance` does this for whoever is `reading` the log."""
        self.caught_up = bool(await db.fetchval(_sql.caught_up, self.subscription.id))

    def give_way(self) -> None:
        """End the term if it is asked for. Call this where no work is under way."""
        if self.asked:
            raise Fenced

    async def renew(self, connection: Connection | None = None) -> None:
        """For work that takes long between two advances. In a transaction it is also the fence."""
        await self._write(connection or self._db, _sql.renew, self.seconds)
        self.renewed_at = monotonic()

    async def _write(self, db: Connection | Database, statement: str, *arguments: object) -> Any:
        answer = await db.fetchrow(statement, self.subscription.id, self.fence, *arguments)
        if answer is None:
            raise Fenced
        return answer


class Lease:
    def __init__(
        self,
        db: Database,
        wakeups: Wakeups,
        subscription: Subscription,
        holder: str,
        seconds: float,
        explain: Callable[[LogBroken], str] = str,
    ) -> None:
        """`holder` comes from `new_holder`. `explain` words a stop for the operator."""
        self._db = db
        self._wakeups = wakeups
        self._subscription = subscription
        self._holder = holder
        self._seconds = seconds
        self._explain = explain
        self._pause = min(seconds / 3, 1)
        self._wants_a_share = subscription.kind in _SHARED_OUT and not holder.startswith(
            f"{COMMAND}/"
        )
        self._term: Term | None = None

    async def run(self, work: Callable[[Term], Awaitable[object]]) -> None:
        """Until cancelled, call `work` whenever this process holds the lease.

        `work` has to advance or renew its term within the lease's seconds. After an error it is
        called again, from the stored offsets. `LogBroken` stops the subscription until `start_at`.
        While it stands by, it asks for the lease if the holder has more than its share.
        """
        name = str(self._subscription)
        watching = asyncio.create_task(keep_running(name, self._evict_frozen_writer))
        try:
            await keep_running(name, lambda: self._take_turn(work))
        finally:
            watching.cancel()
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(1):
                    await self._db.execute(_sql.release, self._subscription.id, self._holder)
                self._wakeups.send(VACANT)

    async def _evict_frozen_writer(self) -> None:
        """Whether this one stands by or waits for the lock, it would otherwise wait for ever."""
        await sleep_about(self._seconds / 4)
        if self._term is None or monotonic() - self._term.renewed_at > self._seconds:
            await self._db.execute(_sql.evict, self._subscription.id, self._seconds)

    async def _take_turn(self, work: Callable[[Term], Awaitable[object]]) -> None:
        db, subscription = self._db, self._subscription
        if self._term and self._term.asked:
            await db.execute(_sql.hand_over, subscription.id, self._holder)
            self._term = None
            self._wakeups.send(VACANT)
        with self._wakeups.listen(VACANT) as alarm:
            claim = await db.fetchrow(_sql.claim, subscription.id, self._holder, self._seconds)
            if claim is None:
                if self._wants_a_share:
                    await db.execute(_sql.ask, subscription.id, self._holder, 3 * self._pause)
                return await alarm.wait(self._pause)
            term = self._term = Term(db, subscription, self._seconds, claim)
            # A subscription that stopped because its log was replaced tries again, since the right
            # log may be back. One that stopped for lost events must not: once that log has grown
            # past the offsets, the loss can no longer be seen.
            if claim["stopped"] and not claim["may_go_on"]:
                return await alarm.wait(self._pause)
        which = {subscription.kind: subscription.name}
        try:
            await work(term)
        except (Fenced, NotFound):
            log.info("no longer the holder of a subscription", **which)
        except LogBroken as error:
            cause = self._explain(error)
            if cause != claim["stopped"]:
                log.error("a subscription has stopped", **which, cause=cause)
                await db.execute(_sql.stop, subscription.id, term.fence, cause, error.may_pass)
            await asyncio.sleep(self._pause)
        except Exception as error:
            # Only an outage's text is stored. Any other may quote a personal value.
            is_outage = isinstance(error, Unavailable)
            cause = str(error) if is_outage else f"{type(error).__name__}, which is in the log"
            with suppress(Unavailable):
                await db.execute(_sql.note_error, subscription.id, term.fence, printable(cause))
            raise


def _stored(offsets: Mapping[Any, int]) -> str:
    return OFFSETS.dump_json(dict(offsets)).decode()
