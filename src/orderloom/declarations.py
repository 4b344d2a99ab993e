"""What an app declares: its flows, sources, views, hooks and routes."""

import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from orderloom.calls.code import check_runs
from orderloom.db.pool import Connection
from orderloom.errors import Misconfigured
from orderloom.events.producers.registry import Producers
from orderloom.events.sources.registry import Sources
from orderloom.grants import Roles
from orderloom.importing.files import Importer
from orderloom.orders.client.front import FrontDesk
from orderloom.orders.client.orders import Orders
from orderloom.orders.definition.flows import Flows
from orderloom.orders.schedules.schedule import Schedules
from orderloom.privacy.erased import Erasure
from orderloom.reactions.registry import Rules
from orderloom.views.definition.views import Views
from orderloom.views.sinks.registry import Sinks

if TYPE_CHECKING:
    from fastapi import APIRouter

EraseHook = Callable[[Connection, Erasure], Awaitable[None]]
EmailFinder = Callable[[Connection, str], Awaitable[Iterable[object]]]
AnyRouteAdder = TypeVar("AnyRouteAdder", bound="Callable[[APIRouter], None]")
AnyImporter = TypeVar("AnyImporter", bound=Importer)
AnyEraseHook = TypeVar("AnyEraseHook", bound=EraseHook)
AnyEmailFinder = TypeVar("AnyEmailFinder", bound=EmailFinder)


class Declarations:
    """The half of `App` that needs no connection. It is all that the layers below `App` see."""

    def __init__(
        self, lifespan: Callable[..., Any] | None, orders: Callable[[], Awaitable[Orders]]
    ) -> None:
        self.sources = Sources()
        self.flows = Flows(self.sources, partial(FrontDesk, orders))
        self.schedules = Schedules()
        self.views = Views(self.sources)
        self.sinks = Sinks(self.views)
        self.reactions = Rules(self.sources)
        self.producers = Producers(self.sources)
        self.roles = Roles()
        self.migration_folders: dict[str, Path] = {}
        self.importers: dict[str, Importer] = {}
        self.erase_hooks: list[EraseHook] = []
        self.email_finders: list[EmailFinder] = []
        self._lifespan = lifespan
        self._entered: ContextVar[dict[Any, Any]] = ContextVar("entered")
        self._route_adders: defaultdict[str, list[Callable[[APIRouter], None]]] = defaultdict(list)

        self.flow = self.flows.flow
        self.limit = self.flows.limit
        self.schedule = self.schedules.schedule
        self.source = self.sources.source
        self.history = self.sources.history
        self.derive = self.views.derive
        self.upcast = self.sources.upcast
        self.export = self.sources.export
        self.cdc = self.producers.cdc
        self.input = self.producers.input
        self.debezium = self.producers.debezium
        self.outbox_table = self.producers.outbox_table
        self.view = self.views.view
        self.sink = self.sinks.sink
        self.on = self.reactions.on
        self.role = self.roles.role

    def migrations(self, folder: str | Path, *, name: str = "app") -> None:
        """Apply a folder's files, such as `0001_stock.sql`, once each and in order of number.

        They are applied whenever a process starts. A second folder needs a `name` of its own.

        New files commit together, except one that has only `CREATE [UNIQUE] INDEX CONCURRENTLY IF
        NOT EXISTS` statements. That runs outside a transaction, after those before it.

        A start is refused if an applied file has changed, other than in comments or spacing. If the
        database already is as the file now says, set its `checksum` to NULL in
        `orderloom.migrations`, where `scope` is the folder's `name`.
        """
        if name == "orderloom" or name in self.migration_folders:
            raise Misconfigured(f"The migrations named {name!r} are taken: pass another name=")
        self.migration_folders[name] = Path(folder)

    def importer(self, *suffixes: str) -> Callable[[AnyImporter], AnyImporter]:
        """Let `orderloom import` read files with these suffixes through the decorated function.

        It is called twice for a file that has orders without a key.
        """

        def register(read: AnyImporter) -> AnyImporter:
            self.importers.update({suffix.lower(): read for suffix in suffixes})
            return read

        return register

    def on_erase(self, hook: AnyEraseHook) -> AnyEraseHook:
        """Call the decorated function when a person is erased, to blank your own tables.

        It gets a connection and an `Erasure`, and must be safe to repeat. An id that was given with
        spaces, or as an upper-case UUID, comes once as given and once in its plain form.

        It need not publish events. If it does, put null in marked fields, and no placeholder: any
        value opens the erasure again. After five such reopenings in a row the next pass waits for
        a minute, and then ten times as long each time, as the report's `next_pass_at` says.
        Views and the log are still blanked at once, and a new order never waits.
        """
        check_runs(hook, "The function under @app.on_erase")
        self.erase_hooks.append(hook)
        return hook

    def find_by_email(self, find: AnyEmailFinder) -> AnyEmailFinder:
        """Let an erasure find people by their email address.

        The decorated function gets a connection and the address, and returns the ids of those who
        have it. The erasure records those ids. It records the address only if that is itself an id,
        or is erased with `even_if_unknown` in an app that has no such function.
        """
        self.email_finders.append(find)
        return find

    @cached_property
    def router(self) -> "APIRouter":
        """A FastAPI router for your own routes. They get the API's keys, limits and errors."""
        return self._new_router("router")

    @cached_property
    def public_router(self) -> "APIRouter":
        """Routes that need no key. They are for webhooks, which check their own signatures."""
        return self._new_router("public_router")

    def routes(self, add: AnyRouteAdder, *, public: bool = False) -> AnyRouteAdder:
        """Call the decorated function with `app.router` when the API is first needed.

        A process without the web role then never imports FastAPI.
        """
        name = "public_router" if public else "router"
        self._route_adders[name].append(add)
        if name in vars(self):
            add(getattr(self, name))
        return add

    @asynccontextmanager
    async def dependencies(self) -> AsyncIterator[Any]:
        """Enter the lifespan, which may take the app as FastAPI's does.

        A task that was started inside the block shares what it yielded.
        """
        lifespan, entered = self._lifespan, self._entered.get({})
        if lifespan is None or lifespan in entered:
            yield entered.get(lifespan)
            return
        enter = lifespan
        arguments = [self] if inspect.signature(enter).parameters else []
        if inspect.isasyncgenfunction(enter):
            enter = asynccontextmanager(enter)
        async with AsyncExitStack() as stack:
            deps = await stack.enter_async_context(enter(*arguments))
            self._entered.set(shared := {lifespan: deps})
            try:
                yield deps
            finally:
                shared.clear()
                # Leave the lifespan without passing the exception in. Its clean-up after `yield`
                # then always runs, and needs no `finally`.
                await stack.aclose()

    def _new_router(self, name: str) -> "APIRouter":
        from fastapi import APIRouter

        router = APIRouter()
        for add in self._route_adders[name]:
            add(router)
        return router
