"""Erasing from one generation of a view, whether or not its code is still deployed."""

from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from asyncpg import UndefinedTableError
from msgspec import structs

from orderloom.db.pages import key_pages
from orderloom.db.sql import Statements
from orderloom.errors import NotFound
from orderloom.privacy.erased import Privacy, with_plain
from orderloom.views.definition.shape import PartShape
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import Part, blank_parts, parsed
from orderloom.views.generations.position import Positions
from orderloom.views.generations.registry import Registry
from orderloom.views.projection.lower_views import LowerViews
from orderloom.views.projection.writer import Writer
from orderloom.views.projection.writers import Writers

_PROJECTOR_PATIENCE = 30.0
_PAGE = 200

_sql = Statements(__file__)


class GenerationEraser:
    def __init__(self, registry: Registry, writers: Writers, positions: Positions) -> None:
        self._registry = registry
        self._writers = writers
        self._positions = positions

    async def erase(self, generation: Generation, subjects: Set[str], pattern: str) -> None:
        """`pattern` matches whatever may name a subject. A dropped generation is left alone.

        The views that it reads must have been erased from already.
        """
        parameters = self._parameters(generation)
        personal = [each.number for each in parameters if each.privacy.fields]
        if not personal and not generation.shape.lower_views:
            return
        with suppress(NotFound, UndefinedTableError):
            # Wait for the batch that is being written. It may have begun before the erasure was
            # recorded, and every later one blanks its own parts.
            async with self._writers.open(generation):
                pass
            for number in personal:
                search = partial(self._candidates, generation, number, pattern)
                async for keys in key_pages(search, _PAGE):
                    async with self._writers.open(generation) as writer:
                        await _blank_parts(writer, parameters, number, keys, subjects)
            if generation.shape.lower_views:
                await self._follow_lower_views(generation)
            await self._rebuild_rows(generation)

    async def holds(
        self,
        generation: Generation,
        pattern: str,
        wanted: Callable[[Privacy, Any, str | None], bool],
    ) -> bool:
        """Whether `wanted` is true of any entity that matches `pattern` and may be personal."""
        with suppress(UndefinedTableError):
            for parameter in self._parameters(generation):
                if not parameter.privacy.fields:
                    continue
                search = partial(self._candidates, generation, parameter.number, pattern)
                async for keys in key_pages(search, _PAGE):
                    statement = generation.sql(_sql.parts)
                    for row in await self._writers.db.fetch(statement, parameter.number, keys):
                        part = Part(*row)
                        if wanted(parameter.privacy, parsed(part.data), part.entity_key):
                            return True
        return False

    def _parameters(self, generation: Generation) -> list[PartShape]:
        # A field that has been marked Personal since the generation was made counts too.
        return [
            replace(each, privacy=each.privacy | self._registry.views.privacy(each.source))
            for each in generation.shape.parameters
        ]

    async def _candidates(
        self, generation: Generation, number: int, pattern: str, after: str, limit: int
    ) -> list[str]:
        # Not `db.fetch`, whose time limit a long stretch without a match would exceed.
        async with self._writers.db.connection() as connection:
            statement = generation.sql(_sql.candidates)
            return [
                key for (key,) in await connection.fetch(statement, after, limit, number, pattern)
            ]

    async def _follow_lower_views(self, generation: Generation) -> None:
        view = self._registry.code_of(generation)
        lower = LowerViews(self._registry, self._writers, generation, view)
        held = (await self._positions.of(generation)).held
        for read in await lower.catch_up(_PROJECTOR_PATIENCE if held else 0):
            await lower.withdraw(read)
        await self._rebuild_rows(generation)
        if any(each.inherits_personal for each in generation.shape.parameters):
            # A row that could not be rebuilt has kept its old values, and nothing tells whose.
            async with self._writers.open(generation) as writer:
                [(unbuilt,)] = await writer.fetch(_sql.unbuilt)
                await writer.distrust(unbuilt)

    async def _rebuild_rows(self, generation: Generation) -> None:
        if view := self._registry.code_of(generation):
            await self._writers.work_off_queue(generation, view)
            return
        await self._positions.wait(
            generation, lambda each: not (each.queued and each.held), _PROJECTOR_PATIENCE
        )
        async with self._writers.open(generation) as writer:
            await writer.remove_erased_rows()


async def _blank_parts(
    writer: Writer,
    parameters: list[PartShape],
    number: int,
    keys: list[str],
    subjects: Set[str],
) -> None:
    parts = [Part(*row) for row in await writer.fetch(_sql.parts, number, keys)]
    # Even where the part is blank already, a row that has failed to build may still show it.
    theirs = [
        part
        for part in parts
        if subjects
        & with_plain(parameters[number].privacy.subjects(parsed(part.data), part.entity_key))
    ]
    heads = await writer.heads([(number, part.key) for part in theirs])
    await blank_parts(writer.connection, parameters, theirs)
    unlike = {part_id: structs.replace(head, digest=0) for part_id, head in heads.items()}
    await writer.store(theirs, unlike, erasing=True)
