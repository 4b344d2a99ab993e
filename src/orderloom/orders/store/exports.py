"""The exports of a flow's two sources, for snapshots and reconciliation."""

from collections.abc import AsyncIterator, Callable

import asyncpg

from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.events.sources.exports import Entity
from orderloom.orders.store.encoding import event_of, state_from_json

_sql = Statements(__file__)

Export = Callable[..., AsyncIterator[Entity]]


def details_of(flow: str) -> Export:
    def entity(row: asyncpg.Record) -> Entity:
        event_type = f"{flow}.Details.v{row['flow_version']}"
        return Entity(row["id"], row["revision"], row["details"], row["created_at"], event_type)

    return _export(flow, entity)


def progress_of(flow: str) -> Export:
    def entity(row: asyncpg.Record) -> Entity:
        state = event_of(state_from_json(row["progress"]), row["late"])
        return Entity(row["id"], row["version"], state, row["updated_at"])

    return _export(flow, entity)


def _export(flow: str, entity: Callable[[asyncpg.Record], Entity]) -> Export:
    async def export(
        db: Connection, keys: list[str] | None = None, sample: int | None = None
    ) -> AsyncIterator[Entity]:
        if keys is not None:
            rows = db.cursor(_sql.by_id, flow, keys, prefetch=100)
        elif sample is not None:
            rows = db.cursor(_sql.sample, flow, sample, prefetch=100)
        else:
            rows = db.cursor(_sql.all, flow, prefetch=100)
        async for row in rows:
            yield entity(row)

    return export
