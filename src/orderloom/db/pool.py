"""Connections to one PostgreSQL database."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast
from urllib.parse import urlsplit

import asyncpg

from orderloom.errors import Misconfigured, Unavailable

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

RESET_SESSION = "RESET ROLE; RESET ALL"

_CONNECT_TIMEOUT = 5
_STATEMENT_TIMEOUT = 30

# What a restart, a failover or an overloaded server looks like from here.
_OUTAGES = (
    asyncpg.PostgresConnectionError,
    asyncpg.AdminShutdownError,
    asyncpg.CrashShutdownError,
    asyncpg.CannotConnectNowError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
)


class _Unnamed(Connection):
    """A cursor would name its statement, and behind a pooler meet another process's name."""

    def _get_statement(self, *arguments: Any, named: str | bool = False, **options: Any) -> Any:
        named = named is not True and named
        return super()._get_statement(*arguments, named=named, **options)  # type: ignore[misc]


# Behind a transaction pooler, cached statements return other clients' results.
_OPTIONS: dict[str, Any] = {
    "statement_cache_size": 0,
    "connection_class": _Unnamed,
    "timeout": _CONNECT_TIMEOUT,
    "server_settings": {"application_name": "orderloom"},
}


class Database:
    """A pool that connects on demand. Every kind of outage is raised as `Unavailable`.

    JSON goes in and comes out as text. Names must be qualified and settings local to a
    transaction, because a pooler may stand between this and the server.
    """

    def __init__(self, url: str, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self.url = url
        self._pool = pool

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, size: int = 10, *, hot: bool = False) -> AsyncIterator[Self]:
        """A `hot` pool keeps its statements and their plans, unless a pooler is in the way."""
        connect = _connect_keeping_statements if hot else asyncpg.connect
        pool = await asyncpg.create_pool(
            url, min_size=0, max_size=size, connect=connect, reset=_keep_session, **_OPTIONS
        )
        try:
            yield cls(url, pool)
        finally:
            try:
                await asyncio.wait_for(pool.close(), 1)
            except Exception:
                pool.terminate()

    async def check(self) -> None:
        """Connect once, so that a wrong URL is explained at start."""
        try:
            if urlsplit(self.url).scheme not in ("postgresql", "postgres"):
                raise ValueError
            await (await asyncpg.connect(self.url, **_OPTIONS)).close()
        except ValueError:
            raise Misconfigured(
                "The database URL must look like postgresql://user:password@host:5432/name"
            ) from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            place = urlsplit(self.url).netloc.rpartition("@")[2] or "its socket"
            cause = str(error) or "no answer"
            raise Unavailable(f"Cannot connect to the database at {place}: {cause}") from None

    async def connect(self) -> Connection:
        """A connection outside the pool, which the caller closes."""
        try:
            return cast(Connection, await asyncpg.connect(self.url, **_OPTIONS))
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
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
            if isinstance(error, _OUTAGES) or is_broken(cast(Connection, connection)):
                raise _unavailable(error) from error
            raise
        finally:
            # The pool closes a connection that it cannot take back, which is all that can be done.
            with suppress(Exception):
                await self._pool.release(connection, timeout=_CONNECT_TIMEOUT)

    @asynccontextmanager
    async def transaction(
        self, *, idle_timeout: float | None = None, fresh: bool = False
    ) -> AsyncIterator[Connection]:
        """With `idle_timeout`, the server frees the locks of a process that froze inside it.

        `fresh` drops whatever users' code has set on the connection before.
        """
        opening = [RESET_SESSION] if fresh else []
        if idle_timeout is not None:
            opening.append(
                f"SET LOCAL idle_in_transaction_session_timeout = {int(idle_timeout * 1000)}"
            )
        async with self.connection() as connection, connection.transaction():
            if opening:
                await connection.execute(";".join(opening))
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


def is_broken(connection: Connection) -> bool:
    try:
        return connection.is_closed()
    except asyncpg.InterfaceError:
        # The pool detaches a connection the moment that it closes.
        return True


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(f"The database is not available ({type(error).__name__})")


async def is_direct(connection: Connection) -> bool:
    """A pooler has to announce a process id of its own making, in order to route cancellations."""
    # A plain query, because even one named statement would stay behind in a pooler.
    announced = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}"
    return await connection.execute(announced, timeout=_CONNECT_TIMEOUT) == "SELECT 1"


async def _connect_keeping_statements(url: str, **options: Any) -> Connection:
    """Cache statements, which halves the round trips, on a connection that has no pooler."""
    caching: dict[str, Any] = options | {"statement_cache_size": 100}
    connection: Connection = await asyncpg.connect(url, **caching)
    try:
        if await is_direct(connection):
            return connection
    except BaseException:
        connection.terminate()
        raise
    connection.terminate()
    return cast(Connection, await asyncpg.connect(url, **options))


async def _keep_session(_: object) -> None:
    """Only users' code sets session state, so a reset at each release would be wasted."""
