"""Serving the API from inside a running event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from orderloom.cluster.loops import in_background
from orderloom.cluster.wakeups import Alarm
from orderloom.web.clients import ClientProtocol, Clients, most_connections


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._alarm = Alarm()

    def stop(self) -> None:
        self.should_exit = True
        self._alarm.ring()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, to see whether it should exit."""
        while not await self.on_tick(0):
            await self._alarm.wait(1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, because it has workers to drain too."""
        yield


@asynccontextmanager
async def serving(api: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    clients = Clients(most_connections())
    server = _Server(
        uvicorn.Config(
            api,
            http=cast(Any, partial(ClientProtocol, clients)),
            lifespan="off",
            ws="none",
            log_config=None,
            # URLs hold filters on personal fields.
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
    )
    task = asyncio.create_task(server.serve([listener]))
    try:
        async with in_background(clients.drop_the_stalled()):
            yield
    finally:
        server.stop()
        await task
