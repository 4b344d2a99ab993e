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

    async def call(self, function: str, argument: str) -> Any:
        """The answer of `orderloom.function(argument)`, such as the engine's guarded write."""
        answer = await self.in_time(self.transaction.select(_if_still_lent(function), argument))
        if answer is None:
            raise EndedByUser
        return answer

    async def set_savepoint(self) -> None:
        await self.in_time(self.transaction.set_savepoint())

    async def back_to_savepoint(self) -> None:
        await self.in_time(self.transaction.back_to_savepoint())

    async def commit(self) -> None:
        await self.in_time(self.transaction.commit())

    def in_time(self, call: Awaitable[T]) -> Awaitable[T]:
        return asyncio.wait_for(call, self._deadline) if self._deadline else call


@cache
def _if_still_lent(function: str) -> str:
    call = with_installed_names(f"orderloom.{function}") + "({})"
    return f"SELECT CASE WHEN current_setting('orderloom.lent', true) = 'on' THEN {call} END"
