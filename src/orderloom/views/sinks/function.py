"""A user's function as a sink."""

import asyncio
import inspect
import random
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from orderloom.cluster.guard import Guard, Overrun
from orderloom.cluster.threads import in_thread
from orderloom.db.pages import key_pages
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.views.definition.shape import Shape
from orderloom.views.definition.words import leaves
from orderloom.views.generations.feed import Feed
from orderloom.views.projection.failures import describe
from orderloom.views.query.records import as_row
from orderloom.views.sinks.store import RowChange, Rows, Store

_WITNESSES = 4
_LONGEST_BLOCK = 2.0
"""Seconds for which an async function may hold the event loop."""

_sql = Statements(__file__)


@dataclass(frozen=True)
class Function:
    call: Callable[[list[RowChange]], Any]
    timeout: float
    _busy: threading.Lock = field(default_factory=threading.Lock)

    kind = "function"

    def territory(self, view: str) -> str:
        return "a function's store"

    async def give(self, changes: list[RowChange]) -> None:
        if inspect.iscoroutinefunction(self.call):
            outcome = self.call(changes)
        else:
            outcome = await in_thread(partial(self._call_alone, changes))
        if inspect.iscoroutine(outcome):
            await Guard(_LONGEST_BLOCK).awaited(outcome)
        elif inspect.isawaitable(outcome):
            await outcome

    def _call_alone(self, changes: list[RowChange]) -> Any:
        """A thread cannot be stopped. One that is out of time must not write after the next."""
        if not self._busy.acquire(blocking=False):
            raise Unavailable("A call of the function ran out of time, and has not yet returned")
        try:
            return self.call(changes)
        finally:
            self._busy.release()


class FunctionStore(Store):
    """An error counts as a row's fault only while other rows get through. Else it is an outage."""

    batch = 500
    mark = "function"

    def __init__(
        self,
        function: Function,
        db: Database,
        subscription: int,
        feed: Feed,
    ) -> None:
        self._function = function
        self._db = db
        self._subscription = subscription
        self._feed = feed

    async def resume(self, mark: str, fence: int) -> bool:
        return True

    async def begin(
        self, shape: Shape, model: type[BaseModel] | None, version: int, fence: int, deployment: str
    ) -> None:
        """The function is given each row again, and cannot tell that from a change."""

    async def write(self, rows: Rows, version: int) -> Mapping[str, str]:
        changes = _changes(rows, version)
        # Record the keys before the call. After a crash, a row that the function had taken and we
        # had not recorded would never be removed.
        keys = [each.key for each in changes if each.row]
        new = await self._db.fetchval(_sql.add, self._subscription, keys)
        refused: dict[str, str] = {}
        await self._offer(changes, changes, refused)
        gone = [each.key for each in changes if not each.row and each.key not in refused]
        if not_held := gone + [key for key in new if key in refused]:
            await self._db.execute(_sql.remove, self._subscription, not_held)
        return refused

    async def settle(self) -> None:
        """What the function has returned from is done."""

    def keys(self) -> AsyncIterator[list[str]]:
        return key_pages(partial(self._db.fetchval, _sql.keys, self._subscription), self.batch)

    async def _offer(
        self, some: Sequence[RowChange], batch: Sequence[RowChange], refused: dict[str, str]
    ) -> None:
        """Halve what fails, until a row stands alone."""
        if (cause := await self._call(some)) is None:
            return
        if len(some) > 1:
            await self._offer(some[: len(some) // 2], batch, refused)
            await self._offer(some[len(some) // 2 :], batch, refused)
            return
        if not await self._takes_another(some[0].key, batch, refused):
            raise Unavailable(cause)
        # Once more, since an outage may have ended just now.
        if cause := await self._call(some):
            refused[some[0].key] = cause

    async def _takes_another(
        self, key: str, batch: Sequence[RowChange], refused: Mapping[str, str]
    ) -> bool:
        keys = [each.key for each in batch]
        taken = await self._feed.rows(await self._db.fetchval(_sql.taken, self._subscription, keys))
        known = _changes(taken, batch[0].version)
        untried = [each for each in batch if each.key != key and each.key not in refused]
        for witness in known + random.sample(untried, min(len(untried), _WITNESSES)):
            if await self._call([witness]) is None:
                return True
        return False

    async def _call(self, changes: Sequence[RowChange]) -> str | None:
        """Why it failed, without the rows' values."""
        function, limit = self._function, asyncio.timeout(self._function.timeout)
        try:
            async with limit:
                await function.give(list(changes))
        except Overrun:
            # Pause, or the next try would block the event loop again at once.
            await asyncio.sleep(2 * _LONGEST_BLOCK)
            return f"The function did not await for {_LONGEST_BLOCK:g} s: make it a plain def"
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if limit.expired():
                return f"The function took over {function.timeout:g} s"
            return describe(error, leaves(to_jsonable_python([each.row for each in changes])))
        return None


def _changes(rows: Rows, version: int) -> list[RowChange]:
    return [RowChange(key, version, as_row(row) if row else None) for key, row in rows.items()]


async def holds_refused_rows(db: Database, subscription: int) -> bool:
    """Whether the function took an earlier state of a row that is now a dead letter."""
    return bool(await db.fetchval(_sql.holds_refused_rows, subscription))


async def forget_keys(connection: Connection, subscription: int) -> None:
    await connection.execute(_sql.forget, subscription)
