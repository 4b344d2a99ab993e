"""Group commit: many writers, one statement."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

import asyncpg

from orderloom.db.pacing import Pace
from orderloom.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")

_LOCKED_PAUSE = 0.2
_LOCKED_TRIES = 40


class GroupCommit(Generic[T, R]):
    """A batch is whatever gathered during the last write, so an idle system adds no delay.

    `write` must be atomic, and must give up on a lock quickly. If it fails, each item is written
    alone and out of the way, so that one bad or locked row holds up no other.
    """

    def __init__(
        self, write: Callable[[list[T]], Awaitable[Sequence[R]]], limit: int, wakes: int = 25
    ) -> None:
        """`wakes` is how many writers get their answers in one turn of the event loop.

        Woken all at once, they would keep the loop from other work, or wait again for a slot.
        """
        self._wakes = wakes
        self._loop = asyncio.get_running_loop()
        self._write = write
        self.limit = limit
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._answers: deque[tuple[asyncio.Future[R], R]] = deque()
        self._writers = 0
        self._pace = Pace(spacing=0.004)
        self._tasks: set[asyncio.Future[None]] = set()

    def submit(self, item: T) -> asyncio.Future[R]:
        answer: asyncio.Future[R] = self._loop.create_future()
        self._waiting.append((item, answer))
        # A full batch does not wait for the one before it, which may be waiting for a slow disk.
        if self._writers == 0 or (self._writers == 1 and len(self._waiting) >= self.limit):
            self._writers += 1
            self._spawn(self._write_all())
        return answer

    async def _write_all(self) -> None:
        try:
            while len(self._waiting) >= (1 if self._writers == 1 else self.limit):
                batch = [each for each in self._waiting[: self.limit] if not each[1].done()]
                del self._waiting[: self.limit]
                try:
                    await self._settle(batch)
                except Unavailable as outage:
                    for _, answer in batch:
                        _fail(answer, outage)
                except Exception:
                    for item, answer in batch:
                        self._spawn(self._write_alone(item, answer))
                if 1 < len(batch) + len(self._waiting) < self.limit / 2:
                    await self._pace.wait()
        finally:
            self._writers -= 1

    async def _write_alone(self, item: T, answer: asyncio.Future[R]) -> None:
        for _ in range(_LOCKED_TRIES):
            if answer.done():
                return
            try:
                await self._settle([(item, answer)])
                return
            except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                await asyncio.sleep(_LOCKED_PAUSE)
            except Exception as error:
                _fail(answer, error)
        _fail(answer, Unavailable("Another transaction keeps the row locked"))

    async def _settle(self, batch: list[tuple[T, asyncio.Future[R]]]) -> None:
        items, answers = zip(*batch, strict=True) if batch else ((), ())
        results = await self._write(list(items))
        is_answering = bool(self._answers)
        self._answers += zip(answers, results, strict=True)
        if not is_answering:
            self._answer_some()

    def _answer_some(self) -> None:
        for _ in range(min(len(self._answers), self._wakes)):
            answer, result = self._answers.popleft()
            if not answer.done():
                answer.set_result(result)
        if self._answers:
            self._loop.call_soon(self._answer_some)

    def _spawn(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _fail(answer: asyncio.Future[R], error: Exception) -> None:
    if not answer.done():
        answer.set_exception(error)
