"""A producer's own account of one source, read from its tables and not from its events."""

import inspect
import random
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, aclosing
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, Self

from pydantic import BaseModel

from orderloom.calls.call import Call, Kind
from orderloom.calls.generators import iterate, run_generator
from orderloom.calls.outcomes import Deferred, Raised, TimedOut
from orderloom.calls.runner import BLOCKED
from orderloom.db.address import is_database_url
from orderloom.db.pool import Database
from orderloom.errors import Conflict, Misconfigured
from orderloom.events.envelope import Event
from orderloom.events.sources.source import Source
from orderloom.settings import Settings


class ExportFailed(Conflict):
    """An export raised or fell silent, or the service that has it is away."""


class OwnExportFailed(ExportFailed):
    """One of this app's own exports has failed, or given a wrong entity."""

    def __init__(self, source: str, cause: str) -> None:
        super().__init__(source, cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"The export of {self.args[0]} failed: {self.cause}"


@dataclass(frozen=True)
class Entity:
    """What a function under `@app.export` yields."""

    key: str
    """For an unversioned source, the id of the event."""
    version: int | None
    """None where the producer's tables have no versions."""
    state: BaseModel | Mapping[str, Any] | str | None
    """The model, its data or its JSON. None is a deleted entity."""
    time: datetime | None = None
    """For a source with an `EventTime()` field."""
    type: str | None = None
    """The event type whose data `state` is. By default, the first that its model has."""
    source: str = "export"
    """For an unversioned source, the `source` of the event."""


class Export:
    """Runs a user's generator, which may take any of three parameters.

    `keys` asks for only those entities and `sample` for about that many at random. Without them
    the whole export is read and filtered. Any other parameter gets a connection in a read-only
    snapshot.
    """

    producer: str | None = None
    reads_own_database = False
    _settings: Settings

    def __init__(
        self,
        source: Source,
        function: Callable[..., Any],
        database_url: str | None = None,
        producer: str | None = None,
    ) -> None:
        if database_url is not None and not is_database_url(str(database_url)):
            raise Misconfigured(f"The export of {source.name}: database_url must be postgresql://…")
        self.source = source
        self.producer = producer
        self._database_url = database_url and str(database_url)
        self._function = function
        self._parameters = inspect.signature(function).parameters
        others = self._parameters.keys() - {"keys", "sample"}
        if len(others) > 1:
            raise Misconfigured(
                f"The export of {source.name} may take a connection, keys and sample, no more"
            )
        self._connection_parameter = next(iter(others), None)
        self.reads_own_database = bool(others) and database_url is None

    def under(self, settings: Settings) -> Self:
        """It is declared before the settings are known, and can run only with them."""
        export = copy(self)
        export._settings = settings
        return export

    async def events(
        self, db: Database, *, keys: Collection[str] | None = None
    ) -> AsyncGenerator[Event, None]:
        """Every entity, or those that have these keys, as events of the source."""
        wanted = None if keys is None else set(keys)
        async with aclosing(self._run(db, keys=None if keys is None else list(keys))) as events:
            async for event in events:
                if wanted is None or event.key in wanted:
                    yield event

    async def sample(self, db: Database, size: int) -> AsyncGenerator[Event, None]:
        """Up to `size` entities at random, by reservoir sampling."""
        chosen: list[Event] = []
        seen = 0
        async with aclosing(self._run(db, sample=size)) as events:
            async for event in events:
                seen += 1
                if len(chosen) < size:
                    chosen.append(event)
                elif (place := random.randrange(seen)) < size:
                    chosen[place] = event
        for event in chosen:
            yield event

    async def _run(self, db: Database, **asked: Any) -> AsyncGenerator[Event, None]:
        name, arguments = self.source.name, {each: asked.get(each) for each in self._parameters}
        async with AsyncExitStack() as stack:
            if self._connection_parameter:
                if self._database_url:
                    db = await stack.enter_async_context(Database.open(self._database_url, size=1))
                connection = await stack.enter_async_context(db.connection())
                snapshot = connection.transaction(isolation="repeatable_read", readonly=True)
                await stack.enter_async_context(snapshot)
                arguments[self._connection_parameter] = connection
            call = Call(
                Kind("export", name),
                name,
                partial(iterate, partial(self._function, **arguments), self._as_event),
                is_async=True,
                timeout=self._settings.export_timeout,
                lease=self._settings.node_timeout,
            )
            async for item in await stack.enter_async_context(aclosing(run_generator(call))):
                match item:
                    case Event():
                        yield item
                    case Raised(Exception() as error):
                        raise error
                    case Raised(error):
                        raise OwnExportFailed(name, type(error).__name__) from error
                    case TimedOut(message, None):
                        remedy = "If it needs longer, raise ORDERLOOM_EXPORT_TIMEOUT"
                        raise OwnExportFailed(name, f"{message}. {remedy}")
                    case TimedOut() | Deferred():
                        raise OwnExportFailed(name, BLOCKED)

    def _as_entity(self, item: object) -> Entity:
        if not isinstance(item, tuple):
            raise Misconfigured(
                f"The export of {self.source.name} must yield "
                f"Entity(key, version, state), not {type(item).__name__}"
            )
        return Entity(*item)

    def _as_event(self, item: object) -> Event:
        entity = item if isinstance(item, Entity) else self._as_entity(item)
        key, state = "" if entity.key is None else str(entity.key), entity.state
        version: Any = entity.version
        # As a `numeric` column gives it.
        if isinstance(version, Decimal) and version == int(version):
            version = int(version)
        event_type = entity.type or self.source.type_of(state)
        if not (state is None or isinstance(state, str)):
            state = self.source.reader_of(event_type).encode(state)
        return Event(event_type, key, version, state, entity.time, entity.source, key)
