"""Run one of Orderloom's SQL functions inside a transaction that belongs to the caller."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

from orderloom.db.functions import call_of

T = TypeVar("T")


class AsyncCaller(Protocol):
    """An asyncpg, psycopg or SQLAlchemy connection or session whose calls are awaited."""

    @property
    def execute(self) -> Callable[..., Coroutine[Any, Any, Any]]: ...


class _Executes(Protocol):
    @property
    def execute(self) -> Callable[..., Any]: ...


class _HasCursors(Protocol):
    @property
    def cursor(self) -> Callable[..., Any]: ...


class _StandsForOne(Protocol):
    """Without stubs, this is all that a type checker can see of `django.db.connection`."""

    def __getattr__(self, name: str, /) -> Any: ...


SyncCaller = _Executes | _HasCursors | _StandsForOne
"""A connection or session of psycopg, SQLAlchemy or Django whose calls block."""


def call_function(
    db: Any, function: str, argument: str, read: Callable[[str], T]
) -> T | Coroutine[Any, Any, T]:
    """`read(orderloom.function(argument))`: awaitable if `db` is asynchronous, else done."""
    answer = select_value(db, f"SELECT {call_of(function)}", argument)
    return cast("T | Coroutine[Any, Any, T]", then(answer, read))


def select_value(db: Any, statement: str, argument: str) -> Any:
    """The one value of `statement`, or an awaitable of it. `{}` stands for the argument."""
    drivers = {kind.__module__.partition(".")[0] for kind in type(db).__mro__}
    if "django" in drivers:
        with db.cursor() as cursor:
            cursor.execute(statement.format("%s"), [argument])
            return cursor.fetchone()[0]
    if hasattr(db, "fetchval"):
        return db.fetchval(statement.format("$1"), argument)
    if "sqlalchemy" in drivers:
        from sqlalchemy import text

        return db.scalar(text(statement.format(":argument")), {"argument": argument})
    if "psycopg" in drivers:
        from psycopg.rows import scalar_row

        # A cursor of our own, because the caller's may have any row factory.
        cursor = getattr(db, "connection", db).cursor(row_factory=scalar_row)
        executed = cursor.execute(statement.format("%s"), [argument])
        return then(executed, lambda _: cursor.fetchone())
    raise TypeError(
        "db must be a connection or session of asyncpg, psycopg 3, SQLAlchemy or Django, "
        f"not {type(db).__name__}"
    )


def then(answer: Any, go_on: Callable[[Any], Any]) -> Any:
    """`go_on(answer)`: at once for a connection whose calls block, or else as an awaitable."""

    async def later() -> Any:
        result = go_on(await answer)
        return await result if inspect.isawaitable(result) else result

    return later() if inspect.isawaitable(answer) else go_on(answer)
