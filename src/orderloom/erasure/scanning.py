"""Reading through a table for the rows that may concern some persons and orders.

Nothing is indexed by person, since erasures are rare and every write would pay for it.
"""

import re
from collections.abc import AsyncIterator, Collection

import asyncpg

from orderloom.db.pool import Database

_PAGE = 200
_MOST_NEEDLES = 300


def pattern_for(ids: Collection[str]) -> str:
    """For `~*`: any key or JSON with one of these ids matches it, however it is escaped."""
    needles = {max(re.findall("[A-Za-z0-9]*", each), key=len) for each in ids}
    return "" if "" in needles or len(needles) > _MOST_NEEDLES else "|".join(sorted(needles))


async def pages(
    db: Database, statement: str, after: object, *arguments: object
) -> AsyncIterator[list[asyncpg.Record]]:
    """`statement` takes a place and a limit first, and gives each row's `place`, in order."""
    while True:
        # Not `db.fetch`, whose time limit a long stretch without a match would exceed.
        async with db.connection() as connection:
            rows = await connection.fetch(statement, after, _PAGE, *arguments)
        if rows:
            yield rows
        if len(rows) < _PAGE:
            return
        after = rows[-1]["place"]
