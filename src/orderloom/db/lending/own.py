"""The transaction of `transactional=True`, on one of Orderloom's own asyncpg connections."""

from contextlib import AsyncExitStack
from typing import Any, NoReturn, cast

from asyncpg.connection import _ConnectionProxy

from orderloom.db.connection import OwnConnection
from orderloom.db.lending.loan import EndedByUser, Loan
from orderloom.db.lending.protocol import ALLOW_COMMIT, FORBID_COMMIT
from orderloom.db.pool import RESET_SESSION, Connection, Database, is_broken
from orderloom.errors import Misconfigured

_CLEAN_SESSION = f"BEGIN; {RESET_SESSION}; DISCARD TEMP; SELECT pg_advisory_unlock_all(); COMMIT"
_OUTLAST_A_TRANSACTION = (
    "set_type_codec",
    "set_builtin_type_codec",
    "reset_type_codec",
    "add_listener",
    "add_log_listener",
    "add_query_logger",
    "add_termination_listener",
)


class LentConnection(_ConnectionProxy):
    """`ctx.db`. It cannot be closed, and records any use whose effect outlasts the transaction."""

    def __init__(self, connection: Connection) -> None:
        self._lent = connection
        self.is_altered = False

    def __getattr__(self, name: str) -> Any:
        if name in _OUTLAST_A_TRANSACTION:
            self.is_altered = True
        return getattr(self._lent, name)

    def close(self, *_: object, **__: object) -> NoReturn:
        raise Misconfigured("You must not close ctx.db: the engine commits and returns it")

    terminate = close


class OwnTransaction(Loan):
    db: LentConnection

    def __init__(self, pool: Database) -> None:
        self._pool = pool
        self._held = AsyncExitStack()
        self._connection: OwnConnection | None = None
        self._has_savepoint = False

    async def open(self, settings: dict[str, str]) -> None:
        connection = await self._held.enter_async_context(self._pool.connection())
        self._connection = cast(OwnConnection, connection)
        self.db = LentConnection(connection)
        # SET takes no snapshot, so the user's code may still choose its isolation level.
        local = "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in settings.items())
        await self._connection.begin(before=_CLEAN_SESSION, after=local)

    async def select(self, statement: str, argument: str) -> Any:
        return await self.db.fetchval(statement.format("$1"), argument)

    async def set_savepoint(self) -> None:
        if not self.db.is_in_transaction():
            raise EndedByUser
        statement = "SAVEPOINT orderloom_step"
        await self.db.execute(statement if self._has_savepoint else f"{FORBID_COMMIT}; {statement}")
        self._has_savepoint = True

    async def back_to_savepoint(self) -> None:
        await self.db.execute("ROLLBACK TO orderloom_step")

    async def commit(self) -> None:
        assert self._connection
        await self._connection.end(f"{ALLOW_COMMIT}; COMMIT" if self._has_savepoint else "COMMIT")

    async def close(self) -> bool:
        connection, is_lost = self._connection, True
        try:
            if connection and not is_broken(connection):
                await connection.end("ROLLBACK")
                is_lost = False
        except Exception:
            pass
        finally:
            if connection and (is_lost or self.db.is_altered):
                self.abandon()
            await self._held.aclose()
        return is_lost

    def abandon(self) -> None:
        if self._connection and not is_broken(self._connection):
            self._connection.terminate()
