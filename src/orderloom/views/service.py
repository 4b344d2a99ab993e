"""What the API, the command line and the console do with views."""

from typing import Any

from orderloom.db.pool import Database
from orderloom.db.wakeups import Wakeups
from orderloom.events.log import Log
from orderloom.settings import Settings
from orderloom.views.catalog import Views

RowPage = Any


class ViewService:
    def __init__(
        self, views: Views, read_db: Database, log: Log, wakeups: Wakeups, settings: Settings
    ) -> None:
        pass

    async def prepare(self) -> None:
        """Called at every start: refuse a changed definition, create what is missing."""

    async def rows(self, view: str, /, **query: Any) -> RowPage:
        raise NotImplementedError
