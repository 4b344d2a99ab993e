"""The logs, chosen by the broker's URL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from orderloom.db.pool import Database
from orderloom.db.wakeups import Wakeups
from orderloom.events.log import Log
from orderloom.settings import Settings


@asynccontextmanager
async def open_log(settings: Settings, db: Database, wakeups: Wakeups) -> AsyncIterator[Log]:
    yield cast(Log, None)
