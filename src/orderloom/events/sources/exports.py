"""A producer's own account of one source, read from its tables and not from its events."""

import asyncio
import inspect
import random
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from pydantic import BaseModel

from orderloom.db.address import is_database_url
from orderloom.db.pool import Database
from orderloom.errors import Misconfigured
from orderloom.events.envelope import Event
from orderloom.events.sources.source import Source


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

    async def events(
        self, db: Database, *, keys: Collection[str] | None = None
    ) -> AsyncGenerator[Event, None]:
        """Every entity, or those that have these keys, as events of the source."""
        wanted = None if keys is None else set(keys)
        async with aclosing(self._run(db, keys=None if keys is None else list(keys))) as entities:
            async for entity in entities:
                if wanted is None or str(entity.key) in wanted:
                    yield self._as_event(entity)

    async def sample(self, db: Database, size: int) -> list[Event]:
        """Up to `size` entities at random, by reservoir sampling."""
        chosen: list[Entity] = []
        seen = 0
        async with aclosing(self._run(db, sample=size)) as entities:
            async for entity in entities:
                seen += 1
                if len(chosen) < size:
                    chosen.append(entity)
                elif (place := random.randrange(seen)) < size:
                    chosen[place] = entity
        return [self._as_event(entity) for entity in chosen]

    async def _run(self, db: Database, **asked: Any) -> AsyncGenerator[Entity, None]:
        arguments = {name: asked.get(name) for name in self._parameters}
        async with AsyncExitStack() as stack:
            if self._connection_parameter:
                if self._database_url:
                    db = await stack.enter_async_context(Database.open(self._database_url, size=1))
                connection = await stack.enter_async_context(db.connection())
                snapshot = connection.transaction(isolation="repeatable_read", readonly=True)
                await stack.enter_async_context(snapshot)
                arguments[self._connection_parameter] = connection
            try:
                async with aclosing(iterate(self._function(**arguments))) as items:
                    async for item in items:
                        yield item if isinstance(item, Entity) else self._as_entity(item)
            except (SystemExit, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                # The function ends only itself: not its process, nor the task that reads it.
                cause = f"The export's function raised {type(error).__name__}"
                raise Misconfigured(cause) from error

    def _as_entity(self, item: object) -> Entity:
        if not isinstance(item, tuple):
            raise Misconfigured(
                f"The export of {self.source.name} must yield "
                f"Entity(key, version, state), not {type(item).__name__}"
            )
        return Entity(*item)

    def _as_event(self, entity: Entity) -> Event:
        key, state = "" if entity.key is None else str(entity.key), entity.state
        version: Any = entity.version
        # As a `numeric` column gives it.
        if isinstance(version, Decimal) and version == int(version):
            version = int(version)
        event_type = entity.type or self.source.type_of(state)
        if not (state is None or isinstance(state, str)):
            state = self.source.reader_of(event_type).encode(state)
        return Event(event_type, key, version, state, entity.time, entity.source, key)


async def iterate(items: Any) -> AsyncGenerator[Any, None]:
    if inspect.isawaitable(items):
        items = await items
    if inspect.isasyncgen(items):
        async with aclosing(items):
            async for item in items:
                yield item
        return
    # A plain generator may block. One thread runs it all, as drivers such as sqlite3 demand.
    iterator = iter(items)
    thread = ThreadPoolExecutor(1)
    try:
        while chunk := await asyncio.wrap_future(
            thread.submit(lambda: list(islice(iterator, 500)))
        ):
            for item in chunk:
                yield item
    finally:
        thread.shutdown(wait=False)
