"""A blocking transaction, in a thread that it has to itself."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from orderloom.calls.threads import IdleThreads, Thread
from orderloom.db.lending.protocol import BlockingTransaction, Wrapped


class InThread(Wrapped):
    def __init__(self, blocking: BlockingTransaction, threads: IdleThreads) -> None:
        super().__init__(blocking)
        self.thread: Thread | None = threads.take()
        """Where a plain function has to run in order to use `db`."""
        self._threads = threads

    async def open(self, settings: dict[str, str]) -> None:
        await super().open(settings)
        self.db = self._blocking.db

    async def close(self) -> bool:
        if self.thread is None:
            return True
        is_lost = await super().close()
        self._threads.append(self.thread)
        self.thread = None
        return is_lost

    def abandon(self) -> None:
        """The thread rolls back once it is free. The server's timeouts free its locks sooner."""
        if self.thread:
            self._blocking.leave_pool()
            self.thread.submit(self._blocking.close)
            self.thread = None

    async def _run(self, call: Callable[..., Any], *arguments: object) -> Any:
        assert self.thread, "an abandoned transaction is only closed"
        try:
            return await asyncio.wrap_future(self.thread.submit(partial(call, *arguments)))
        except asyncio.CancelledError:
            self.abandon()
            raise
