"""An input's watermark: up to when it has everything, and which views have to wait for it."""

from collections.abc import Collection
from datetime import datetime

from orderloom.events.envelope import Watermark
from orderloom.events.log.protocol import Log
from orderloom.events.producers.producer import Producer


class Promise:
    def __init__(
        self, producer: Producer, log: Log, name: str, types: Collection[str] | None
    ) -> None:
        """A view waits for the input only if it reads one of the `types`. None is every type."""
        self._producer = producer
        self._log = log
        self._name = name
        self._types = None if types is None else tuple(sorted(types))
        self.time: datetime | None = None

    async def announce(self) -> None:
        """Make the input known to views, if it is not, with nothing promised yet."""
        if await self._load() is None:
            await self._mark(None)

    async def take_up(self) -> None:
        """For whoever starts to run the input."""
        mark = await self._load()
        if mark is None or mark.retired or mark.types != self._types:
            await self._mark(self.time)

    async def renew(self, time: datetime | None) -> None:
        """The input has all that was sent before `time`."""
        if time and (self.time is None or time > self.time):
            await self._mark(time)

    async def withdraw(self) -> None:
        if await self._load():
            await self._mark(self.time, retired=True)

    async def _load(self) -> Watermark | None:
        relay = await self._relay()
        mark = next((each for each in await self._log.watermarks() if each.relay == relay), None)
        self.time = mark.time if mark else None
        return mark

    async def _mark(self, time: datetime | None, *, retired: bool = False) -> None:
        name = f"{self._name} (input)"
        await self._log.append(
            [], Watermark(await self._relay(), name, time, retired, types=self._types)
        )
        self.time = time

    async def _relay(self) -> str:
        return f"{await self._producer.id()}/input/{self._name}"
