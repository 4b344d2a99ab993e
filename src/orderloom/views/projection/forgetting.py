"""Dropping the last trace of entities that are deleted for good.

A deleted entity keeps an empty part, so that a late repeat of an older event cannot bring it back.
For pruned orders those parts would pile up for ever, so they go once no repeat can come.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from asyncpg import UndefinedTableError

from orderloom.db.sql import Statements
from orderloom.errors import NotFound
from orderloom.views.generations.generation import Generation
from orderloom.views.projection.writers import Writers

_AT_ONCE = 5000
_READERS_PATIENCE = 1.0
"""Seconds for a follower that is reading a feed to notice that some of it has been given up."""

_sql = Statements(__file__)


async def forget_deleted(
    writers: Writers, generation: Generation, sources: Collection[str], after: float
) -> None:
    """Drop the empty parts of `sources` that are `after` seconds older than the view's `as_of`."""
    numbers = [each.number for each in generation.shape.parameters if each.source in sources]
    statement = generation.sql(_sql.forgettable)
    # The search reads every part, so it runs without the generation's lock.
    while numbers and (parts := await writers.db.fetch(statement, numbers, after, _AT_ONCE)):
        async with writers.open(generation) as writer:
            await writer.fetch(_sql.forget, *zip(*parts, strict=True))
            await writer.fetch(_sql.unlink, [key for _, key in parts])
        if len(parts) < _AT_ONCE:
            return


async def forget_removed_rows(writers: Writers, generations: Collection[Generation]) -> None:
    """For an erasure, since a row's key may be a personal value, such as an email address.

    Only what every sink has taken goes. Other followers that are further back start again.
    """
    db, given_up = writers.db, []
    for generation in generations:
        await db.execute(_sql.forget_examples, generation.id)
        with suppress(UndefinedTableError):
            if await db.fetchval(generation.sql(_sql.give_up_removals)):
                given_up.append(generation)
    if given_up:
        await asyncio.sleep(_READERS_PATIENCE)
    for generation in given_up:
        with suppress(UndefinedTableError, NotFound):
            async with writers.open(generation) as writer:
                removed = await writer.fetch(_sql.forget_removals)
                await writer.fetch(_sql.unlink, [key for (key,) in removed])
