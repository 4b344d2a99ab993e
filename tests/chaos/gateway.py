"""A stand-in for an outside service. It answers on a socket in the run's folder.

Like a real one, it remembers its calls when the database forgets them.
"""

import asyncio
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

SOCKET = "gateway.socket"


class Gateway:
    def __init__(self, folder: Path):
        self._path = folder / SOCKET
        self._server = None
        self.keys = defaultdict(set)
        """By effect, the idempotency keys under which it was asked for."""

    async def start(self):
        self._server = await asyncio.start_unix_server(self._answer, self._path, backlog=1000)

    def stop(self):
        self._server.close()

    def violations(self):
        return [
            f"the gateway saw `{effect}` under {len(keys)} keys"
            for effect, keys in self.keys.items()
            if len(keys) > 1
        ]

    async def _answer(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            key, effect = (await reader.readuntil()).decode().strip().split(maxsplit=1)
            self.keys[effect].add(key)
            writer.write(b"ok")


async def call_gateway(ctx, effect):
    """From a process whose working folder is the run's. `effect` is in the business's terms."""
    reader, writer = await asyncio.open_unix_connection(SOCKET)
    try:
        writer.write(f"{ctx.idempotency_key} {effect}\n".encode())
        await reader.readexactly(2)
    finally:
        writer.close()
