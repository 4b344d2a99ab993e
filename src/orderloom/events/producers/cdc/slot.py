"""The replication slot and the publication, as an operator sees them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import BaseModel

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict
from orderloom.events.envelope import Watermark
from orderloom.events.log.protocol import Log
from orderloom.events.producers.producer import Producer

_sql = Statements(__file__)


class Stopped(Conflict):
    """Capture cannot go on until somebody mends what the message names."""


class NeedsSnapshot(Stopped):
    """Changes have been missed, or would be."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Change data capture has stopped, because {cause}. "
            "Run `orderloom cdc snapshot` to publish the tables afresh."
        )
        self.cause = f"change data capture has stopped: {cause}"


class SlotReport(BaseModel):
    slot: str
    retained_bytes: int
    """The WAL that the server keeps for it."""
    unread_bytes: int
    lost: bool


async def slot_name(producer: Producer) -> str:
    """Slots belong to the cluster, so the name has to tell its databases apart."""
    return f"orderloom_{await producer.id()}"


async def relay_id(producer: Producer) -> str:
    """Capture has watermarks of its own, because it can stop while the outbox flows."""
    return f"{await producer.id()}/cdc"


@asynccontextmanager
async def turn(db: Database, idle_timeout: float) -> AsyncIterator[Connection]:
    """A transaction that has the slot to itself."""
    async with db.transaction(idle_timeout=idle_timeout) as connection:
        await connection.execute(_sql.lock)
        yield connection


async def list_slots(db: Database) -> list[SlotReport]:
    """This database's, which is one or none."""
    return [SlotReport(**row) for row in await db.fetch(_sql.list)]


async def drop_slots(producer: Producer, log: Log) -> list[str]:
    """Free the WAL, and let views stop waiting. A reader that still runs stops."""
    async with turn(producer.db, 10) as connection:
        slots = [row["slot"] for row in await connection.fetch(_sql.list)]
        await connection.execute(_sql.drop, slots)
        await connection.execute(_sql.drop_publication)
    own = await relay_id(producer)
    for mark in await log.watermarks():
        if mark.relay == own:
            await log.append([], Watermark(own, mark.name, mark.time, retired=True))
    return slots
