"""The logs, chosen by the broker's URL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from orderloom.db.pool import Database
from orderloom.db.wakeups import Wakeups
from orderloom.errors import Misconfigured
from orderloom.events.log import Log
from orderloom.events.logs.postgres import PostgresLog
from orderloom.events.producer import Producer
from orderloom.settings import Settings


@asynccontextmanager
async def open_log(settings: Settings, db: Database, wakeups: Wakeups) -> AsyncIterator[Log]:
    producer = Producer(db, settings.service_name)
    url = settings.broker_url.get_secret_value() if settings.broker_url else db.url
    scheme = url.partition("://")[0]
    if url == db.url:
        yield PostgresLog(db, wakeups, producer, settings.poll_interval)
    elif scheme in ("postgresql", "postgres"):
        async with Database.open(url, settings.pool_size) as other, Wakeups.open(other) as its_own:
            yield PostgresLog(other, its_own, producer, settings.poll_interval)
    else:
        raise Misconfigured(
            "ORDERLOOM_BROKER_URL must start with postgresql://, nats:// or kafka://"
        )
