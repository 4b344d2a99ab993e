"""The places that may hold a person's values, each reached through its owner."""

from collections.abc import Collection, Container
from functools import cached_property

from pydantic import BaseModel

from orderloom.db.pool import Connection, Database
from orderloom.declarations import Declarations
from orderloom.erasure.readers import Readers
from orderloom.events.blanking import EventBlanker, FieldsByType, guard_within
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Log
from orderloom.events.producers import outbox
from orderloom.events.stored import BEFORE_ALL, StoredEvents
from orderloom.events.subscriptions import letters
from orderloom.orders.store.erasing import OrderEraser
from orderloom.privacy.erased import Privacy
from orderloom.privacy.personal import EVERYONE, personal_fields
from orderloom.privacy.searching import pattern_for
from orderloom.reactions import queue
from orderloom.views.client import ViewClient


class Places:
    def __init__(
        self,
        app: Declarations,
        db: Database,
        read_db: Database,
        log: Log,
        views: ViewClient,
        idle_timeout: float,
    ) -> None:
        self.db = db
        self.read_db = read_db
        self.log = log
        self.views = views
        self.outbox = outbox.stored(db)
        self.dead_letters = [letters.stored(each) for each in dict.fromkeys([db, read_db])]
        self.reaction_queue = queue.stored(db)
        self.readers = Readers(db, log.stored.db) if log.stored else None
        self._app = app
        self._idle_timeout = idle_timeout

    @cached_property
    def orders(self) -> OrderEraser:
        flows = self._app.flows
        details = {name: self._app.views.privacy(f"{name}.Details") for name in flows.names}
        signals = {
            (flow.name, name): Privacy(fields, False, ("order_id",))
            for flow in flows
            for name, signal in flow.signals.items()
            if isinstance(signal.model, type) and issubclass(signal.model, BaseModel)
            if (fields := personal_fields(signal.model))
        }
        return OrderEraser(self.db, details, signals, self._idle_timeout)

    @cached_property
    def blanker(self) -> EventBlanker:
        guard = guard_within(self._idle_timeout)
        return EventBlanker(self._app.sources, self._app.views.privacy, guard)

    async def read_elsewhere(self) -> FieldsByType:
        return await self.readers.of_others() if self.readers else {}

    async def blank_events(
        self,
        stored: StoredEvents,
        subjects: Collection[str],
        thorough_for: Container[str] = EVERYONE,
    ) -> None:
        """`subjects` only narrows the search. Whatever it finds is checked against the record."""
        blanker, elsewhere = self.blanker, await self.read_elsewhere()
        search = blanker.families, pattern_for(subjects), blanker.upcast_types, BEFORE_ALL
        async for events in stored.search(*search):
            if places := list(await blanker.blank(self.db, events, thorough_for, elsewhere)):
                await self.blank_at(stored, places, thorough_for, elsewhere)

    async def blank_at(
        self,
        stored: StoredEvents,
        places: list[int],
        thorough_for: Container[str],
        elsewhere: FieldsByType,
    ) -> None:
        async def blanked(connection: Connection, events: dict[int, Event]) -> dict[int, Event]:
            has_record = stored.db in (self.db, self.read_db)
            return await self.blanker.blank(
                connection if has_record else self.db, events, thorough_for, elsewhere
            )

        await stored.rewrite(places, blanked, self._idle_timeout)
