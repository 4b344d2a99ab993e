"""Finding the call that kills its process, and setting it aside.

A call that was under way when its process died has a loss. Every call in that process shares the
loss, so each measure waits until the milder one has not helped: a suspect first runs beside no
other suspect, then alone, and only then is it set aside.

A step's losses are counted in its order's state, which is saved before each attempt anyway. Any
other call is noted here before it starts. That costs writes, so it is done only for a while after a
process has died.
"""

import asyncio
import hashlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from time import monotonic
from typing import Protocol, TypeVar

from orderloom.calls.shares import Shares
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.telemetry.logs import log

T = TypeVar("T")
Alive = Callable[[], Awaitable[object]]

LOSSES_OF_A_SUSPECT = 3
LOSSES_BEFORE_ALONE = 4
MOST_LOSSES = 6
KILLS_ITS_PROCESS = "killed its process again and again, and was set aside"

_LOSSES_BEFORE_A_NOTE = 2
"""Added to the deaths of a call that left a note, so that one note makes the call a suspect."""
_TIME_TO_RECORD = 1
"""Seconds in which the caller stores its dead letter."""

_sql = Statements(__file__)
_current: ContextVar["Quarantine | None"] = ContextVar("quarantine", default=None)


class Member(Protocol):
    """This process, as one of several."""

    id: str
    timeout: float
    vanished: list[str]
    """The ids of those that have lately died. Notes are taken only while there are any."""


class KillsItsProcess(Exception):
    def __init__(self) -> None:
        super().__init__(f"The function {KILLS_ITS_PROCESS}")


