"""Keeps one projector running for each generation whose code this process has."""

import asyncio

from orderloom.cluster.loops import keep_running
from orderloom.events.log.protocol import Log
from orderloom.events.subscriptions.leases import VACANT, new_holder
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.holdings import Holdings
from orderloom.views.generations.registry import Registry
from orderloom.views.projection.projector import Projector
from orderloom.views.projection.writers import Writers

_LOOK_EVERY = 2.0


class Supervisor:
    def __init__(
        self, registry: Registry, writers: Writers, holdings: Holdings, log: Log, name: str
    ) -> None:
        self._registry = registry
        self._writers = writers
        self._holdings = holdings
        self._log = log
        self._name = name
        self._running: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Until cancelled."""
        async with asyncio.TaskGroup() as group:
            with self._writers.wakeups.listen(VACANT) as alarm:

                async def look() -> None:
                    self._adjust(group, await self._registry.all())
                    await alarm.wait(_LOOK_EVERY)

                await keep_running("projectors", look)

    def _adjust(self, group: asyncio.TaskGroup, generations: list[Generation]) -> None:
        wanted = {each.id: each for each in generations if each.state != "loading"}
        for gone in self._running.keys() - wanted.keys():
            self._running.pop(gone).cancel()
        for generation in wanted.values():
            if generation.id not in self._running and (view := self._registry.code_of(generation)):
                holder = new_holder(self._name)
                projector = Projector(
                    self._registry,
                    self._writers,
                    self._holdings,
                    self._log,
                    generation,
                    view,
                    holder,
                )
                self._running[generation.id] = group.create_task(projector.run())
