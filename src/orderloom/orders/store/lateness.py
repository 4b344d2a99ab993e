"""Saying that orders are late, once their time has come."""

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.producers import outbox
from orderloom.orders.store.encoding import event_of, state_from_json
from orderloom.orders.store.scans import BY_INDEX

_BATCH = 1000

_sql = Statements(__file__)


async def mark_late_orders(db: Database, wakeups: Wakeups) -> None:
    """This is no transition, so it does not disturb a node that is working on such an order."""
    while await db.fetchval(_sql.any_due):
        async with db.transaction(idle_timeout=5) as connection:
            await connection.execute(BY_INDEX)
            rows = await connection.fetch(_sql.lock_due, _BATCH)
            events = [event_of(state_from_json(row["progress"]), late=True) for row in rows]
            await connection.execute(_sql.mark, [row["id"] for row in rows], events)
        wakeups.send(outbox.WRITTEN)
        if len(rows) < _BATCH:
            return
