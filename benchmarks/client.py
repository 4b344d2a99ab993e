"""Just enough of an HTTP client. It shares the cores with what it measures, so it must be cheap."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.figures import WrongResult
from benchmarks.processes import API_KEY

_LENGTH = re.compile(rb"content-length: (\d+)")


class Client:
    """One kept-alive connection, one request at a time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def request(self, method: str, path: str, body: str = "", *, status: int = 200) -> bytes:
        self._writer.write(
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {API_KEY}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await self._reader.readuntil(b"\r\n\r\n")
        answer = await self._reader.readexactly(int(_LENGTH.findall(head)[0]))
        if int(head[9:12]) != status:
            raise WrongResult(f"{method} {path} answered {head[9:12].decode()}: {answer[:500]!r}")
        return answer

    async def submit_saga(self, number: int) -> bytes:
        body = f'{{"number": {number}}}'
        return await self.request("POST", "/api/orders?flow=saga", body, status=201)


@asynccontextmanager
async def client_of(port: int) -> AsyncIterator[Client]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield Client(reader, writer)
    finally:
        writer.close()
