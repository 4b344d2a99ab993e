"""Answers that are sent bit by bit, to a client that may stall and with a token that may expire."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Self

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from orderloom.errors import Unavailable
from orderloom.telemetry.logs import log
from orderloom.views.query.tokens import TokenHolder


def unbroken(lines: bytes) -> bytes:
    """Escape the characters that JSON allows in a text, but at which httpx ends a line."""
    for character in "\x85\u2028\u2029":
        lines = lines.replace(character.encode(), b"\\u%04x" % ord(character))
    return lines


class StreamedAnswer(StreamingResponse):
    """If it is cut short, its last chunk is never sent, so the client cannot take it for whole."""

    patience = 60.0
    """Seconds for which a client may leave one chunk unread."""
    endless = False
    """Whether it goes on until the token expires, which then counts as a proper end."""

    _first: bytes
    _rest: AsyncGenerator[bytes]
    _reader: TokenHolder | None

    @classmethod
    async def of(
        cls, chunks: AsyncGenerator[bytes], reader: TokenHolder | None, **headers: str
    ) -> Self:
        """Until the first chunk is here, a failure can still be answered as one."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        stream = cls(chunks, headers={"Cache-Control": "no-store", **named})
        stream._first, stream._rest, stream._reader = await anext(chunks), chunks, reader
        return stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The server would otherwise wait for it when it stops.
        scope.setdefault("state", {})["endless"] = self.endless
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)

    async def stream_response(self, send: Send) -> None:
        async def put(body: bytes, *, more: bool = True) -> None:
            async with asyncio.timeout(self.patience):
                await send({"type": "http.response.body", "body": body, "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        expiry = asyncio.timeout(self._reader.seconds_left if self._reader else None)
        try:
            async with expiry:
                await put(self._first)
                async for chunk in self._rest:
                    await put(chunk)
        except (TimeoutError, Unavailable) as error:
            if not (self.endless and expiry.expired()):
                log.info("a stream was cut short", cause=str(error) or "a slow client")
                return
        with suppress(TimeoutError):
            await put(b"", more=False)


class Events(StreamedAnswer):
    media_type = "text/event-stream"
    patience = 5.0
    endless = True


class Csv(StreamedAnswer):
    media_type = "text/csv"
