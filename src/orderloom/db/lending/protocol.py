"""What an adapter has to do, so that a step can reach the database through its library."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from orderloom.db.lending.loan import Loan

DEADLINE = 30
"""For a call on another library's connection, which Orderloom's own watch does not cover."""

_ABOUT_THE_SERVER = (
    *("host", "hostaddr", "port", "dbname", "database", "dsn", "service", "target_session_attrs"),
    *("user", "password", "passfile", "channel_binding", "direct_tls"),
)

# A commit reads this cursor, and so fails unless the cursor has been closed. Otherwise a step that
# commits by itself would also commit the steps before it, without their transitions.
FORBID_COMMIT = "DECLARE orderloom_step CURSOR WITH HOLD FOR SELECT 1 / (random() * 0)::integer"
ALLOW_COMMIT = "CLOSE orderloom_step"


class BlockingTransaction(ABC):
    """As `Loan`, for a library whose calls block. All are made from one thread."""

    db: Any

    @abstractmethod
    def open(self, settings: dict[str, str]) -> None: ...
    @abstractmethod
    def select(self, statement: str, argument: str) -> Any: ...
    @abstractmethod
    def set_savepoint(self) -> None: ...
    @abstractmethod
    def back_to_savepoint(self) -> None: ...
    @abstractmethod
    def commit(self) -> None: ...
    @abstractmethod
    def close(self) -> bool: ...

    def leave_pool(self) -> None:  # noqa: B027
        """Take the connection out of its pool. Called from outside its thread, which may hang."""


class Wrapped(Loan):
    """A blocking transaction, and a way to await its calls."""

    def __init__(self, blocking: BlockingTransaction) -> None:
        self._blocking = blocking
        self._has_savepoint = False

    @abstractmethod
    async def _run(self, call: Callable[..., Any], *arguments: object) -> Any: ...

    async def _in_time(self, call: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.wait_for(self._run(call, *arguments), DEADLINE)

    async def open(self, settings: dict[str, str]) -> None:
        await self._in_time(self._blocking.open, settings)

    async def select(self, statement: str, argument: str) -> Any:
        return await self._in_time(self._blocking.select, statement, argument)

    async def set_savepoint(self) -> None:
        # An ORM does not notice a COMMIT in raw SQL. After the first savepoint none can succeed.
        if not self._has_savepoint:
            await self._select_if_still_lent("CAST({} AS text)", "")
        await self._in_time(self._blocking.set_savepoint)
        self._has_savepoint = True

    async def back_to_savepoint(self) -> None:
        await self._in_time(self._blocking.back_to_savepoint)

    async def commit(self) -> None:
        await self._in_time(self._blocking.commit)

    async def close(self) -> bool:
        return bool(await self._in_time(self._blocking.close))


class Adapter(ABC):
    """What `transactional=` takes, beside True. Two that can share a transaction are equal."""

    is_async: bool
    """Whether the user's code must be an `async def`, or else a plain one."""

    @abstractmethod
    def transaction(self) -> Loan | BlockingTransaction: ...

    @abstractmethod
    def pool(self) -> tuple[Hashable, int | None]:
        """What its connections come from, and how many that gives at most, if it has a limit."""

    @abstractmethod
    def redirected(self, parameters: dict[str, str]) -> AbstractAsyncContextManager[None]:
        """Use another database during a test. `parameters` name it as libpq does."""


def for_another_server(options: Mapping[str, Any]) -> dict[str, Any]:
    """A driver's options, without those that say where the server is and how to log in."""
    return {
        name: value
        for name, value in options.items()
        if name not in _ABOUT_THE_SERVER and not name.startswith(("ssl", "gss", "require"))
    }


def set_locally(settings: dict[str, str]) -> str:
    """One statement, since some drivers take no more. The values are the engine's own."""
    calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}"
