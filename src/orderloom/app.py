"""The App: what a user has registered, and their way to it from their own code."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload
from uuid import UUID

from pydantic import BaseModel

from orderloom.blocking import BlockingApp
from orderloom.db.callers import AsyncCaller, SyncCaller
from orderloom.db.pages import DEFAULT_LIMIT, Page
from orderloom.db.pool import RESET_SESSION, Connection
from orderloom.declarations import Declarations
from orderloom.durations import Duration, in_seconds
from orderloom.errors import Misconfigured
from orderloom.events.producers import outbox
from orderloom.orders.client.bulk import Action, BulkAction
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.orders import Orders
from orderloom.orders.definition.desk import Sending
from orderloom.orders.reports import Order
from orderloom.runtime import Runtime, open_runtime
from orderloom.settings import Settings
from orderloom.views.query.tokens import DEFAULT_TTL
from orderloom.views.reports import RowCount, RowPage

if TYPE_CHECKING:
    from fastapi import FastAPI


class App(Declarations):
    """Holds your flows, sources and views, and is your code's way to its orders and rows.

    Make one in a module that `orderloom serve --app module:app` can import. It connects to the
    database at its first use.

    `lifespan` is a function that returns an async context manager. Steps and reactions get what it
    yields as `ctx.deps`. Other arguments are settings, such as `database_url`, and override the
    environment's.
    """

    def __init__(self, *, lifespan: Callable[..., Any] | None = None, **settings: Any) -> None:
        if unknown := settings.keys() - Settings.model_fields.keys():
            raise Misconfigured(f"App() has no setting named {', '.join(sorted(unknown))}")
        super().__init__(lifespan, self._orders)
        self.settings = settings
        self._runtimes: dict[asyncio.AbstractEventLoop, asyncio.Future[Runtime]] = {}
        self._connected: list[Settings] = []
        self._holders: set[asyncio.Task[None]] = set()

    @cached_property
    def sync(self) -> BlockingApp:
        """The calls of the app that read and write, for code that has no event loop."""
        return BlockingApp(self)

    def asgi(self) -> "FastAPI":
        """Return the HTTP API and the console, to serve or to mount in another application."""
        from orderloom.web.api import create_api

        return create_api(self, self.runtime)

    # Using

    async def get(
        self, order_id: str, *, wait: Duration = 0, after_version: int | None = None
    ) -> Order:
        """Return an order, or raise `NotFound`.

        With `wait`, first wait up to that long for the order to end, wait for a signal or need
        attention. With `after_version` too, wait instead for it to end or to have a higher
        `version` than that.
        """
        seconds = in_seconds(wait)
        return await (await self._orders()).get(order_id, wait=seconds, after_version=after_version)

    @overload
    def cancel(
        self, order_id: str, *, actor: str = "app", db: AsyncCaller | None = None
    ) -> Coroutine[Any, Any, Order]: ...
    @overload
    def cancel(self, order_id: str, *, actor: str = "app", db: SyncCaller) -> Order: ...
    def cancel(self, order_id: str, *, actor: str = "app", db: Any = None) -> Any:
        """Cancel an order. If this returns, the order will be undone and end `FAILED`.

        Raises `Conflict` if the order is `COMPLETE` or past its pivot. The audit trail names
        `actor`. With `db`, it is written in that connection's or session's transaction. Await the
        call unless `db` is synchronous.
        """
        return self.flows.desk.cancel(order_id, actor, db)

    @overload
    def signal(
        self,
        order_id: str,
        name: str,
        body: Any = None,
        *,
        idempotency_key: str | None = None,
        actor: str = "app",
        db: AsyncCaller | None = None,
    ) -> Coroutine[Any, Any, Order]: ...
    @overload
    def signal(
        self,
        order_id: str,
        name: str,
        body: Any = None,
        *,
        idempotency_key: str | None = None,
        actor: str = "app",
        db: SyncCaller,
    ) -> Order: ...
    def signal(
        self,
        order_id: str,
        name: str,
        body: Any = None,
        *,
        idempotency_key: str | None = None,
        actor: str = "app",
        db: Any = None,
    ) -> Any:
        """Send the signal `name` to an order, and return the order.

        A repeat of an `idempotency_key` changes nothing. Raises `Invalid` if the body does not fit
        the signal's model, and `Conflict` if no step can still use the signal. With `db`, it is
        written in that connection's or session's transaction. Await the call unless `db` is
        synchronous.
        """
        sending = Sending(name, body, order_id, idempotency_key=idempotency_key, actor=actor)
        return self.flows.desk.send(sending, db)

    async def list_orders(
        self, *, limit: int = DEFAULT_LIMIT, cursor: str | None = None, **conditions: Any
    ) -> Page[Order]:
        """Return a page of orders, newest first.

        `conditions` are filters such as `status="FAILED"` or `since=timedelta(hours=2)`. For the
        next page, pass this page's `next_cursor` as `cursor`.
        """
        return await (await self._orders()).page(limit=limit, cursor=cursor, **conditions)

    async def rerun(self, order_id: str, *, actor: str = "app", reason: str | None = None) -> Order:
        """Make a new order from a `FAILED` one's details. A repeat returns that same new order."""
        return (await (await self._orders()).rerun(order_id, actor=actor, reason=reason)).order

    async def bulk(
        self,
        action: Action,
        *,
        reason: str | None = None,
        dry_run: bool = False,
        actor: str = "app",
        **conditions: Any,
    ) -> BulkAction:
        """Retry, cancel, resolve or rerun every order that the filters in `conditions` match.

        It returns once each order has accepted the command or been skipped. With `dry_run` it only
        counts them.
        """
        bulk, wanted = (await self._orders()).bulk, OrderFilter.of(**conditions)
        if dry_run:
            return await bulk.dry_run(action, wanted, actor=actor)
        return await bulk.finish(await bulk.begin(action, wanted, actor=actor, reason=reason))

    async def prune(self, *, dry_run: bool = False) -> dict[str, int]:
        """Delete the orders that are past their flow's `keep`, now. Returns the count by flow."""
        pruner = (await self._orders()).pruner
        return await (pruner.count() if dry_run else pruner.prune())

    async def rows(self, view: str, /, **query: Any) -> RowPage:
        """Return a page of a view's rows, and how fresh they are.

        `query` takes the same filters, search and sorting as the HTTP route:

        ```python
        page = await app.rows("order_history", customer_id="17850", sort="-placed_at")
        ```
        """
        return await (await self.runtime()).views.rows(view, **query)

    async def count(self, view: str, /, **query: Any) -> RowCount:
        """Count a view's rows. `query` takes the filters, the search and `group__by`."""
        return await (await self.runtime()).views.count(view, **query)

    async def reader_token(
        self, owner: str | int | UUID, *, field: str | None = None, ttl: Duration = DEFAULT_TTL
    ) -> str:
        """Return a bearer token that opens the rows whose owner field `field` holds `owner`.

        `field` may be left out while the owner fields of all views have one name.
        """
        return (await (await self.runtime()).views.tokens.issue(owner, ttl, field)).token

    @overload
    def publish(
        self,
        state: BaseModel | None,
        *,
        type: str,
        key: str,
        version: int | None = None,
        db: AsyncCaller | None = None,
    ) -> Coroutine[Any, Any, str]: ...
    @overload
    def publish(
        self,
        state: BaseModel | None,
        *,
        type: str,
        key: str,
        version: int | None = None,
        db: SyncCaller,
    ) -> str: ...
    def publish(
        self,
        state: BaseModel | None,
        *,
        type: str,
        key: str,
        version: int | None = None,
        db: Any = None,
    ) -> str | Coroutine[Any, Any, str]:
        """Publish an entity's whole state as an event, and return the event's read token.

        A `state` of None deletes the entity. `version` must rise with each change of the entity.
        Without `db`, the event commits by itself. With `db`, it is written in that connection's or
        session's transaction. Await the call unless `db` is synchronous.
        """

        async def publish_alone() -> str:
            async with self.transaction() as connection:
                return await self.publish(state, type=type, key=key, version=version, db=connection)

        if db is None:
            return publish_alone()
        return outbox.publish(db, state, type=type, key=key, version=version)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """Yield an asyncpg connection to the app's database, inside a transaction."""
        runtime = await self.runtime()
        async with runtime.db.connection() as connection:
            async with connection.transaction():
                yield connection
            await connection.execute(RESET_SESSION)
        runtime.wakeups.send(outbox.WRITTEN)

    # Connecting

    @asynccontextmanager
    async def connect(self, **settings: Any) -> AsyncIterator[Runtime]:
        """Connect with these settings until the block ends, in place of the app's own."""
        loop = asyncio.get_running_loop()
        async with open_runtime(self, self.load_settings(**settings)) as runtime:
            self._connected.append(runtime.settings)
            self._disconnect_blocking_calls()
            outer = self._runtimes.get(loop)
            self._runtimes[loop] = loop.create_future()
            self._runtimes[loop].set_result(runtime)
            try:
                yield runtime
            finally:
                self._connected.remove(runtime.settings)
                self._disconnect_blocking_calls()
                self._runtimes.pop(loop, None)
                if outer:
                    self._runtimes[loop] = outer

    async def runtime(self) -> Runtime:
        loop = asyncio.get_running_loop()
        if loop not in self._runtimes:
            self._runtimes[loop] = loop.create_future()
            holder = loop.create_task(self._hold_runtime(self._runtimes[loop]))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        ready = self._runtimes[loop]
        return ready.result() if ready.done() else await asyncio.shield(ready)

    def load_settings(self, **overrides: Any) -> Settings:
        given = {name: value for name, value in overrides.items() if value is not None}
        return Settings.load(**self.settings | given)

    def _disconnect_blocking_calls(self) -> None:
        """The next call of `app.sync` then connects anew, with the settings of that moment."""
        if "sync" in vars(self):
            self.sync.close()

    async def _orders(self) -> Orders:
        return (await self.runtime()).orders

    async def _hold_runtime(self, ready: asyncio.Future[Runtime]) -> None:
        """Stay connected until the loop's end cancels this task."""
        try:
            # Another thread's loop must reach the same database as the loop that has connected.
            settings = self._connected[-1] if self._connected else self.load_settings()
            async with open_runtime(self, settings) as runtime:
                ready.set_result(runtime)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
        finally:
            self._runtimes.pop(ready.get_loop(), None)
