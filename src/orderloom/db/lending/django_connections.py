"""Tending the connections that Django opens for users' code, which runs outside any request."""

import sys
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Self


class DjangoRequest:
    """One call of a plain function. Django keeps a connection for each thread."""

    def __init__(self, django: Any, in_transaction: bool) -> None:
        self.lacked_a_connection = False
        """Django's pool had none to give, when the function last asked."""
        self._django = django
        self._in_transaction = in_transaction
        self._pooled: list[Any] = []
        self._waited = 0.0
        self._waiting_since: float | None = None

    @classmethod
    def if_used(cls, *, in_transaction: bool) -> Self | None:
        django = _django_db()
        return cls(django, in_transaction) if django else None

    def run(self, function: Callable[[], Any]) -> Any:
        """In the function's thread."""
        connections = self._django.connections
        self._pooled = [
            connections[alias]
            for alias, settings in connections.settings.items()
            if settings["OPTIONS"].get("pool")
        ]
        for each in self._pooled:
            each.get_new_connection = partial(self._wait_for_connection, each)
        self._tend()
        try:
            return function()
        finally:
            for each in self._pooled:
                del each.get_new_connection
            self._tend()

    def seconds_waited(self) -> float:
        """For a connection from a pool. They do not count towards the function's timeout."""
        since = self._waiting_since
        return self._waited + (monotonic() - since if since else 0)

    def make_up_for_connections(self) -> Callable[[object], None]:
        """Grow each pool from which a function that is given up has one. Returns the way back."""
        pools = [each.pool for each in self._pooled if each.connection]

        def resize(change: int, _: object = None) -> None:
            for pool in pools:
                pool.resize(pool.min_size, pool.max_size + change)

        resize(1)
        return partial(resize, -1)

    def _tend(self) -> None:
        """As Django does around a request."""
        if not self._in_transaction:
            self._django.close_old_connections()

    def _wait_for_connection(self, connection: Any, parameters: object) -> Any:
        from psycopg_pool import PoolTimeout

        self.lacked_a_connection, self._waiting_since = False, monotonic()
        try:
            return type(connection).get_new_connection(connection, parameters)
        except PoolTimeout:
            self.lacked_a_connection = True
            raise
        finally:
            self._waited, self._waiting_since = self.seconds_waited(), None


def mend_djangos_async_connections() -> None:
    """For after a failed attempt. Django would keep a broken one for ever.

    Its `aget`, `sync_to_async` and the like all share one thread. Other attempts may be reading
    through that thread's connections, so one that is only old stays open.
    """

    def close_broken(connections: Any) -> None:
        for connection in connections.all(initialized_only=True):
            if connection.errors_occurred and connection.connection and not connection.is_usable():
                connection.close()

    if django := _django_db():
        thread = sys.modules["asgiref.sync"].SyncToAsync.single_thread_executor
        thread.submit(close_broken, django.connections)


def _django_db() -> Any:
    """`django.db`, if the app uses it."""
    django = sys.modules.get("django.db")
    return django if django and sys.modules["django.conf"].settings.configured else None
