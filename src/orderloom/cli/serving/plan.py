"""What `serve` tells its parent process to run, and how the parent and a child talk."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self, TypedDict

PLAN_VARIABLE = "ORDERLOOM_SERVE_PLAN"
BEAT = 1.0
"""Seconds between a child's signs of life."""

_LONGEST_MESSAGE = 2**30


class Duties(TypedDict):
    """What one child is to do."""

    roles: list[str]
    flags: dict[str, str]
    node: str | None
    concurrency: int
    dev: bool
    deployed: bool
    """Whether the flags look like those of a real deployment."""
    listener: int | None
    """The descriptor of the server's port, if this child answers on it."""


class Plan(TypedDict):
    kinds: list[list[Duties]]
    """The children of each kind. They are stopped kind by kind, in this order."""
    url: str | None
    watched: list[str]
    """The folders in which a change starts the children again."""
    logs_as_text: bool


class ChildChannel:
    """Messages between the parent and one child. Sending never waits for the other side."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end, limit=_LONGEST_MESSAGE))

    @property
    def is_jammed(self) -> bool:
        return bool(self._writer.transport.get_write_buffer_size())

    def send(self, subject: str, body: Any = None) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps([subject, body]).encode() + b"\n")

    async def messages(self) -> AsyncIterator[tuple[str, Any]]:
        """Until the other side has gone, which may be in the middle of a line."""
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                subject, body = json.loads(await self._reader.readuntil())
                yield subject, body

    def close(self) -> None:
        self._writer.transport.abort()
