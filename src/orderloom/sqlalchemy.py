"""Transactional steps through SQLAlchemy 2."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, QueuePool, create_engine, event, text
from sqlalchemy.orm import Session, SessionTransaction, sessionmaker

from orderloom.db.callers import select_value
from orderloom.db.lending.protocol import (
    ALLOW_COMMIT,
    FORBID_COMMIT,
    Adapter,
    BlockingTransaction,
    Wrapped,
    for_another_server,
    set_locally,
)
from orderloom.errors import Misconfigured

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

__all__ = ["SQLAlchemy"]

_DO_NOT_COMMIT = (
    "You must not commit ctx.db: the engine commits it together with its own write. "
    "Call flush() to send your changes early."
)


class SQLAlchemy(Adapter):
    """`transactional=SQLAlchemy(Session)` makes `ctx.db` a session of that maker.

    The step is a plain `def` for a `sessionmaker`, and an `async def` for an `async_sessionmaker`.
    """

    def __init__(self, sessions: "sessionmaker[Any] | async_sessionmaker[Any]") -> None:
        if not hasattr(sessions, "kw"):
            raise Misconfigured("SQLAlchemy() takes a sessionmaker or an async_sessionmaker")
        if sessions.kw.get("binds"):
            raise Misconfigured("SQLAlchemy() takes sessions with one bind, not with binds=")
        self.is_async = not isinstance(sessions, sessionmaker)
        self._sessions = sessions

    def __str__(self) -> str:
        return "its SQLAlchemy session"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SQLAlchemy) and other._sessions is self._sessions

    def __hash__(self) -> int:
        return hash(self._sessions)

    def transaction(self) -> Wrapped | BlockingTransaction:
        session: Any = self._sessions()
        return _AsyncSessionTransaction(session) if self.is_async else _SessionTransaction(session)

    def pool(self) -> tuple[Hashable, int | None]:
        pool = getattr(self._sessions.kw.get("bind"), "pool", None)
        # SQLAlchemy has no public name for `max_overflow`. A negative one means no limit.
        overflow = getattr(pool, "_max_overflow", -1)
        if isinstance(pool, QueuePool) and overflow >= 0:
            return pool, pool.size() + overflow
        return pool or self, None

    @asynccontextmanager
    async def redirected(self, parameters: dict[str, str]) -> AsyncIterator[None]:
        """The engine itself is led elsewhere, so it keeps all its options and listeners."""
        from sqlalchemy.ext.asyncio import create_async_engine

        own = self._sessions.kw.get("bind")
        query = dict(parameters)
        url = URL.create(
            own.url.drivername if own else "postgresql+psycopg",
            query.pop("user", None),
            query.pop("password", None),
            database=query.pop("dbname"),
            query=query,
        )
        bind: Any = own or (create_async_engine(url) if self.is_async else create_engine(url))
        engine = bind.sync_engine if self.is_async else bind

        def connect(dialect: Any, _: object, __: object, options: dict[str, Any]) -> Any:
            arguments, address = dialect.create_connect_args(url)
            return dialect.connect(*arguments, **for_another_server(options) | address)

        own_pool, engine.pool = engine.pool, engine.pool.recreate()
        event.listen(engine, "do_connect", connect, insert=True)
        # An engine with `creator=` asks no listener, and would reach the real database.
        if getattr(engine.pool._creator, "__module__", None) != create_engine.__module__:
            engine.pool._creator = lambda: connect(engine.dialect, None, None, {})
        self._sessions.configure(bind=bind)
        try:
            yield
        finally:
            self._sessions.configure(bind=own)
            await bind.dispose() if self.is_async else bind.dispose()
            event.remove(engine, "do_connect", connect)
            engine.pool = own_pool


class _SessionTransaction(BlockingTransaction):
    def __init__(self, session: Session) -> None:
        self.db = session
        self._connection: Connection | None = None
        self._savepoint: SessionTransaction | None = None

    def open(self, settings: dict[str, str]) -> None:
        self._connection = self.db.connection()
        self._connection.execute(text(set_locally(settings)))
        event.listen(self.db, "before_commit", _refuse_commit)
        event.listen(self._connection, "commit", _refuse_connection_commit)

    def select(self, statement: str, argument: str) -> Any:
        self.db.flush()
        return select_value(self.db, statement, argument)

    def set_savepoint(self) -> None:
        self.db.flush()
        # The next step reads rows afresh, as it would in a session of its own.
        self.db.expire_all()
        if not self._savepoint:
            self.db.execute(text(FORBID_COMMIT))
        savepoint = self.db.begin_nested()
        self.db.connection()  # Only this sends the statement.
        self._savepoint = savepoint

    def back_to_savepoint(self) -> None:
        assert self._savepoint
        self._savepoint.rollback()

    def commit(self) -> None:
        if self._savepoint:
            self.db.execute(text(ALLOW_COMMIT))
        event.remove(self.db, "before_commit", _refuse_commit)
        event.remove(self._connection, "commit", _refuse_connection_commit)
        self.db.commit()

    def close(self) -> bool:
        try:
            is_lost = self._connection is None or self._connection.invalidated
            self.db.close()
        except Exception:
            is_lost = True
            with suppress(Exception):
                self.db.invalidate()
        return is_lost

    def leave_pool(self) -> None:
        if self._connection:
            with suppress(Exception):
                self._connection.detach()


class _AsyncSessionTransaction(Wrapped):
    def __init__(self, session: "AsyncSession") -> None:
        self.db = session
        super().__init__(_SessionTransaction(session.sync_session))

    async def _run(self, call: Callable[..., Any], *arguments: object) -> Any:
        return await self.db.run_sync(lambda _: call(*arguments))

    def abandon(self) -> None:
        """A closed session would take another connection for code that goes on using it."""
        self.db.sync_session.bind = None


def _refuse_commit(session: Session) -> None:
    if not session.in_nested_transaction():
        raise Misconfigured(_DO_NOT_COMMIT)


def _refuse_connection_commit(connection: Connection) -> None:
    # SQLAlchemy takes a transaction whose commit has failed for ended, and would pool it open.
    connection.connection.rollback()
    raise Misconfigured(_DO_NOT_COMMIT)
