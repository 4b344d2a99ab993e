"""The usual projector: a version-guarded upsert and the offset, in a transaction per event.

It is given every advantage short of batching: each transaction is one prepared statement.
"""

import time

from benchmarks import history
from benchmarks.lab import connected
from orderloom import Statements

_sql = Statements(__file__)


async def project(url: str, orders: int) -> float:
    """Events a second, from the database's own log."""
    async with connected(url) as db:
        await db.execute(_sql.create)
        apply = {
            f"{source}.v1": await db.prepare(f"{_sql.advance} {getattr(_sql, source.lower())}")
            for source in ("Placed", "Progress", "Payment", "Shipment", "Customer")
        }
        began, offset = time.perf_counter(), 0
        while batch := await db.fetch(_sql.read, offset):
            for position, event_type, key, version, payload in batch:
                offset = position + 1
                await apply[event_type].fetch(offset, key, version, payload)
        seconds = time.perf_counter() - began
    await history.check_rows(url, "history", orders)
    return history.count_events(orders) / seconds
