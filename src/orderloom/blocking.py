"""`app.sync`: the app for code that has no event loop."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from datetime import datetime
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from orderloom.operations.operator import Operator
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.options import D
from orderloom.orders.reports import Order

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Operator, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingApp", P], T]:
    """An app's method, with its own parameters and docstring, that returns when it is done."""

    @wraps(method)
    def wait(self: "BlockingApp", /, *arguments: P.args, **options: P.kwargs) -> T:
        call = method(self._app, *arguments, **options)
        # Given a synchronous `db`, it has done its work already.
        return self._wait_for(call) if asyncio.iscoroutine(call) else cast(T, call)

    return wait


class BlockingApp:
    """`app.sync`: the app's calls, for code that has no event loop.

    Any thread may call it. All calls share one pool, which a background thread looks after.
    """

    def __init__(self, app: Operator) -> None:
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
        actor: str = "app",
    ) -> Order:
        """Do what `flow.submit` does, and block until the order is stored."""
        return self._wait_for(
            flow.submit(
                details,
                id=id,
                idempotency_key=idempotency_key,
                start_at=start_at,
                priority=priority,
                actor=actor,
            )
        )

    get = _blocking(Operator.get)
    cancel = _blocking(Operator.cancel)
    signal = _blocking(Operator.signal)
    list_orders = _blocking(Operator.list_orders)
    audit = _blocking(Operator.audit)
    rows = _blocking(Operator.rows)
    count = _blocking(Operator.count)
    reader_token = _blocking(Operator.reader_token)
    publish = _blocking(Operator.publish)
    retry = _blocking(Operator.retry)
    resolve = _blocking(Operator.resolve)
    rerun = _blocking(Operator.rerun)
    bulk = _blocking(Operator.bulk)
    prune = _blocking(Operator.prune)
    stop_bulk_action = _blocking(Operator.stop_bulk_action)
    list_limits = _blocking(Operator.list_limits)
    list_flows = _blocking(Operator.list_flows)
    list_steps = _blocking(Operator.list_steps)
    use_flow = _blocking(Operator.use_flow)
    pause_flow = _blocking(Operator.pause_flow)
    resume_flow = _blocking(Operator.resume_flow)
    list_schedules = _blocking(Operator.list_schedules)
    pause_schedule = _blocking(Operator.pause_schedule)
    resume_schedule = _blocking(Operator.resume_schedule)
    give_up_ticks = _blocking(Operator.give_up_ticks)
    list_views = _blocking(Operator.list_views)
    rebuild_view = _blocking(Operator.rebuild_view)
    promote_view = _blocking(Operator.promote_view)
    rollback_view = _blocking(Operator.rollback_view)
    drop_view = _blocking(Operator.drop_view)
    reconcile_view = _blocking(Operator.reconcile_view)
    list_sources = _blocking(Operator.list_sources)
    backfill = _blocking(Operator.backfill)
    list_subscriptions = _blocking(Operator.list_subscriptions)
    resume_reaction = _blocking(Operator.resume_reaction)
    drop_reaction = _blocking(Operator.drop_reaction)
    refill_sink = _blocking(Operator.refill_sink)
    drop_sink = _blocking(Operator.drop_sink)
    resume_input = _blocking(Operator.resume_input)
    rewind_input = _blocking(Operator.rewind_input)
    drop_input = _blocking(Operator.drop_input)
    list_dead_letters = _blocking(Operator.list_dead_letters)
    retry_dead_letter = _blocking(Operator.retry_dead_letter)
    discard_dead_letter = _blocking(Operator.discard_dead_letter)
    list_relays = _blocking(Operator.list_relays)
    retire_relay = _blocking(Operator.retire_relay)
    expect_relay = _blocking(Operator.expect_relay)
    erase = _blocking(Operator.erase)
    get_erasure = _blocking(Operator.get_erasure)
    list_personal_data = _blocking(Operator.list_personal_data)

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
