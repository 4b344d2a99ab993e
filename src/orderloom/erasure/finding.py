"""Whom a request means. An erased id is kept for good, so it has to be somebody's."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from time import monotonic
from typing import Any, Literal

from orderloom.erasure.hooks import Hooks
from orderloom.erasure.places import Places
from orderloom.errors import Conflict, Invalid, NotFound
from orderloom.events.envelope import Event
from orderloom.events.sources.registry import Sources
from orderloom.events.stored import BEFORE_ALL
from orderloom.events.subscriptions.subscription import reached
from orderloom.importing.opaque import OpaqueIds, persons_linked_to
from orderloom.privacy.erased import Erased, Privacy, plain_id, with_plain
from orderloom.privacy.searching import pattern_for
from orderloom.settings import Settings

_BARE_ADDRESS = re.compile(r"[^\s<>,;:@]+@[^\s<>,;:@]+")
_BROKER_PATIENCE = 20.0
_AHEAD_OF_TIME = (
    "To erase an id that is not known here, pass --even-if-unknown, or even_if_unknown over HTTP."
)


class PersonFinder:
    def __init__(self, places: Places, sources: Sources, hooks: Hooks, settings: Settings) -> None:
        self._places = places
        self._sources = sources
        self._hooks = hooks
        self._settings = settings

    async def persons(self, given: str, even_if_unknown: bool) -> list[str]:
        if "@" in given:
            return await self._behind_address(given.strip(), even_if_unknown)
        person = plain_id(given)
        if not (
            even_if_unknown
            or await self._is_known(person)
            or await self._places.orders.naming({person})
        ):
            raise NotFound(
                "Nobody was found with that id, so nothing was erased. A name is not looked up: "
                f"search the views for the person's id. {_AHEAD_OF_TIME}"
            )
        return [given]

    async def order(self, given: str, even_if_unknown: bool) -> str:
        """The id of the order that has this id or this reference."""
        orders = self._places.orders
        if found := await orders.known_as(given):
            if not await orders.with_relatives(found[:1]) >= set(found):
                raise Conflict(
                    "Several orders have that reference, so nothing was erased. "
                    f"Erase the right one by its id: {', '.join(found[:20])}."
                )
            return found[0]
        if even_if_unknown or await self._is_named(given, "orders"):
            return given
        raise NotFound(
            f"No order has that id or reference, so nothing was erased. {_AHEAD_OF_TIME}"
        )

    async def ids_of_address(self, address: str) -> set[str]:
        """Every id that the holder of this email address may have."""
        opaque, accounts = await self._accounts(address)
        return {address, address.lower(), opaque, *accounts}

    async def orders_of(self, persons: set[str]) -> list[str]:
        """It reads every order's details, so it is slow."""
        named = await self._places.orders.naming(persons, any_case=True)
        return [order_id for each in named.values() for order_id in each]

    async def _accounts(self, address: str) -> tuple[str, set[str]]:
        """The id that an import gives to the address, and those that it is known to belong to."""
        db = self._places.db
        opaque = (await OpaqueIds.of(db)).of_person(address)
        return opaque, await persons_linked_to(db, opaque) | await self._hooks.find(address)

    async def _behind_address(self, address: str, even_if_unknown: bool) -> list[str]:
        """The address is itself recorded only if it is somebody's id, or cannot be looked up."""
        db = self._places.db
        opaque, found = await self._accounts(address)
        found.update(await self._places.orders.naming({address, opaque}, any_case=True))
        if not found and not _BARE_ADDRESS.fullmatch(address):
            raise Invalid.of({"person": "give one email address, with nothing around it"})
        if address not in found and (
            await self._is_known(address) or (even_if_unknown and not self._hooks.can_find)
        ):
            found.add(address)
        if not (found or even_if_unknown or await self._is_known(opaque)):
            raise NotFound(
                "Nobody was found with that email address, so nothing was erased. "
                f"Search the views for the person's id. {_AHEAD_OF_TIME}"
            )
        accounts = {each for each in found - {opaque} if each.lower() != address.lower()}
        if len(left := accounts - (await Erased.among(db, accounts)).persons) > 1:
            raise Conflict(
                "Several people have that address, so nothing was erased. "
                f"Erase the ids that are this person's: {', '.join(sorted(left))}."
            )
        # An old file that is imported later would bring them back under the opaque id.
        return [*sorted(found - {opaque}), opaque]

    async def _is_known(self, person: str) -> bool:
        return (
            bool((await Erased.among(self._places.db, [person])).persons)
            or await self._is_exported(person)
            or await self._is_named(person, "persons")
        )

    async def _is_exported(self, person: str) -> bool:
        for source in self._sources:
            export = self._sources.export_of(source, self._settings, remote=False)
            if export and any(field.person is None for field in source.personal):
                async with aclosing(export.events(self._places.db, keys=[person])) as events:
                    if await anext(events, None):
                        return True
        return False

    async def _is_named(self, subject: str, among: Literal["persons", "orders"]) -> bool:
        """Whether a view or an event names it."""
        places, blanker, pattern = self._places, self._places.blanker, pattern_for([subject])

        def in_entity(privacy: Privacy, data: Any, key: str | None) -> bool:
            named = privacy.persons if among == "persons" else privacy.orders
            return subject in with_plain(named(data, key))

        async def any_of(events: Iterable[Event]) -> bool:
            persons, orders = await blanker.subjects(events)
            return subject in with_plain(persons if among == "persons" else orders)

        for generation in await places.views.registry.all():
            if await places.views.eraser.holds(generation, pattern, in_entity):
                return True
        if not blanker.families:
            return False
        # Search in the order in which events travel, so that none can move into a place that has
        # already been searched.
        for stored in filter(None, [places.outbox, places.log.stored, *places.dead_letters]):
            search = blanker.families, pattern, blanker.upcast_types, BEFORE_ALL
            async for events in stored.search(*search):
                if await any_of(events.values()):
                    return True
        return places.log.stored is None and await self._is_on_broker(pattern, any_of)

    async def _is_on_broker(
        self, pattern: str, any_of: Callable[[list[Event]], Awaitable[bool]]
    ) -> bool:
        """A broker can only be read from its start, so a long log is not read to its end."""
        log, deadline = self._places.log, monotonic() + _BROKER_PATIENCE
        bounds, search = await log.bounds(), re.compile(pattern, re.IGNORECASE).search
        offsets, reader = bounds.start, await log.reader(bounds.start, bounds.identity)
        try:
            while not reached(offsets, bounds.end) and monotonic() < deadline:
                batch = await reader.read(1000, 1)
                events = [each.content for each in batch.records if isinstance(each.content, Event)]
                if await any_of([each for each in events if search(f"{each.key} {each.data}")]):
                    return True
                offsets = batch.offsets
            return False
        finally:
            await reader.close()
