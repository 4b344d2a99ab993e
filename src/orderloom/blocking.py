"""`app.sync`: the app for code that has no event loop."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from datetime import datetime
from typing import Any, Protocol, TypeVar
from uuid import UUID

from orderloom.durations import Duration
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.options import D
from orderloom.orders.reports import Order
from orderloom.views.query.tokens import DEFAULT_TTL
from orderloom.views.reports import RowCount, RowPage

T = TypeVar("T")


class Awaited(Protocol):
    """The calls of `App` that have a blocking form."""

    @property
    def get(self) -> Callable[..., Coroutine[Any, Any, Order]]: ...
    @property
    def signal(self) -> Callable[..., Coroutine[Any, Any, Order]]: ...
    @property
    def cancel(self) -> Callable[..., Coroutine[Any, Any, Order]]: ...
    @property
    def rows(self) -> Callable[..., Coroutine[Any, Any, RowPage]]: ...
    @property
    def count(self) -> Callable[..., Coroutine[Any, Any, RowCount]]: ...
    @property
    def reader_token(self) -> Callable[..., Coroutine[Any, Any, str]]: ...


class BlockingApp:
    """`app.sync`: the app's calls, for code that has no event loop.

    Any thread may call it. All calls share one pool, which a background thread looks after.
    """

    def __init__(self, app: Awaited) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._running: _Loop | None = None
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._forget_the_parents)

    def submit(
        self,
        flow: Flow[D],
        details: D | Mapping[str, Any],
        *,
        id: str | None = None,
        idempotency_key: str | None = None,
        start_at: datetime | None = None,
        priority: int = 0,
    ) -> Order:
        """Do what `flow.submit` does, and block until the order is stored."""
        return self._wait_for(
            flow.submit(
                details,
                id=id,
                idempotency_key=idempotency_key,
                start_at=start_at,
                priority=priority,
            )
        )

    def get(self, order_id: str, **options: Any) -> Order:
        """Do what `app.get` does, and block until it is done."""
        return self._wait_for(self._app.get(order_id, **options))

    def signal(
        self,
        order_id: str,
        name: str,
        body: Any = None,
        *,
        idempotency_key: str | None = None,
        actor: str = "app",
    ) -> Order:
        """Do what `app.signal` does, and block until it is done."""
        return self._wait_for(
            self._app.signal(order_id, name, body, idempotency_key=idempotency_key, actor=actor)
        )

    def cancel(self, order_id: str, *, actor: str = "app") -> Order:
        """Do what `app.cancel` does, and block until it is done."""
        return self._wait_for(self._app.cancel(order_id, actor=actor))

    def rows(self, view: str, /, **query: Any) -> RowPage:
        """Do what `app.rows` does, and block until it is done."""
        return self._wait_for(self._app.rows(view, **query))

    def count(self, view: str, /, **query: Any) -> RowCount:
        """Do what `app.count` does, and block until it is done."""
        return self._wait_for(self._app.count(view, **query))

    def reader_token(
        self, owner: str | int | UUID, *, field: str | None = None, ttl: Duration = DEFAULT_TTL
    ) -> str:
        """Do what `app.reader_token` does, and block until it is done."""
        return self._wait_for(self._app.reader_token(owner, field=field, ttl=ttl))

    def close(self) -> None:
        """Close its connections. The next call connects again."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            running.stop()

    def _wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            running = self._running = self._running or _Loop()
        return asyncio.run_coroutine_threadsafe(call, running.loop).result()

    def _forget_the_parents(self) -> None:
        """After a fork. The child has no copy of the thread, and must not use its connections."""
        self._lock = threading.Lock()
        _INHERITED.append(self._running)
        self._running = None


_INHERITED: list[object] = []
"""Kept for ever, because collecting them would close the parent's connections."""


class _Loop:
    def __init__(self) -> None:
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._stopping = asyncio.Event()

        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._stopping.wait()

        self._thread = threading.Thread(
            target=asyncio.run, args=[serve()], name="orderloom-sync", daemon=True
        )
        self._thread.start()
        self.loop = started.result()

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(5)
