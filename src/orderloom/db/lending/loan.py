"""A transaction while it is lent: what the engine itself does in it."""

from abc import ABC, abstractmethod
from typing import Any

from orderloom.db.functions import call_of


class EndedByUser(Exception):
    """The user's code has committed or rolled back the transaction itself."""


class Loan(ABC):
    """One use of one connection. `close` is always called, even if `open` has failed."""

    db: Any
    """What the user's code gets as `ctx.db`."""

    @abstractmethod
    async def open(self, settings: dict[str, str]) -> None:
        """Begin, with these settings in force until the transaction ends."""

    @abstractmethod
    async def select(self, statement: str, argument: str) -> Any:
        """The one value of `statement`, in which `{}` stands for the argument."""

    @abstractmethod
    async def set_savepoint(self) -> None:
        """Raises if what has been done so far has left the transaction broken."""

    @abstractmethod
    async def back_to_savepoint(self) -> None:
        """To the latest that was set. Raises if that is gone."""

    @abstractmethod
    async def commit(self) -> None: ...

    @abstractmethod
    async def close(self) -> bool:
        """Roll back what was not committed. True if the connection turns out to be lost."""

    def abandon(self) -> None:  # noqa: B027
        """The user's code cannot be stopped. Free whatever can be freed without it."""

    async def call(self, function: str, argument: str) -> Any:
        """The answer of `orderloom.function(argument)`, such as the engine's guarded write."""
        return await self._select_if_still_lent(call_of(function), argument)

    async def _select_if_still_lent(self, value: str, argument: str) -> Any:
        statement = (
            f"SELECT CASE WHEN current_setting('orderloom.lent', true) = 'on' THEN {value} END"
        )
        if (answer := await self.select(statement, argument)) is None:
            raise EndedByUser
        return answer
