"""The usual projector: a version-guarded upsert and the offset, in a transaction per event."""

import time

from benchmarks import history
from benchmarks.lab import connected
from orderloom import Statements

_SOURCES = ("Placed", "Progress", "Payment", "Shipment", "Customer")

_sql = Statements(__file__)


async def project(url: str, orders: int, *, fused: bool) -> float:
    """Events a second, from the database's own log.

    The usual transaction is four prepared statements: begin, upsert, offset and commit. `fused`
    makes them one, which is as fast as the recipe gets without batching.
    """
    async with connected(url) as db:
        await db.execute(_sql.create)
        form = _sql.fused if fused else "{upsert}"
        upserts = {
            f"{source}.v1": form.format(upsert=getattr(_sql, source.lower())) for source in _SOURCES
        }
        began, offset = time.perf_counter(), 0
        while batch := await db.fetch(_sql.read, offset):
            for position, event_type, *event in batch:
                offset = position + 1
                if fused:
                    await db.execute(upserts[event_type], *event, offset)
                else:
                    async with db.transaction():
                        await db.execute(upserts[event_type], *event)
                        await db.execute(_sql.advance, offset)
        seconds = time.perf_counter() - began
    await history.check_rows(url, "history", orders)
    return history.count_events(orders) / seconds
