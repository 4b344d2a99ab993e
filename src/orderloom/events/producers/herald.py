"""Putting markers on the log, with a record of what they have said of this app's sources."""

from collections.abc import Collection

from orderloom.db.sql import Statements
from orderloom.events.log.protocol import Log
from orderloom.events.producers.producer import Producer
from orderloom.events.sources.epochs import BACKFILLER, Closing, Ending, Loss, Marker, epoch_at
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.wholeness import SourceState
from orderloom.telemetry.logs import log

_sql = Statements(__file__)


class Herald:
    def __init__(self, sources: Sources, producer: Producer, log: Log) -> None:
        self._sources = sources
        self.producer = producer
        self._db = producer.db
        self._log = log

    async def new_epoch(self) -> int:
        return epoch_at(await self._db.now())

    async def own_producers(self) -> list[str]:
        """The producer names under which this database publishes: its backfills' and its own."""
        return [await self.label(), *sorted(await self.producer.names())]

    async def label(self) -> str:
        return BACKFILLER + await self.producer.id()

    async def lose(
        self, types: Collection[str], producer: str, cause: str, epoch: int | None = None
    ) -> None:
        """Say that the sources of these types are no longer whole. `cause` follows "because".

        Any backfill that begins after `epoch`, which is now by default, mends that.
        """
        epoch = epoch or await self.new_epoch()
        await self.tell(Loss(types=sorted(types), epoch=epoch, producer=producer, cause=cause))
        log.warning("a source is not whole", types=sorted(types), cause=cause)

    async def ask_for_backfills(self, types: Collection[str], cause: str) -> None:
        """End the wholeness of these types' sources that have an export, or have had a file."""
        states = await self.states()
        for source in self._sources:
            ended = states.get(source.name, SourceState()).epochs
            was_backfilled = any(producer.startswith(BACKFILLER) for producer in ended)
            is_mendable = was_backfilled or self._sources.has_export(source.name)
            if is_mendable and source.families & set(types):
                await self.lose(source.families, "", cause)

    async def tell(self, *markers: Marker) -> None:
        """Call it once the log has whatever they are to follow."""
        if closings := [each for each in markers if isinstance(each, Closing)]:
            end = (await self._log.bounds()).end
            for each in closings:
                # The PostgreSQL log lists its restores as partitions with negative numbers.
                each.offsets = {part: offset for part, offset in end.items() if part >= 0}
        sender = await self.producer.name()
        await self._log.append([marker.as_event(sender) for marker in markers])
        for marker in markers:
            if isinstance(marker, (Loss, Ending)):
                await self.record(marker)

    async def states(self) -> dict[str, SourceState]:
        """By the name of each source that has been declared."""
        rows = await self._db.fetch(_sql.all)
        return {name: SourceState.model_validate_json(state) for name, state in rows}

    async def declare(self, names: Collection[str]) -> None:
        await self._db.execute(_sql.declare, sorted(names))

    async def record(self, marker: Loss | Ending) -> None:
        names = {each.name for each in self._sources if each.families & set(marker.types)}
        for name in sorted(names):
            async with self._db.transaction(idle_timeout=10) as connection:
                state = SourceState.model_validate_json(await connection.fetchval(_sql.lock, name))
                if isinstance(marker, Loss):
                    state.lose(marker)
                else:
                    state.end(marker)
                await connection.execute(_sql.save, name, state.model_dump_json())
