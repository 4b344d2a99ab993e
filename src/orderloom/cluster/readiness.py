"""Whether this process can store an order, and answer a query, right now."""

import asyncio

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable

_PATIENCE = 2
_AFTER_A_FULL_DISK = 5
"""Seconds for which a write that found no space counts. A table may be on a disk of its own."""

_sql = Statements(__file__)


class Readiness:
    """Callers share the check that is under way, so a flood of them costs one write at a time."""

    def __init__(self, orders_db: Database, read_db: Database) -> None:
        self._orders_db = orders_db
        self._read_db = read_db
        self._check: asyncio.Task[bool] | None = None

    async def require(self) -> None:
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(self._is_ready())
        done, _ = await asyncio.wait([self._check], timeout=_PATIENCE)
        if not (done and done.pop().result()):
            raise Unavailable("The database does not take writes")

    async def _is_ready(self) -> bool:
        try:
            await self._orders_db.execute(_sql.write)
            async with self._orders_db.connection() as connection:
                await connection.execute(_sql.take_space)
            await self._read_db.execute("SELECT")
        except Unavailable:
            return False
        return self._orders_db.seconds_since_disk_was_full > _AFTER_A_FULL_DISK
