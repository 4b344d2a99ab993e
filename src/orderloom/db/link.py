"""A process's connections to one database address, and the watch that drops the bad ones.

A connection is bad if it leads to a server that is read-only or that the address has left, or
if it has gone silent. Keepalives miss the silence of a proxy that still acknowledges packets, and
a fixed deadline would cut off honest slow statements. So when a call has heard nothing for a few
seconds, the watch asks the server, on a new connection, whether it is working on that call.

Behind a pooler it cannot tell which session is its own. It waits on while any statement that began
during the wait still runs, and leaves an abandoned session to the idle timeout.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import astuple, dataclass
from time import monotonic
from typing import Any, ClassVar, cast

import asyncpg

from orderloom.db.address import read_address
from orderloom.db.connection import Backend, OwnConnection
from orderloom.db.pacing import sleep_about
from orderloom.db.sql import Statements
from orderloom.telemetry.logs import log

TICK = 1.0
"""Seconds. The watch counts ticks, not time, so a process that was frozen blames no connection."""
_TICKS_TO_ASK = 2
_TICKS_TO_DROP = 3

# A pooler refuses these. Given at the start, they outlast a RESET ALL.
_SETTINGS = {
    "default_transaction_isolation": "read committed",
    # The server frees the locks of a machine that has vanished.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}

CONNECTION_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)

_sql = Statements(__file__)


class ReadOnlyServer(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the server is read-only, and Orderloom needs the primary")


@dataclass
class _Silence:
    progress: object = None
    ticks: int = 0


class Link:
    _open: ClassVar[dict[tuple[asyncio.AbstractEventLoop, str], "Link"]] = {}

    def __init__(self, url: str) -> None:
        self.address = read_address(url)
        self.disk_was_full_at = -float("inf")
        """When a statement last failed for want of space, by the monotonic clock."""
        self._urls = self.address.urls
        self._direct = False
        """Whether the last connection met no pooler, which is the guess for the next."""
        self._connections: dict[OwnConnection, _Silence] = {}
        self._pools: list[Callable[[], Awaitable[None]]] = []
        self._watch = asyncio.create_task(self._keep_watch())

    @classmethod
    @asynccontextmanager
    async def shared(cls, url: str, expire: Callable[[], Awaitable[None]]) -> AsyncIterator["Link"]:
        """Pools share a link, so what one learns saves the others. `expire` renews the pool."""
        key = asyncio.get_running_loop(), url
        link = cls._open[key] = cls._open.get(key) or cls(url)
        link._pools.append(expire)
        try:
            yield link
        finally:
            link._pools.remove(expire)
            if not link._pools:
                del cls._open[key]
                link._watch.cancel()
                await asyncio.wait([link._watch])

    async def connect(self, *, hot: bool = False) -> OwnConnection:
        """To the first host that can be written to, starting with the one that last could."""
        *others, last = urls = self._urls
        for number, url in enumerate(others):
            with suppress(*CONNECTION_ERRORS):
                connection = await self._connect_to(url, hot)
                self._urls = urls[number:] + urls[:number]
                return connection
        connection = await self._connect_to(last, hot)
        self._urls = [last, *others]
        return connection

    async def expire(self) -> None:
        """Replace each pooled connection before its next use."""
        for expire in list(self._pools):
            await expire()

    async def _connect_to(self, url: str, hot: bool) -> OwnConnection:
        direct = self._direct
        try:
            connection = await self._open_one(url, direct=direct, hot=hot)
        except asyncpg.PostgresError:
            # A pooler may have taken the server's place.
            self._direct = False
            raise
        self._connections[connection] = _Silence()
        try:
            await self._greet(connection)
        except BaseException:
            connection.terminate()
            raise
        self._direct = connection.is_direct
        if self._direct == direct:
            return connection
        connection.terminate()
        return await self._connect_to(url, hot)

    async def _open_one(
        self, url: str, *, direct: bool = False, hot: bool = False
    ) -> OwnConnection:
        options: dict[str, Any] = {
            "connection_class": OwnConnection,
            "timeout": self.address.numbers["connect_timeout"],
            "server_settings": _SETTINGS if direct else {},
            # Behind a transaction pooler, cached statements return other clients' results.
            "statement_cache_size": 100 if direct and hot else 0,
        }
        return cast(OwnConnection, await asyncpg.connect(url, **options))

    async def _greet(self, connection: OwnConnection) -> None:
        connection.keep_alive(self.address.numbers)
        # Prepared by hand, because a cached statement would stay behind in a pooler.
        (row,) = await (await connection.prepare(_sql.greet)).fetch()
        if row["read_only"] and not self.address.may_be_read_only:
            raise ReadOnlyServer
        # A pooler has to announce a process id of its own making, in order to route cancellations.
        pid = row["pid"] if row["pid"] == connection.get_server_pid() else None
        connection.backend = Backend(pid, row["now"], row["server_started_at"])
        connection.has_other_isolation = row["isolation"] != "read committed"
        if not self.address.may_be_read_only:
            for other in self._connections:
                if other.backend and other.backend.server_started_at != row["server_started_at"]:
                    _drop(other, "the address now leads to another server")

    async def _keep_watch(self) -> None:
        while True:
            await sleep_about(TICK)
            if quiet := self._tick():
                await self._question(quiet)

    def _tick(self) -> list[OwnConnection]:
        """Returns the connections that have waited too long."""
        for connection, silence in list(self._connections.items()):
            if connection.is_closed():
                del self._connections[connection]
            elif self._is_demoted(connection):
                _drop(connection, "its server has become read-only")
            elif (progress := connection.progress()) is None or progress != silence.progress:
                self._connections[connection] = _Silence(progress)
            else:
                silence.ticks += 1
        return [each for each, quiet in self._connections.items() if quiet.ticks >= _TICKS_TO_ASK]

    def _is_demoted(self, connection: OwnConnection) -> bool:
        # The server announces this setting with its next answer. A pooler reports an old value.
        return (
            not self.address.may_be_read_only
            and connection.is_direct
            and getattr(connection.get_settings(), "default_transaction_read_only", "") == "on"
        )

    async def _question(self, quiet: list[OwnConnection]) -> None:
        try:
            probe = await self._open_one(self._urls[0])
        except (OSError, asyncpg.ConnectionDoesNotExistError):
            for connection in quiet:
                await self._drop_if_still_silent(connection)
            return
        except CONNECTION_ERRORS:
            # The server is there but takes nobody new, which says nothing about the others.
            return
        try:
            with suppress(*CONNECTION_ERRORS):
                async with asyncio.timeout(self.address.numbers["connect_timeout"]):
                    for connection in quiet:
                        await self._ask_about(connection, probe)
        finally:
            probe.terminate()

    async def _ask_about(self, connection: OwnConnection, probe: OwnConnection) -> None:
        backend = astuple(connection.backend) if connection.backend else None
        waited = monotonic() - connection.asked_at
        if backend and await probe.fetchval(_sql.is_working, *backend, waited):
            self._connections[connection].ticks = 0
        elif await self._drop_if_still_silent(connection) and backend:
            # The server has not noticed either, and would keep the transaction's locks.
            await probe.execute(_sql.end_backend, *backend)

    async def _drop_if_still_silent(self, connection: OwnConnection) -> bool:
        """Spare a connection at the first doubt, because its answer may be on its way."""
        silence = self._connections[connection]
        if silence.ticks < _TICKS_TO_DROP or connection.progress() != silence.progress:
            return False
        await self.expire()
        _drop(connection, "it has gone silent")
        return True


def _drop(connection: OwnConnection, cause: str) -> None:
    if not connection.is_closed():
        log.warning("dropped a database connection", cause=cause)
    connection.terminate()
