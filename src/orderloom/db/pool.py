"""Connections to one PostgreSQL database."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from time import monotonic
from typing import Any, Self, cast

import asyncpg

from orderloom.db.connection import Connection as Connection
from orderloom.db.connection import OwnConnection
from orderloom.db.connection import is_broken as is_broken
from orderloom.db.errors import is_outage
from orderloom.db.link import CONNECTION_ERRORS, Link, ReadOnlyServer
from orderloom.errors import Misconfigured, Unavailable

RESET_SESSION = "RESET ROLE; RESET ALL"
"""Drops whatever users' code has set on a connection."""

_RELEASE_TIMEOUT = 5
_STATEMENT_TIMEOUT = 30


class Database:
    """A pool that connects on demand. Every kind of outage is raised as `Unavailable`.

    JSON goes in and comes out as text. Names must be qualified and settings local to a
    transaction, because a pooler may stand between this and the server.
    """

    def __init__(self, url: str, link: Link, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self.url = url
        self._link = link
        self._pool = pool

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, size: int = 10, *, hot: bool = False) -> AsyncIterator[Self]:
        """A `hot` pool keeps its statements and their plans, unless a pooler is in the way."""

        async def connect(*_: Any, **__: Any) -> Connection:
            return await link.connect(hot=hot)

        pool = await asyncpg.create_pool(
            min_size=0, max_size=size, connect=connect, reset=_keep_session
        )
        async with Link.shared(url, pool.expire_connections) as link:
            try:
                yield cls(url, link, pool)
            finally:
                try:
                    await asyncio.wait_for(pool.close(), 1)
                except Exception:
                    pool.terminate()

    @property
    def size(self) -> int:
        return self._pool.get_max_size()

    @property
    def seconds_since_disk_was_full(self) -> float:
        """As any of this process's pools on the database has found."""
        return monotonic() - self._link.disk_was_full_at

    async def check(self) -> None:
        """Connect once, so that a wrong URL or an unfit database is explained at start."""
        place = self._link.address.place
        try:
            connection = await self._link.connect()
        except ValueError as error:
            raise Misconfigured(f"The database URL is wrong: {error}") from None
        except CONNECTION_ERRORS as error:
            cause = str(error) or "no answer"
            raise Unavailable(f"Cannot connect to the database at {place}: {cause}") from None
        encoding = connection.get_settings().server_encoding
        connection.terminate()
        if encoding != "UTF8":
            raise Misconfigured(
                f"The database at {place} has the encoding {encoding}, which cannot hold every "
                "text. Use one made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0."
            )

    async def connect(self) -> OwnConnection:
        """A connection outside the pool, which the caller closes."""
        try:
            return await self._link.connect()
        except CONNECTION_ERRORS as error:
            raise _unavailable(error) from error

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._pool.acquire()
        except Exception as error:
            raise _unavailable(error) from error
        try:
            yield cast(Connection, connection)
        except Exception as error:
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                await self._link.expire()
            if isinstance(error, asyncpg.DiskFullError):
                self._link.disk_was_full_at = monotonic()
            if is_outage(error) or is_broken(cast(Connection, connection)):
                raise _unavailable(error) from error
            raise
        finally:
            # The pool closes a connection that it cannot take back, which is all that can be done.
            with suppress(Exception):
                await self._pool.release(connection, timeout=_RELEASE_TIMEOUT)

    @asynccontextmanager
    async def transaction(self, *, idle_timeout: float | None = None) -> AsyncIterator[Connection]:
        """With `idle_timeout`, the server frees the locks of a process that froze inside it."""
        async with self.connection() as connection, connection.transaction():
            if idle_timeout is not None:
                await connection.execute(
                    f"SET LOCAL idle_in_transaction_session_timeout = {int(idle_timeout * 1000)}"
                )
            yield connection

    async def fetch(self, statement: str, *arguments: object) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            try:
                return await connection.fetch(statement, *arguments, timeout=_STATEMENT_TIMEOUT)
            except TimeoutError:
                # The peer may be gone without a word, and then no cancellation gets an answer.
                connection.terminate()
                raise

    async def fetchrow(self, statement: str, *arguments: object) -> asyncpg.Record | None:
        rows = await self.fetch(statement, *arguments)
        return rows[0] if rows else None

    async def fetchval(self, statement: str, *arguments: object) -> Any:
        rows = await self.fetch(statement, *arguments)
        return rows[0][0] if rows else None

    async def execute(self, statement: str, *arguments: object) -> None:
        await self.fetch(statement, *arguments)

    async def now(self) -> datetime:
        """By the server's clock, which watermarks and commit times are on."""
        return cast(datetime, await self.fetchval("SELECT now()"))


def _unavailable(error: Exception) -> Unavailable:
    cause = str(error) if isinstance(error, ReadOnlyServer) else type(error).__name__
    return Unavailable(f"The database is not available ({cause})")


async def _keep_session(_: object) -> None:
    """Only users' code sets session state, so a reset at each release would be wasted."""
