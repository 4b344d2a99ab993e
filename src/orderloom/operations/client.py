"""Reading and commanding orders, reading views, and publishing events."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, overload
from uuid import UUID

from pydantic import BaseModel

from orderloom.db.callers import AsyncCaller, SyncCaller
from orderloom.db.pages import DEFAULT_LIMIT, MAX_LIMIT, Page
from orderloom.db.pool import RESET_SESSION, Connection
from orderloom.declarations import Declarations
from orderloom.durations import Duration, in_seconds
from orderloom.events.producers import outbox
from orderloom.orders.client.orders import Orders
from orderloom.orders.definition.desk import Sending
from orderloom.orders.reports import AuditEntry, Order
from orderloom.runtime import Runtime
from orderloom.views.query.tokens import DEFAULT_TTL
from orderloom.views.reports import RowCount, RowPage


class Client(Declarations, ABC):
    @abstractmethod
    async def runtime(self) -> Runtime: ...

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
        self,
        order_id: str,
        *,
        actor: str = "app",
        reason: str | None = None,
        db: AsyncCaller | None = None,
    ) -> Coroutine[Any, Any, Order]: ...
    @overload
    def cancel(
        self, order_id: str, *, actor: str = "app", reason: str | None = None, db: SyncCaller
    ) -> Order: ...
    def cancel(
        self, order_id: str, *, actor: str = "app", reason: str | None = None, db: Any = None
    ) -> Any:
        """Cancel an order. If this returns, the order will be undone and end `FAILED`.

        Raises `Conflict` if the order is `COMPLETE` or past its pivot. The audit trail names
        `actor`. With `db`, it is written in that connection's or session's transaction. Await the
        call unless `db` is synchronous.
        """
        return self.flows.desk.cancel(order_id, actor, reason, db)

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
        self, /, *, limit: int = DEFAULT_LIMIT, cursor: str | None = None, **conditions: Any
    ) -> Page[Order]:
        """Return a page of orders, newest first.

        `conditions` are filters such as `status="FAILED"` or `since=timedelta(hours=2)`. For the
        next page, pass this page's `next_cursor` as `cursor`.
        """
        return await (await self._orders()).page(limit=limit, cursor=cursor, **conditions)

    async def audit(
        self, order_id: str, *, limit: int = MAX_LIMIT, cursor: str | None = None
    ) -> Page[AuditEntry]:
        """Return a page of an order's audit trail, oldest first."""
        return await (await self._orders()).audit(order_id, limit=limit, cursor=cursor)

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

    async def _orders(self) -> Orders:
        return (await self.runtime()).orders
