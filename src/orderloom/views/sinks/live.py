"""Live updates, as each listener gets them."""

import asyncio
from collections.abc import AsyncGenerator

from asyncpg import UndefinedTableError

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.views.generations.registry import Registry
from orderloom.views.generations.sight import EVERYTHING, Sight
from orderloom.views.sinks.channel import Channel, FeedPlace, Update

HEARTBEAT = 5.0
"""The most seconds between two updates."""


class LiveViews:
    def __init__(self, db: Database, registry: Registry, wakeups: Wakeups) -> None:
        self._db = db
        self._registry = registry
        self._wakeups = wakeups
        self._channels: dict[str, Channel] = {}

    async def updates(
        self, view: str, *, sight: Sight = EVERYTHING, after: str | None = None
    ) -> AsyncGenerator[Update]:
        """For ever. The first comes at once, and no change after it is missed.

        `after` is the `place` of an earlier one.
        """
        place = None if after is None else FeedPlace.of(after)
        if view not in self._channels:
            if view not in self._registry.views.names:
                await self._registry.live(view)
            self._channels.setdefault(view, Channel(view, self._db, self._registry, self._wakeups))
        channel = self._channels[view]
        with channel.listening(sight.owner) as listener:
            await channel.opened()
            place = place or channel.place
            listener.behind = place != channel.place
            while True:
                if listener.behind:
                    listener.waiting, listener.behind = [], False
                    try:
                        async for update in channel.catch_up(place, sight):
                            place = update.place
                            yield update
                    except (Unavailable, UndefinedTableError):
                        listener.behind = True
                        yield Update([], place, fresh=False, stale_because="lag")
                        await asyncio.sleep(1)
                    continue
                entries = [each for each in listener.waiting if each.position > place.position]
                listener.waiting, place = [], max(place, channel.place)
                yield Update(channel.in_sight(entries, sight), place, False, *channel.freshness)
                await listener.alarm.wait(HEARTBEAT)

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()
