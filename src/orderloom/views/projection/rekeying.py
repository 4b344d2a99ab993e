"""Putting right the keys that release 0.2.0 has made, for which 0.2 and 0.20 were two."""

from functools import partial

from orderloom.db.pages import key_pages
from orderloom.db.sql import Statements
from orderloom.events.subscriptions.leases import Term
from orderloom.views.definition.joins import One
from orderloom.views.definition.parameters import Parameter
from orderloom.views.definition.view import View
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import Part, row_key_of, state_in
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers

_AT_ONCE = 1000

_sql = Statements(__file__)


async def put_keys_right(writers: Writers, generation: Generation, view: View, term: Term) -> None:
    """At the start of a term, unless the holder before it is known to have kept them right."""
    if not view.keys_have_spellings:
        return
    db = writers.db
    if await db.fetchval(generation.sql(_sql.is_due), term.fence):
        async for keys in key_pages(partial(db.fetchval, generation.sql(_sql.next_keys)), _AT_ONCE):
            async with writers.open(generation) as writer:
                await _rekey(writers, writer, view, keys)
                await term.renew(writer.connection)
    await db.execute(generation.sql(_sql.done), term.fence)


async def _rekey(writers: Writers, writer: Writer, view: View, keys: list[str]) -> None:
    parts = [Part(*row) for row in await writer.fetch(_sql.parts, keys)]
    origins = {each.number for each in view.origins}
    if derived_from := {part.key for part in parts if part.parameter in origins}:
        await writer.derive(view, derived_from)
    joins = {each.number: each for each in view.parameters if not each.derivation}
    joined = [part for part in parts if part.parameter in joins]
    row_keys = await writers.guard.map(lambda part: _row_key(joins[part.parameter], part), joined)
    changes = []
    for part, row_key in zip(joined, row_keys, strict=True):
        changes.append((part, part.row_key))
        if not isinstance(row_key, Exception):
            part.row_key = row_key
    if moved := [(p.parameter, p.key, p.row_key) for p, former in changes if p.row_key != former]:
        await writer.fetch(_sql.move, *zip(*moved, strict=True))
    # A One leaves the row of its key as that was spelt.
    writer.touch(p.key for p in joined if p.row_key and isinstance(joins[p.parameter].join, One))
    # Those that stay in their rows count too, since what the rows look up may be another key now.
    await writer.note_rows(changes, erasing=False)
    await writer.rebuild(view)


def _row_key(parameter: Parameter, part: Part) -> str | Exception | None:
    try:
        return row_key_of(parameter, part.entity_key, state_in(parameter.source, part.data or ""))
    except Exception as error:
        return error
