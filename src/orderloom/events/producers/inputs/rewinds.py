"""Reading an input's topics again, as a backfill."""

from typing import Self

from pydantic import BaseModel

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.events.log.stream import Message

_sql = Statements(__file__)


class Rewind(BaseModel):
    epoch: int
    offsets: dict[str, int]
    """How far the input had read. Messages beyond are new, so reactions must run for them."""

    @classmethod
    async def of(cls, db: Connection | Database, input: str) -> Self | None:
        stored = await db.fetchval(_sql.read, input)
        return cls.model_validate_json(stored) if stored else None

    @staticmethod
    def producer(input: str) -> str:
        """What is not whole meanwhile. Its end mends no other loss of the input."""
        return f"{input}#rewind"

    def repeats(self, topic: str, message: Message) -> bool:
        return message.position < self.offsets.get(f"{topic}/{message.partition}", 0)


async def save(connection: Connection, input: str, rewind: Rewind | None) -> None:
    await connection.execute(_sql.write, input, rewind and rewind.model_dump_json())
