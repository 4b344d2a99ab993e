"""The connections that Orderloom makes. This is the one place that reaches into asyncpg."""

import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

# Every call of asyncpg's protocol that waits for the server.
_CALLS = (
    "bind",
    "bind_execute",
    "bind_execute_many",
    "close",
    "close_portal",
    "close_statement",
    "copy_in",
    "copy_out",
    "execute",
    "prepare",
    "query",
)
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_ON_ROWS = re.compile(r"[\s(]*(SELECT|WITH|INSERT|UPDATE|DELETE|MERGE)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Backend:
    """The server's end of a connection, as it was when the connection opened."""

    pid: int | None
    """None behind a pooler, where each transaction may get another."""
    met_at: datetime
    server_started_at: datetime


class OwnConnection(Connection):
    """An asyncpg connection that is safe behind a pooler, and always uses READ COMMITTED.

    It also tells whether a call is waiting for the server, so that `Link` can notice silence.
    """

    _protocol: Any
    _transport: Any
    _top_xact: Any

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.backend: Backend | None = None
        self.has_other_isolation = False
        """The session's default is not READ COMMITTED, and a pooler keeps us from changing it."""
        self.asked_at = 0.0
        self._waiting = 0
        self._receipts = 0
        self._note_traffic()

    @property
    def is_direct(self) -> bool:
        return self.backend is not None and self.backend.pid is not None

    def progress(self) -> object:
        """None unless a call waits. Otherwise a value that changes whenever bytes move."""
        if not self._waiting or self._protocol is None:
            return None
        return self.asked_at, self._receipts, self._transport.get_write_buffer_size()

    def keep_alive(self, numbers: Mapping[str, int]) -> None:
        line = self._transport.get_extra_info("socket")
        if line.family != socket.AF_UNIX:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, numbers["keepalives"])
            for name, option in _TCP_OPTIONS.items():
                if hasattr(socket, option):
                    line.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), numbers[name])

    def transaction(self, *, isolation: Any = None, **options: Any) -> Any:
        if isolation is None and not self.is_in_transaction():
            isolation = "read_committed"
        return super().transaction(isolation=isolation, **options)

    async def begin(self, *, before: str, after: str) -> None:
        """Begin in one round trip with other statements. `transaction()` then makes savepoints."""
        self._top_xact = self.transaction()
        await self.execute(f"{before}; BEGIN ISOLATION LEVEL READ COMMITTED; {after}")

    async def end(self, how: str) -> None:
        """`how` ends with COMMIT or ROLLBACK."""
        self._top_xact = None
        if self.is_in_transaction():
            await self.execute(how)

    def _execute(self, query: str, *arguments: Any, **options: Any) -> Awaitable[Any]:
        run: Awaitable[Any] = super()._execute(query, *arguments, **options)  # type: ignore[misc]
        if self.has_other_isolation and not self.is_in_transaction() and _ON_ROWS.match(query):
            return self._in_transaction(run)
        return run

    async def _in_transaction(self, run: Awaitable[Any]) -> Any:
        async with self.transaction():
            return await run

    def _get_statement(self, *arguments: Any, named: str | bool = False, **options: Any) -> Any:
        # A cursor would name its statement, and behind a pooler meet another process's name.
        named = named is not True and named
        return super()._get_statement(*arguments, named=named, **options)  # type: ignore[misc]

    def _note_traffic(self) -> None:
        """Cursors and prepared statements go to the protocol directly, so the notes go there."""
        protocol, receive = self._protocol, self._protocol.data_received

        def noted(call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
            async def wait(*arguments: Any, **options: Any) -> Any:
                self.asked_at = monotonic()
                self._waiting += 1
                try:
                    return await call(*arguments, **options)
                finally:
                    self._waiting -= 1

            return wait

        def receive_noted(data: bytes) -> None:
            self._receipts += 1
            receive(data)

        for name in _CALLS:
            setattr(protocol, name, noted(getattr(protocol, name)))
        protocol.data_received = receive_noted
        # uvloop looks the method up only once.
        self._transport.set_protocol(protocol)


def is_broken(connection: Connection) -> bool:
    try:
        return connection.is_closed()
    except asyncpg.InterfaceError:
        # The pool detaches a connection the moment that it closes.
        return True
