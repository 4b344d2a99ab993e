"""A blocking transaction, in a thread that it has to itself."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from orderloom.calls.threads import IdleThreads, Thread
from orderloom.db.lending.protocol import BlockingTransaction, Transaction

T = TypeVar("T")


class InThread(Transaction):
    def __init__(self, blocking: BlockingTransaction, threads: IdleThreads) -> None:
        self.thread: Thread | None = threads.take()
        """Where a plain function has to run in order to use `db`."""
        self._blocking = blocking
        self._threads = threads

    async def open(self, settings: dict[str, str]) -> None:
        await self._run(self._blocking.open, settings)
        self.db = self._blocking.db

    async def select(self, statement: str, argument: str) -> Any:
        return await self._run(self._blocking.select, statement, argument)

    async def set_savepoint(self) -> None:
        await self._run(self._blocking.set_savepoint)

    async def back_to_savepoint(self) -> None:
        await self._run(self._blocking.back_to_savepoint)

    async def commit(self) -> None:
        await self._run(self._blocking.commit)

    async def close(self) -> bool:
        if self.thread is None:
            return True
        is_lost = await self._run(self._blocking.close)
        self._threads.append(self.thread)
        self.thread = None
        return is_lost

    def abandon(self) -> None:
        """The thread rolls back once it is free. The server's timeouts free its locks sooner."""
        if self.thread:
            self._blocking.leave_pool()
            self.thread.submit(self._blocking.close)
            self.thread = None

    async def _run(self, call: Callable[..., T], *arguments: object) -> T:
        assert self.thread, "an abandoned transaction is only closed"
        try:
            return await asyncio.wrap_future(self.thread.submit(partial(call, *arguments)))
        except asyncio.CancelledError:
            self.abandon()
            raise
