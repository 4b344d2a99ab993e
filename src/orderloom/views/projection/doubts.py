"""The entities whose events have left a doubt that only their producer's export can settle."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.views.generations.generation import Generation
from orderloom.views.projection.arrivals import Arrivals

_AT_ONCE = 10_000

_sql = Statements(__file__)


class Claim(NamedTuple):
    """Some suspects that are alike."""

    generation: int
    source: str
    keys: list[str]
    repair: bool
    restored_by: datetime | None
    at: datetime


async def note(
    connection: Connection, generation: Generation, arrivals: Arrivals, as_of: datetime | None
) -> None:
    """Store what the arrivals have shown of entities, apart from their states.

    `as_of` is the view's, from before the arrivals. A doubt keeps it there.
    """
    if arrivals.suspects:
        columns = zip(*arrivals.suspects, strict=True)
        await connection.execute(_sql.note, generation.id, *columns, as_of)
    for source, count in arrivals.regressions.items():
        await connection.execute(_sql.count_regressions, generation.id, source, count)
    if arrivals.relabelled:
        statement = generation.sql(_sql.relabel)
        await connection.execute(statement, *zip(*arrivals.relabelled, strict=True))


async def suspects(db: Database, generation: int, source: str) -> list[str]:
    """The keys of parts, the oldest first."""
    return list(await db.fetchval(_sql.of, generation, source, _AT_ONCE))


async def claim(db: Database, generations: Collection[int]) -> Claim | None:
    row = await db.fetchrow(_sql.claim, list(generations), _AT_ONCE)
    return Claim(*row) if row else None


async def release(db: Database, claim: Claim, *, settled: bool) -> None:
    """Those that are not settled are tried again, after a pause that grows."""
    arguments = claim.generation, claim.source, claim.keys, claim.at
    if settled:
        await db.execute(_sql.clear, *arguments)
    await db.execute(_sql.put_off, *arguments)


async def any_open(db: Database) -> bool:
    """Whether any are due to be settled, or being settled."""
    return bool(await db.fetchval(_sql.any_open))
