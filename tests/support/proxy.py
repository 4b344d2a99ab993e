"""A loopback proxy in front of a test's own PostgreSQL, which can lose an answer."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit


class Proxy:
    def __init__(self, database_url):
        self._parts = urlsplit(database_url)
        self._socket = f"{parse_qs(self._parts.query)['host'][0]}/.s.PGSQL.5432"
        self.url = None
        self.drops = 0
        self.drop_after = lambda sent: False
        """Given what a client sends, whether to hang up instead of passing on the answer."""

    @asynccontextmanager
    async def open(self):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = server.sockets[0].getsockname()[1]
        self.url = f"postgresql://orderloom@127.0.0.1:{port}{self._parts.path}?sslmode=disable"
        try:
            yield self
        finally:
            server.close()

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_unix_connection(self._socket)
        doomed = False

        async def requests():
            nonlocal doomed
            while sent := await from_client.read(65536):
                doomed = doomed or self.drop_after(sent)
                to_server.write(sent)

        async def answers():
            while answer := await from_server.read(65536):
                if doomed:
                    self.drops += 1
                    return
                to_client.write(answer)

        pumps = [asyncio.create_task(requests()), asyncio.create_task(answers())]
        with suppress(asyncio.CancelledError):
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        for pump in pumps:
            pump.cancel()
        to_client.close()
        to_server.close()
        await asyncio.gather(*pumps, return_exceptions=True)
