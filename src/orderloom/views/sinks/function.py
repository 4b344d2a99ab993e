"""A user's function as a sink."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from orderloom.calls.call import Call, Kind
from orderloom.calls.code import Code
from orderloom.calls.outcomes import Deferred, Raised, TimedOut
from orderloom.calls.quarantine import KillsItsProcess, contain_each
from orderloom.calls.runner import runner, wait_out
from orderloom.codec.leaves import leaves
from orderloom.db.pages import key_pages
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.events.subscriptions.leases import Term
from orderloom.views.definition.shape import Shape
from orderloom.views.generations.feed import Feed
from orderloom.views.projection.failures import describe
from orderloom.views.query.records import as_row
from orderloom.views.sinks.store import RowChange, Rows, Store

_WITNESSES = 4
_FIRST_SIZE = 32

_sql = Statements(__file__)


class Function(Code):
    kind = "function"

    def territory(self, view: str) -> str:
        return "a function's store"


class FunctionStore(Store):
    """An error counts as a row's fault only while other rows get through. Else it is an outage."""

    batch = 500
    mark = "function"

    def __init__(
        self,
        function: Function,
        db: Database,
        term: Term,
        feed: Feed,
        report: Callable[[Exception], Awaitable[None]],
    ) -> None:
        """`report` shows a trouble in the sink's status, while the sink waits for it to pass."""
        self._function = function
        self._db = db
        self._subscription = term.subscription.id
        self._name = term.subscription.name
        self._feed = feed
        self._lease = term.seconds
        self._report = report
        self._size = _FIRST_SIZE
        """How many rows the function is given at once: as many as it takes within its timeout."""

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
        rest = changes
        while rest:
            some, rest = rest[: self._size], rest[self._size :]
            offer = partial(self._offer, batch=changes, refused=refused)
            for fatal in await contain_each(f"sink {self._name}", some, attrgetter("key"), offer):
                refused[fatal.key] = str(KillsItsProcess())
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
        function, outcome = self._function, None
        while outcome is None or isinstance(outcome, Deferred):
            await asyncio.sleep(outcome.seconds if outcome else 0)
            # A call that was given up must not write after the next one.
            trouble = Unavailable(f"The function took over {function.timeout:g} s, and still runs")
            await wait_out("sink", self._name, partial(self._report, trouble))
            call = Call(
                Kind("sink", self._name),
                self._name,
                partial(function.function, list(changes)),
                is_async=function.is_async,
                timeout=function.timeout,
                lease=self._lease,
            )
            outcome = await runner().run(call)
        if isinstance(outcome, Raised):
            values = leaves(to_jsonable_python([each.row for each in changes]))
            return describe(outcome.error, values)
        if isinstance(outcome, TimedOut):
            self._size = max(len(changes) // 2, 1)
            return (
                outcome.message if outcome.error else f"The function took over {call.timeout:g} s"
            )
        if len(changes) >= self._size and runner().clock() - call.started < call.timeout * 0.4:
            self._size = min(2 * self._size, self.batch)
        return None


def _changes(rows: Rows, version: int) -> list[RowChange]:
    return [RowChange(key, version, as_row(row) if row else None) for key, row in rows.items()]


async def holds_refused_rows(db: Database, subscription: int) -> bool:
    """Whether the function took an earlier state of a row that is now a dead letter."""
    return bool(await db.fetchval(_sql.holds_refused_rows, subscription))


async def forget_keys(connection: Connection, subscription: int) -> None:
    await connection.execute(_sql.forget, subscription)
