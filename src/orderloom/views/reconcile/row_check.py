"""Comparing rows, and the words that find them, with what their parts build."""

from collections.abc import AsyncIterator
from functools import partial

from orderloom.db.pages import key_pages
from orderloom.db.sql import Statements
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.projection.writers import Writers
from orderloom.views.query.selection import block_of
from orderloom.views.reconcile.findings import ROWS, Findings

_AT_ONCE = 500

_sql = Statements(__file__)


async def check_rows(
    writers: Writers, generation: Generation, view: View, findings: Findings
) -> None:
    """A row that cannot be built is wrong too, and only a change of its function repairs it."""
    report, known = findings.report, await findings.known(ROWS)
    waiting: set[str] = set()
    async for keys in _keys(writers, generation, report.sample, known):
        # A dead letter's function may kill the process, so only a repair tries it again.
        dead = set() if findings.repair else await _dead(writers, generation, keys)
        async with writers.open(generation) as writer:
            queued = {key for (key,) in await writer.fetch(_sql.queued, keys)}
            settled = [key for key in keys if key not in queued]
            # Build the rows again to see which change. A repair keeps those writes, and a plain
            # check rolls them back.
            async with writer.trial(keep=findings.repair):
                alive = [key for key in settled if key not in dead]
                statement = generation.sql(
                    _sql.remove_unindexed, its_block=block_of(generation, "_row.key")
                )
                await writer.connection.execute(statement, alive)
                writer.touch(alive)
                changed, failed = await writer.build_touched(view)
                failed |= dead - queued
        waiting |= queued
        report.rows_checked += len(settled)
        report.rows_wrong += len(changed | failed)
        wrong = {key: key for key in sorted(changed | failed)}
        await findings.add(ROWS, dict.fromkeys(wrong, "row"), failed, rows=wrong)
    await findings.clear(ROWS, None if report.sample is None else known, waiting)


async def _dead(writers: Writers, generation: Generation, keys: list[str]) -> set[str]:
    rows = await writers.db.fetch(_sql.dead, generation.subscription.id, keys)
    return {key for (key,) in rows}


async def _keys(
    writers: Writers, generation: Generation, sample: int | None, known: list[str]
) -> AsyncIterator[list[str]]:
    """Of rows that there are, and of rows that parts call for."""
    ones = [each.number for each in generation.shape.parameters if each.has_the_rows_key]
    if sample is None:
        fetch = partial(writers.db.fetchval, generation.sql(_sql.next_keys), ones)
        async for page in key_pages(fetch, _AT_ONCE):
            yield page
        return
    keys = sorted({*known, *await writers.db.fetchval(generation.sql(_sql.sample), ones, sample)})
    for start in range(0, len(keys), _AT_ONCE):
        yield keys[start : start + _AT_ONCE]
