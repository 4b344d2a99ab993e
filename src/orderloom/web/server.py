"""Serving the API from inside a running event loop."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from orderloom.errors import Misconfigured


def listen(host: str, port: int) -> socket.socket:
    """Take the port first, so that a clash is reported before anything else has started."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise Misconfigured(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, because it has workers to drain too."""
        yield


@asynccontextmanager
async def serving(api: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    server = _Server(
        uvicorn.Config(
            api,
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
        yield
    finally:
        server.should_exit = True
        await task
