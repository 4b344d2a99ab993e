"""A database in its part as a producer of events."""

from orderloom.db.pool import Database
from orderloom.db.sql import Statements

_sql = Statements(__file__)


class Producer:
    def __init__(self, db: Database, service_name: str | None = None) -> None:
        self.db = db
        self._service_name = service_name
        self._id = ""

    async def id(self) -> str:
        """Names the relay of this database's outbox. It survives a dump and restore."""
        while not self._id:
            self._id = await self.db.fetchval(_sql.id)
        return self._id

    async def name(self) -> str:
        """The `source` of its events, unless they bring their own."""
        return self._service_name or f"orderloom-{await self.id()}"

    async def names(self) -> set[str]:
        """Every name that it has had. This records the present one."""
        name = await self.name()
        known = await self.db.fetchval(_sql.names, name)
        return {name, f"orderloom-{await self.id()}", *known}

    async def has_unsent_events(self) -> bool:
        return bool(await self.db.fetchval(_sql.has_unsent_events))
