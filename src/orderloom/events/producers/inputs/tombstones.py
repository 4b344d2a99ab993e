"""Noticing that compaction may have removed deletions which an input had not read.

A tombstone stays for at least its topic's `delete.retention.ms`. All that an input has yet to read
was sent after it last had everything. So nothing is lost while that was more recently, or while
the positions that it reads have no holes.
"""

from datetime import UTC, datetime
from time import monotonic

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.producers.inputs.definition import Input
from orderloom.events.producers.inputs.topics import Topics

_ASK_AGAIN_AFTER = 60

_sql = Statements(__file__)


class TombstoneWatch:
    def __init__(self, db: Database, input: Input, topics: Topics) -> None:
        self._db = db
        self._input = input
        self._topics = topics
        self._had_all_at = self._stored = datetime.now(UTC)
        self._reported: set[str] = set()
        self._retentions: dict[str, float] = {}
        self._ask_at = 0.0

    async def take_up(self, *, has_read: bool) -> None:
        if has_read and (stored := await self._db.fetchval(_sql.read, self._input.name)):
            self._had_all_at = self._stored = stored
        else:
            await self._store()

    async def has_all_up_to(self, time: datetime) -> None:
        self._had_all_at = time
        if retentions := (await self._of_compacted_topics()).values():
            shortest = min(retentions)
            if self._seconds_behind() <= shortest:
                self._reported.clear()
            if (time - self._stored).total_seconds() > min(shortest / 10, 60):
                await self._store()

    async def loss_in_hole(self, topic: str) -> str | None:
        """The cause, if a hole that was just read over may have held deletions. Once an absence."""
        retention = (await self._of_compacted_topics()).get(topic)
        if retention is None or self._seconds_behind() <= retention or topic in self._reported:
            return None
        self._reported.add(topic)
        return (
            f"the input {self._input.name} was behind the compacted topic {topic} for longer than "
            "its delete.retention.ms, and may have missed deletions"
        )

    def _seconds_behind(self) -> float:
        return (datetime.now(UTC) - self._had_all_at).total_seconds()

    async def _of_compacted_topics(self) -> dict[str, float]:
        if monotonic() >= self._ask_at:
            self._retentions = {
                name: seconds
                for name in self._input.topics
                if (seconds := await self._topics[name].keeps_deletions_for()) is not None
            }
            self._ask_at = monotonic() + _ASK_AGAIN_AFTER
        return self._retentions

    async def _store(self) -> None:
        await self._db.execute(_sql.write, self._input.name, self._had_all_at)
        self._stored = self._had_all_at
