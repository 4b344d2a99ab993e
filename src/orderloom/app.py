"""The App: what a user has registered, and their way to it from their own code."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orderloom.blocking import BlockingApp
from orderloom.errors import Misconfigured
from orderloom.operations.operator import Operator
from orderloom.runtime import Runtime, open_runtime
from orderloom.settings import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI


class App(Operator):
    """Holds your flows, sources and views, and is your code's way to its orders and rows.

    Make one in a module that `orderloom serve --app module:app` can import. It connects to the
    database at its first use.

    `lifespan` is a function that returns an async context manager. Steps and reactions get what it
    yields as `ctx.deps`. Other arguments are settings, such as `database_url`, and override the
    environment's.
    """

    def __init__(self, *, lifespan: Callable[..., Any] | None = None, **settings: Any) -> None:
        if unknown := settings.keys() - Settings.model_fields.keys():
            raise Misconfigured(f"App() has no setting named {', '.join(sorted(unknown))}")
        super().__init__(lifespan, self._orders)
        self.settings = settings
        self._runtimes: dict[asyncio.AbstractEventLoop, asyncio.Future[Runtime]] = {}
        self._connected: list[Settings] = []
        self._holders: set[asyncio.Task[None]] = set()

    @cached_property
    def sync(self) -> BlockingApp:
        """The calls of the app that read and write, for code that has no event loop."""
        return BlockingApp(self)

    def asgi(self) -> "FastAPI":
        """Return the HTTP API and the console, to serve or to mount in another application."""
        from orderloom.web.api import create_api

        return create_api(self, self.runtime)

    @asynccontextmanager
    async def connect(self, **settings: Any) -> AsyncIterator[Runtime]:
        """Connect with these settings until the block ends, in place of the app's own."""
        loop = asyncio.get_running_loop()
        async with open_runtime(self, self.load_settings(**settings)) as runtime:
            self._connected.append(runtime.settings)
            self._disconnect_blocking_calls()
            outer = self._runtimes.get(loop)
            self._runtimes[loop] = loop.create_future()
            self._runtimes[loop].set_result(runtime)
            try:
                yield runtime
            finally:
                self._connected.remove(runtime.settings)
                self._disconnect_blocking_calls()
                self._runtimes.pop(loop, None)
                if outer:
                    self._runtimes[loop] = outer

    async def runtime(self) -> Runtime:
        loop = asyncio.get_running_loop()
        if loop not in self._runtimes:
            self._runtimes[loop] = loop.create_future()
            holder = loop.create_task(self._hold_runtime(self._runtimes[loop]))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        ready = self._runtimes[loop]
        return ready.result() if ready.done() else await asyncio.shield(ready)

    def load_settings(self, **overrides: Any) -> Settings:
        given = {name: value for name, value in overrides.items() if value is not None}
        return Settings.load(**self.settings | given)

    def _disconnect_blocking_calls(self) -> None:
        """The next call of `app.sync` then connects anew, with the settings of that moment."""
        if "sync" in vars(self):
            self.sync.close()

    async def _hold_runtime(self, ready: asyncio.Future[Runtime]) -> None:
        """Stay connected until the loop's end cancels this task."""
        try:
            # Another thread's loop must reach the same database as the loop that has connected.
            settings = self._connected[-1] if self._connected else self.load_settings()
            async with open_runtime(self, settings) as runtime:
                ready.set_result(runtime)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
        finally:
            self._runtimes.pop(ready.get_loop(), None)
