"""Calling the app's own functions under `@app.on_erase` and `@app.find_by_email`."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from asyncpg import Record

from orderloom.calls.call import Call, Kind
from orderloom.calls.code import Code
from orderloom.calls.outcomes import Raised, Returned, TimedOut
from orderloom.calls.quarantine import KILLS_ITS_PROCESS, KillsItsProcess, contain_recurring
from orderloom.calls.runner import BLOCKED, runner
from orderloom.db.pool import Database
from orderloom.declarations import Declarations
from orderloom.errors import Conflict
from orderloom.privacy.erased import Erasure
from orderloom.settings import Settings


class HookFailed(Conflict):
    """Its message is safe to store: it holds none of the users' data."""

    def __str__(self) -> str:
        decorator, what = self.args
        return f"A function under @app.{decorator} {what}"


class Hooks:
    def __init__(self, app: Declarations, db: Database, settings: Settings) -> None:
        self._app = app
        self._db = db
        self._settings = settings
        # Requests call the finders. Those that hang must not take the whole pool.
        self._finding = asyncio.Lock()

    @property
    def can_find(self) -> bool:
        return bool(self._app.email_finders)

    async def find(self, address: str) -> set[str]:
        found: set[str] = set()
        for find in self._app.email_finders:
            async with self._finding, self._db.transaction() as connection:
                found |= _as_ids(await self._call("find_by_email", find, connection, address))
        return found

    async def erase(self, erasure_id: int, erasure: Erasure) -> None:
        subject = str(erasure_id)

        async def tell_all() -> None:
            async with self._db.transaction() as connection:
                for hook in self._app.erase_hooks:
                    await self._call("on_erase", hook, connection, erasure, subject=subject)

        if runner().still_running("erasure", subject):
            raise HookFailed("on_erase", "is out of time, and still runs")
        try:
            await contain_recurring("on_erase", subject, tell_all)
        except KillsItsProcess:
            remedy = "It is tried again when the projectors are next started"
            raise HookFailed("on_erase", f"{KILLS_ITS_PROCESS}. {remedy}") from None

    async def _call(
        self, decorator: str, hook: Callable[..., Any], *arguments: object, subject: str = ""
    ) -> Any:
        timeout = self._settings.erase_timeout
        call = Call(
            Kind("erasure", decorator),
            subject,
            partial(hook, *arguments),
            is_async=Code(hook, timeout).is_async,
            timeout=timeout,
            lease=self._settings.node_timeout,
        )
        match await runner().run_when_rested(call):
            case Returned(value):
                return value
            case Raised(Exception() as error):
                raise error
            case Raised(error):
                raise HookFailed(decorator, f"raised {type(error).__name__}") from error
            case TimedOut(_, None):
                remedy = "If it needs longer, raise ORDERLOOM_ERASE_TIMEOUT"
                raise HookFailed(decorator, f"took over {timeout:g} s. {remedy}")
        raise HookFailed(decorator, f"was stopped. {BLOCKED}")


def _as_ids(answer: Iterable[object]) -> set[str]:
    """The letters of one id, or the text of a row, would be erased in the person's place."""
    if isinstance(answer, Iterable) and not isinstance(answer, str):
        ids = list(answer)
        if not any(isinstance(each, (Record, tuple, dict)) for each in ids):
            return {str(each) for each in ids if each is not None}
    raise HookFailed("find_by_email", "must return a list of ids, and not rows or a single id")
