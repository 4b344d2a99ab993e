"""Transactional steps through Django's ORM."""

import asyncio
import re
from collections.abc import AsyncIterator, Hashable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, transaction

from orderloom.db.callers import select_value
from orderloom.db.lending.protocol import (
    ALLOW_COMMIT,
    FORBID_COMMIT,
    Adapter,
    BlockingTransaction,
    for_another_server,
    set_locally,
)

__all__ = ["Django"]

_SETTINGS = {
    "dbname": "NAME",
    "user": "USER",
    "password": "PASSWORD",
    "host": "HOST",
    "port": "PORT",
}
_FOR_DJANGO_ALONE = (
    "assume_role",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
)


@dataclass(unsafe_hash=True)
class Django(Adapter):
    """`transactional=Django()` runs a plain `def` inside `transaction.atomic()` on that alias."""

    alias: str = DEFAULT_DB_ALIAS
    is_async: bool = field(default=False, init=False, repr=False)

    def __str__(self) -> str:
        return f"Django's database {self.alias!r}"

    @property
    def url(self) -> str:
        """The alias's database, as `App(database_url=)` takes it, with the alias's `OPTIONS`."""
        database = connections.settings[self.alias]
        options = database["OPTIONS"]
        parameters = {name: options[name] for name in options if name not in _FOR_DJANGO_ALONE}
        parameters |= {name: database[key] for name, key in _SETTINGS.items() if database[key]}
        if role := options.get("assume_role"):
            escaped = re.sub(r"[\s\\]", r"\\\g<0>", role)
            parameters["options"] = f"{options.get('options', '')} -c role={escaped}".lstrip()
        return f"postgresql://?{urlencode(parameters, quote_via=quote)}"

    def transaction(self) -> BlockingTransaction:
        return _Atomic(self.alias)

    def pool(self) -> tuple[Hashable, int | None]:
        options = connections.settings[self.alias]["OPTIONS"].get("pool")
        if not options:
            return self.alias, None
        sizes = {} if options is True else options
        return self.alias, sizes.get("max_size") or sizes.get("min_size", 4)

    @asynccontextmanager
    async def redirected(self, parameters: dict[str, str]) -> AsyncIterator[None]:
        # Every thread's connection reads this one dict, as Django's own test runner relies on.
        database = connections.settings[self.alias]
        own = dict(database)
        database.update({key: parameters.get(name, "") for name, key in _SETTINGS.items()})
        database.update(CONN_MAX_AGE=0, OPTIONS=for_another_server(own["OPTIONS"]))
        try:
            await asyncio.to_thread(connections.close_all)
            await sync_to_async(self._disconnect)()
            yield
        finally:
            await sync_to_async(self._disconnect)()
            database.update(own)

    def _disconnect(self) -> None:
        """A pool would go on to connect as the settings were when it was made."""
        connections.close_all()
        if self.pool()[1]:
            connections[self.alias].close_pool()


class _Atomic(BlockingTransaction):
    def __init__(self, alias: str) -> None:
        self.db: Any = None
        self._alias = alias
        self._block = ExitStack()
        self._savepoint: ExitStack | None = None
        self._opened_on: object = object()

    def open(self, settings: dict[str, str]) -> None:
        close_old_connections()
        self.db = connections[self._alias]
        self._block.enter_context(transaction.atomic(self._alias, durable=True))
        self._opened_on = self.db.connection
        self._execute(set_locally(settings))

    def select(self, statement: str, argument: str) -> Any:
        return select_value(self.db, statement, argument)

    def set_savepoint(self) -> None:
        # Django would set none in a transaction that it has marked for rollback, and not say so.
        self.db.validate_no_broken_transaction()
        if not self._savepoint:
            self._execute(FORBID_COMMIT)
        savepoint = self._block.enter_context(ExitStack())
        savepoint.enter_context(transaction.atomic(self._alias))
        self._savepoint = savepoint

    def back_to_savepoint(self) -> None:
        assert self._savepoint
        self.db.set_rollback(True)
        self._savepoint.close()
        self.db.validate_no_broken_transaction()

    def commit(self) -> None:
        if self._savepoint:
            self._execute(ALLOW_COMMIT)
        self._block.close()

    def close(self) -> bool:
        if self.db is None:
            return True
        # As if for an error, so that each block rolls back. One that is only marked for rollback
        # would clear the mark, and the block around it would commit.
        with suppress(Exception), self._block:
            raise transaction.TransactionManagementError
        # Django drops a connection whose rollback fails, and may have opened another since.
        is_lost = self.db.connection is not self._opened_on or (
            self.db.errors_occurred and not self.db.is_usable()
        )
        close_old_connections()
        return bool(is_lost)

    def _execute(self, statement: str) -> None:
        with self.db.cursor() as cursor:
            cursor.execute(statement)