class Slots(Shares):
    """A call takes one while its code runs, or all if it must run alone."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.suspects = Shares(1)
        """A call that may be killing processes takes this too."""

    def open_wide(self) -> None:
        super().open_wide()
        self.suspects.open_wide()


async def contain_each(
    work: str,
    items: Sequence[T],
    subject: Callable[[T], object],
    call: Callable[[Sequence[T]], Awaitable[object]],
    alive: Alive | None = None,
) -> list[T]:
    """Give `call` all the items, at once or in parts, except those that are set aside and returned.

    `work` names the function. The `repr` of an item's `subject` must be the same in every process.
    `alive` is awaited during a long wait for a turn, to keep a lease or a transaction.
    """
    quarantine = _current.get()
    if quarantine is None or not items or not quarantine.node.vanished:
        await call(items)
        return []
    # What a function calls in turn has its caller's note, and would wait for its caller's slot.
    token = _current.set(None)
    try:
        return await quarantine.run(work, [(_hash(subject(it)), it) for it in items], call, alive)
    finally:
        _current.reset(token)


async def contain(work: str, subject: object, call: Callable[[], Awaitable[T]]) -> T:
    """The same for one call. Raises `KillsItsProcess` in place of making it."""
    results: list[T] = []

    async def make(_: object) -> None:
        results.append(await call())

    if await contain_each(work, [subject], lambda it: it, make):
        raise KillsItsProcess
    return results[0]


async def contain_recurring(work: str, subject: Hashable, call: Callable[[], Awaitable[T]]) -> T:
    """For a call that comes again by itself, and has no dead letter for an operator to retry.

    Once it is set aside, only a later process makes it again. That may have the mended code.
    """
    set_aside = quarantine.set_aside if (quarantine := _current.get()) else set()
    if (work, subject) not in set_aside:
        with suppress(KillsItsProcess):
            return await contain(work, subject, call)
    set_aside.add((work, subject))
    raise KillsItsProcess


async def without_the_fatal(work: str, subjects: Sequence[T]) -> list[T]:
    """For a retry that nobody has asked for: those that have not been set aside."""
    if not (quarantine := _current.get()):
        return list(subjects)
    losses, excuses = await quarantine.record_of(work)
    hashed = ((_hash(subject), subject) for subject in subjects)
    return [subject for it, subject in hashed if losses[it] < MOST_LOSSES and not excuses[it]]


class Quarantine:
    def __init__(self, db: Database, slots: Slots, node: Member) -> None:
        self.node = node
        self.set_aside: set[tuple[str, Hashable]] = set()
        self._db = db
        self._slots = slots
        self._lease = node.timeout
        self._refused_until: dict[tuple[str, int], float] = {}
        self._excusing: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, slots: Slots, node: Member) -> AsyncIterator[None]:
        """It holds for the tasks that are started in the block.

        Its pool is its own, because callers hold connections while they wait for it.
        """
        async with Database.open(url, size=2) as db:
            outer = _current.get()
            _current.set(quarantine := cls(db, slots, node))
            try:
                yield
            finally:
                _current.set(outer)
                for task in quarantine._excusing:
                    task.cancel()

    async def run(
        self,
        work: str,
        items: list[tuple[int, T]],
        call: Callable[[Sequence[T]], Awaitable[object]],
        alive: Alive | None,
    ) -> list[T]:
        lost, excused = await self.record_of(work)
        by_losses, set_aside = defaultdict[int, list[tuple[int, T]]](list), []
        for subject, item in items:
            losses = lost[subject]
            if losses >= MOST_LOSSES and self._refuses(work, subject, excused[subject]):
                set_aside.append(item)
            else:
                by_losses[losses].append((subject, item))
        for losses, group in sorted(by_losses.items()):
            async with self._turn(work, losses, alive):
                for part in [[each] for each in group] if losses else [group]:
                    async with self._noted(work, [subject for subject, _ in part], bool(losses)):
                        await call([item for _, item in part])
                    if alive and losses:
                        await alive()
        return set_aside

    async def record_of(self, work: str) -> tuple[Counter[int], Counter[int]]:
        """By subject: its losses, and how often it has been let run again after a verdict."""
        notes = await self._db.fetch(_sql.left_by_the_dead, work, self.node.vanished)
        # One death is one loss, even if it cut several calls about a subject short.
        deaths = {(it, node, excused) for subjects, node, excused in notes for it in subjects}
        losses = Counter(subject for subject, _, excused in deaths if not excused)
        excuses = Counter(subject for subject, _, excused in deaths if excused)
        losses.update(dict.fromkeys(losses, _LOSSES_BEFORE_A_NOTE))
        return losses, excuses

    def _refuses(self, work: str, subject: int, excuses: int) -> bool:
        """A verdict is given once. Whoever asks again may have mended the code or the data.

        That call runs alone. If it kills the process too, the next verdict holds for longer, so
        that a batch with several such items, or one that is tried twice, comes to its end.
        """
        if (work, subject) in self._refused_until:
            return monotonic() < self._refused_until[work, subject]
        log.error(f"a call {KILLS_ITS_PROCESS}", call=work)
        holds_for = excuses * self._lease / 2
        self._refused_until[work, subject] = monotonic() + holds_for

        async def excuse() -> None:
            await asyncio.sleep(holds_for + _TIME_TO_RECORD)
            with suppress(Unavailable):
                await self._db.execute(_sql.excuse_last_loss, work, subject)
                del self._refused_until[work, subject]

        self._excusing.add(task := asyncio.create_task(excuse()))
        task.add_done_callback(self._excusing.discard)
        return True

    @asynccontextmanager
    async def _turn(self, work: str, losses: int, alive: Alive | None) -> AsyncIterator[None]:
        slots = self._slots
        async with AsyncExitStack() as held:

            async def take(shares: Shares, count: int) -> None:
                await shares.take(work, count)
                held.callback(shares.give_back, work, count)

            async def take_all() -> None:
                if losses >= LOSSES_OF_A_SUSPECT:
                    await take(slots.suspects, 1)
                await take(slots, slots.size if losses >= LOSSES_BEFORE_ALONE else 1)

            taking = asyncio.create_task(take_all())
            try:
                while not (await asyncio.wait([taking], timeout=self._lease / 4))[0]:
                    if alive:
                        await alive()
            finally:
                taking.cancel()
            yield

    @asynccontextmanager
    async def _noted(self, work: str, subjects: list[int], is_suspect: bool) -> AsyncIterator[None]:
        note = await self._db.fetchval(_sql.note, work, subjects, self.node.id)
        try:
            yield
        finally:
            # The call's outcome matters more. A note that stays counts only if this node dies.
            with suppress(Unavailable):
                await self._db.execute(_sql.strike_out, note)
        if is_suspect:
            with suppress(Unavailable):
                await self._db.execute(_sql.acquit, work, *subjects)


def _hash(subject: object) -> int:
    digest = hashlib.blake2b(ascii(subject).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
