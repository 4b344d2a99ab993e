"""Bounds on the HTTP server's connections, so that idle or stalled ones cannot stop the process.

Every connection takes a file descriptor, and the workers need theirs for the database.
"""

import asyncio
import resource
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from orderloom.db.pacing import sleep_about
from orderloom.web.problems import problem_response
from orderloom.web.unread import DiscardUnreadBody

TICK = 1.0
"""Seconds. Ticks are counted, not time, so a process that was frozen blames no client."""
_TICKS_FOR_HEADERS = 10
_TICKS_FOR_BODY = 30
_TICKS_TO_READ_THE_ANSWER = 60
_LEAST_BYTES_A_TICK = 500
_MOST_HEADER_BYTES = 128 * 1024
_MOST_URL_BYTES = 65_535
"""The parser's own limit."""
_MOST_CONNECTIONS = 10_000


def most_connections() -> int:
    """Three quarters of the process's descriptors, whose limit is raised where that is allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _MOST_CONNECTIONS
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            higher = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (higher, hard))
            soft = higher
        return min(soft * 3 // 4, _MOST_CONNECTIONS)
    return _MOST_CONNECTIONS


class Clients:
    """The open connections. When they are too many, the one that has waited longest makes room."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._all: set[ClientProtocol] = set()
        self._sending: dict[ClientProtocol, None] = {}
        """Those that have yet to send a whole request, the earliest first."""

    @property
    def are_too_busy(self) -> bool:
        """A tenth of the room is kept free, so that a newcomer can always be told so."""
        return len(self._all) - len(self._sending) >= self._most * 0.9

    def add(self, client: "ClientProtocol") -> None:
        self._all.add(client)
        self.await_request(client)
        if len(self._all) > self._most:
            self._drop(next(iter(self._sending)))

    def remove(self, client: "ClientProtocol") -> None:
        self._all.discard(client)
        self.has_request(client)

    def await_request(self, client: "ClientProtocol") -> None:
        if client in self._all:
            self._sending.setdefault(client)

    def has_request(self, client: "ClientProtocol") -> None:
        self._sending.pop(client, None)

    async def drop_the_stalled(self) -> None:
        while True:
            await sleep_about(TICK)
            for client in [each for each in self._all if each.tick()]:
                self._drop(client)

    def _drop(self, client: "ClientProtocol") -> None:
        self.remove(client)
        client.transport.abort()


class ClientProtocol(HttpToolsProtocol):
    """uvicorn's protocol, which by itself waits for ever for a request and for a reader."""

    def __init__(self, clients: Clients, **options: Any) -> None:
        super().__init__(**options)
        self._clients = clients
        self._api = self.app
        self.url = b""
        self._in_body = False
        self._header_bytes = 0
        self._received = 0
        self._unsent = 0
        self._stalled = 0

    def tick(self) -> bool:
        """Whether the client has kept the server waiting for too long."""
        received, self._received = self._received, 0
        unsent, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent:
            stalled, limit = self._unsent == unsent, _TICKS_TO_READ_THE_ANSWER
        elif self._in_body:
            stalled = received < _LEAST_BYTES_A_TICK and not self.flow.read_paused
            limit = _TICKS_FOR_BODY
        else:
            stalled, limit = not self._is_answering(), _TICKS_FOR_HEADERS
        self._stalled = self._stalled + 1 if stalled else 0
        return self._stalled > limit

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._clients.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._clients.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if not self._in_body:
            self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def send_400_response(self, msg: str) -> None:
        """uvicorn's own is plain text, and clients are told to expect a problem document."""
        if len(self.url) > _MOST_URL_BYTES:
            msg = f"The URL is over the limit of {_MOST_URL_BYTES:,} bytes."
        answer = problem_response(HTTPException(400, msg, {"Connection": "close"}))
        head = [b"HTTP/1.1 400 Bad Request", *map(b": ".join, answer.raw_headers)]
        self.transport.write(b"\r\n".join([*head, b"", answer.body]))
        self.transport.close()

    def resume_writing(self) -> None:
        self._stalled = 0
        super().resume_writing()

    def on_headers_complete(self) -> None:
        self._in_body, self._header_bytes, self._stalled = True, 0, 0
        self.app = _REFUSE if self._clients.are_too_busy else self._api
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body = False
        if self._is_answering():
            self._clients.has_request(self)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._is_answering():
            self._clients.await_request(self)

    def shutdown(self) -> None:
        """A stream of events would never end by itself. Its client reconnects."""
        super().shutdown()
        if self._is_answering() and self.cycle.scope["state"].get("endless"):
            self.transport.abort()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete


_REFUSE = DiscardUnreadBody(
    problem_response(
        HTTPException(
            503, "Too many requests are under way. Try again shortly.", {"Connection": "close"}
        )
    )
)
