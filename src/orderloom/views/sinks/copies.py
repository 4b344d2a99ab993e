"""How far each sink's copy of a view has come."""

from dataclasses import astuple, dataclass
from typing import Self

import asyncpg

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import NotFound, Unavailable

_sql = Statements(__file__)


@dataclass
class Copy:
    """A row of `sink_copies`, whose migrations explain each field."""

    generation: int | None
    position: int
    settled: int
    filled_to: str | None
    mark: str | None
    shown: int | None
    columns: str
    error: str | None
    territory: str | None
    incarnation: str

    @classmethod
    async def of(cls, db: Database, subscription: int) -> Self:
        if row := await db.fetchrow(_sql.get, subscription):
            return cls(*row)
        raise NotFound("The sink has been dropped")

    def stay_in(self, territory: str) -> None:
        """Even a server that has all the rows may be a replica, so no other address will do."""
        if self.territory not in (None, territory):
            raise Unavailable(
                f"Its rows are in {self.territory}, where no erasure would reach them any more. "
                f"To move to {territory}, give the sink another name=. "
                "Then delete the old rows, and drop this sink."
            )
        self.territory = territory

    async def is_current(self, db: Database) -> bool:
        """False once the database may have gone back since this was read."""
        return bool(self.incarnation == await db.fetchval(_sql.incarnation))

    async def save(self, connection: Connection, subscription: int) -> None:
        await connection.execute(_sql.save, subscription, *astuple(self))


async def add(db: Database, subscription: int, name: str, view: str) -> None:
    await db.execute(_sql.add, subscription, name, view)


async def remove(connection: Connection, subscription: int) -> None:
    await connection.execute(_sql.remove, subscription)


async def start_over(connection: Connection, subscription: int) -> None:
    await connection.execute(_sql.start_over, subscription)


async def states(db: Database) -> list[asyncpg.Record]:
    """Of every sink, with its subscription's figures and its view's live generation."""
    return await db.fetch(_sql.states)


async def searchable(db: Database, subscription: int) -> asyncpg.Record | None:
    return await db.fetchrow(_sql.searchable, subscription)


async def deployment(db: Database) -> str:
    """The id that this database's sinks mark their stores with."""
    return str(await db.fetchval(_sql.deployment))


async def heads(db: Database) -> dict[int, int]:
    """Where each generation's feed stands."""
    return {row["generation"]: row["head"] for row in await db.fetch(_sql.heads)}


async def refused_keys(db: Database, subscription: int, limit: int | None = None) -> list[str]:
    """Of its dead letters: all, or some at random."""
    return list(await db.fetchval(_sql.refused_keys, subscription, limit))
