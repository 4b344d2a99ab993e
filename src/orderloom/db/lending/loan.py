"""A transaction while it is lent: what the engine itself does in it."""

import asyncio
from collections.abc import Awaitable
from functools import cache
from typing import Any, TypeVar

from orderloom.db.functions import with_installed_names
from orderloom.db.lending.own import OwnTransaction
from orderloom.db.lending.protocol import EndedByUser, Transaction

T = TypeVar("T")

DEADLINE = 30
"""For a call on another library's connection, which Orderloom's own watch does not cover."""


class Loan:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self._deadline = None if isinstance(transaction, OwnTransaction) else DEADLINE
        self._has_savepoint = False

    async def call(self, function: str, argument: str) -> Any:
        """The answer of `orderloom.function(argument)`, such as the engine's guarded write."""
        return await self._select_if_still_lent(_call_of(function), argument)

    async def set_savepoint(self) -> None:
        # An ORM does not notice a COMMIT in raw SQL. After the first savepoint none can succeed.
        if not (self._has_savepoint or isinstance(self.transaction, OwnTransaction)):
            await self._select_if_still_lent("CAST({} AS text)", "")
        await self.in_time(self.transaction.set_savepoint())
        self._has_savepoint = True

    async def back_to_savepoint(self) -> None:
        await self.in_time(self.transaction.back_to_savepoint())

    async def commit(self) -> None:
        await self.in_time(self.transaction.commit())

    def in_time(self, call: Awaitable[T]) -> Awaitable[T]:
        return asyncio.wait_for(call, self._deadline) if self._deadline else call

    async def _select_if_still_lent(self, value: str, argument: str) -> Any:
        statement = (
            f"SELECT CASE WHEN current_setting('orderloom.lent', true) = 'on' THEN {value} END"
        )
        if (answer := await self.in_time(self.transaction.select(statement, argument))) is None:
            raise EndedByUser
        return answer


@cache
def _call_of(function: str) -> str:
    return with_installed_names(f"orderloom.{function}") + "({})"
