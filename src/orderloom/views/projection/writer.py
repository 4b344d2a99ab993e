"""One transaction on a generation. Its lock makes it the only writer, whoever opened it."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import asyncpg
from msgspec.structs import astuple, replace
from pydantic import BaseModel

from orderloom.calls.guard import Guard, Overrun
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.events.blanking import EventBlanker
from orderloom.events.envelope import Event
from orderloom.events.subscriptions import letters, progress
from orderloom.events.subscriptions.letters import Letter
from orderloom.views.definition.view import View
from orderloom.views.definition.views import Views
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import TO_DERIVE, Head, Part, PartId, blank_parts, link_to
from orderloom.views.projection import doubts
from orderloom.views.projection.arrivals import Arrivals
from orderloom.views.projection.builder import Builder, Chunk
from orderloom.views.projection.deriving import Deriver, PartChange
from orderloom.views.projection.failures import ATTEMPTS, describe, personal_values
from orderloom.views.projection.yields import Yield, yield_of

QUEUE_STEP = 1000
"""The most rows that one batch rebuilds for the sake of lookups."""

_UNSTORABLE = (asyncpg.DataError, asyncpg.CheckViolationError, asyncpg.ProgramLimitExceededError)

_sql = Statements(__file__)


class Outcome(NamedTuple):
    """Of making rows, or derived parts, anew. Both hold keys."""

    changed: set[str]
    failed: set[str]


class Writer:
    def __init__(
        self,
        views: Views,
        connection: Connection,
        generation: Generation,
        locked: progress.Locked,
        guard: Guard,
    ) -> None:
        self.connection = connection
        self.generation = generation
        self.locked = locked
        self.queued = locked.queued or generation.partitions > 1
        """False only if it is known that no row is queued."""
        self._views = views
        self._guard = guard
        self._deriver = Deriver(connection, generation)
        self._changed_origins: dict[PartId, Part] = {}
        self._dirty: dict[str, Part | None] = {}
        self._states: dict[PartId, BaseModel] = {}

    async def apply(self, arrivals: Arrivals) -> None:
        """Keep the parts that are newer than the stored ones, and rebuild their rows."""
        await arrivals.decode(self._guard, self._show_alive)
        heads = await self.heads(arrivals.by_part)
        await arrivals.weigh(heads, self._guard, self._show_alive)
        candidates = list(arrivals.candidates(heads))
        await blank_parts(self.connection, self.generation.shape.parameters, candidates)
        best: dict[PartId, Part] = {}
        for part in candidates:
            part_id = part.parameter, part.key
            rival = best.get(part_id) or heads.get(part_id)
            if rival and rival.version == part.version:
                if rival.rank >= 0 and rival.digest != part.digest:
                    arrivals.note_conflict(part)
                if (part.rank, part.digest) <= (rival.rank, rival.digest):
                    continue
            best[part_id] = part
        await self.store(best.values(), heads)
        await doubts.note(self.connection, self.generation, arrivals, self.locked.as_of)
        await self.rebuild(arrivals.view)
        await self._save(arrivals.letters)

    async def heads(self, ids: Collection[PartId]) -> dict[PartId, Head]:
        if not ids:
            return {}
        rows = await self.fetch(_sql.heads, *zip(*ids, strict=True))
        return {row[:2]: Head(*row[2:]) for row in rows}

    async def store(
        self, parts: Collection[Part], heads: Mapping[PartId, Head], *, erasing: bool = False
    ) -> None:
        """Write them over the `heads` that they replace, and note what has to be made anew.

        With `erasing`, all of that is left in the queue, which needs none of the view's code.
        """
        parameters, changed = self.generation.shape.parameters, []
        marked = []
        for part in parts:
            head = heads.get((part.parameter, part.key))
            if head and head.digest == part.digest and head.row_key != TO_DERIVE:
                continue
            if parameters[part.parameter].role != "origin":
                changed.append((part, head.row_key if head else None))
            elif erasing:
                part.row_key = TO_DERIVE if part.data else None
                marked.append(part.key)
            else:
                self._changed_origins[part.parameter, part.key] = part
        await self._put(parts)
        await self.note_rows(changed, erasing)
        if marked:
            withdrawal = await self._deriver.changes(dict.fromkeys(marked, ()))
            await self.change(withdrawal, erasing=True)
            # Whether or not they were in any row, the view is behind until they are derived.
            await self._enqueue([], [TO_DERIVE], erasing=False)

    async def unlike(self, copies: Collection[Part]) -> list[tuple[Part, Head | None]]:
        """The copies of a lower view's rows that are not stored as they are, with what is."""
        heads = await self.heads([(part.parameter, part.key) for part in copies])
        pairs = ((part, heads.get((part.parameter, part.key))) for part in copies)
        return [
            (part, head)
            for part, head in pairs
            if not head or (head.digest, head.row_key) != (part.digest, part.row_key)
        ]

    async def mirror(self, copies: Collection[Part], *, erasing: bool = False) -> set[str]:
        """Store copies of a lower view's rows, and return the keys of those that have changed.

        They have no versions: each was read under this lock, so it is newer than the stored one.
        """
        unlike = await self.unlike(copies)
        parts = [part for part, _ in unlike]
        heads = {(p.parameter, p.key): replace(head, digest=0) for p, head in unlike if head}
        await self.store(parts, heads, erasing=erasing)
        if gone := [(part.parameter, part.key) for part in parts if part.data is None]:
            await self.fetch(_sql.remove, *zip(*gone, strict=True))
        return {part.key for part in parts}

    async def settle_letters(self, outcomes: Sequence[Letter]) -> None:
        """Save those that have a cause, and clear those that have none."""
        if mended := [each.identity for each in outcomes if not each.cause]:
            await letters.clear(self.connection, self.generation.subscription, mended)
        await self._save([each for each in outcomes if each.cause])

    async def change(self, changes: Collection[PartChange], *, erasing: bool = False) -> None:
        """Write derived parts, shares and totals. They have no versions, and so no tombstones."""
        await self._put([new for new, _ in changes if new.data is not None])
        if gone := [(new.parameter, new.key) for new, _ in changes if new.data is None]:
            await self.fetch(_sql.remove, *zip(*gone, strict=True))
        in_rows = [
            (new, old.row_key if old else None) for new, old in changes if new.parameter >= 0
        ]
        await self.note_rows(in_rows, erasing)

    def touch(self, row_keys: Iterable[str]) -> None:
        """Have these rows rebuilt."""
        for key in row_keys:
            self._dirty.setdefault(key)

    async def rebuild(self, view: View) -> None:
        """Make anew what the stored parts have changed, and the next rows in the queue."""
        await self._derive_changed(view)
        if self.queued:
            await self.derive_marked(view)
            await self._dequeue(QUEUE_STEP)
        await self.build_touched(view)

    async def derive_marked(self, view: View) -> None:
        """For the origins that an erasure has changed."""
        while view.origins and (marked := await self.fetch(_sql.unmark, TO_DERIVE, QUEUE_STEP)):
            await self.derive(view, {key for (key,) in marked})

    async def derive(self, view: View, keys: Collection[str]) -> Outcome:
        """Make the derived parts and the shares of the origins that have these keys."""
        origins = await self._deriver.origins(keys, self._changed_origins)
        results = await self._guard.map(
            lambda key: yield_of(view, key, origins[key]),
            list(origins),
            self._show_alive,
            work=f"deriving for {view.name}",
            subject=str,
        )
        yields = {
            key: Yield(error=result) if isinstance(result, Overrun) else result
            for key, result in zip(origins, results, strict=True)
        }
        changes = await self._deriver.changes({key: each.parts for key, each in yields.items()})
        await self.change(changes)
        causes = {
            key: describe(each.error, self._personal_values(origins[key].values()))
            for key, each in yields.items()
            if each.error
        }
        await self.settle_letters([self._derivation_letter(k, causes.get(k, "")) for k in yields])
        return Outcome({new.subject for new, _ in changes if new.subject}, set(causes))

    async def build_touched(self, view: View) -> Outcome:
        builder = Builder(self.connection, self.generation, view, self._states, self._guard)
        keys, outcome = sorted(self._dirty), Outcome(set(), set())
        while keys:
            chunk = await builder.build(keys)
            outcome.changed.update(await self._write(builder, chunk, chunk.rows, first=True))
            outcome.failed.update(chunk.failed)
            await self._save([self._row_letter(*failed) for failed in chunk.failed.items()])
            keys = keys[len(chunk.keys) :]
        self._dirty.clear()
        return outcome

    @asynccontextmanager
    async def trial(self, *, keep: bool) -> AsyncIterator[None]:
        """What is written in the block is undone, unless it is to be kept."""
        savepoint = self.connection.transaction()
        await savepoint.start()
        yield
        await (savepoint.commit() if keep else savepoint.rollback())

    async def distrust(self, row_keys: list[str]) -> None:
        """Have these rows rebuilt, and removed if they cannot be."""
        await self._enqueue([], row_keys, erasing=True)

    async def remove_erased_rows(self) -> None:
        """For a generation whose code is gone. They stay in the queue, in case it comes back."""
        await self.fetch(_sql.remove_erased_rows)

    async def pause_partitions(self) -> None:
        """Wait for the rows that other partitions are building. They wait for this commit."""
        if self.generation.partitions > 1:
            await self.fetch(_sql.pause_partitions)

    async def fetch(self, statement: str, *arguments: object) -> list[asyncpg.Record]:
        return await self.connection.fetch(self.generation.sql(statement), *arguments)

    async def _put(self, parts: Collection[Part]) -> None:
        if parts:
            await self.fetch(_sql.store, list(map(_as_stored, parts)))

    async def note_rows(self, changed: Iterable[tuple[Part, str | None]], erasing: bool) -> None:
        """Each changed part comes with the `row_key` that it had before."""
        parameters, targets = self.generation.shape.parameters, []
        for part, former_row in changed:
            parameter = parameters[part.parameter]
            if part.state is None:
                self._states.pop((part.parameter, part.key), None)
            else:
                self._states[part.parameter, part.key] = part.state
            if parameter.join == "Lookup":
                targets.append(link_to(part.parameter, part.row_key or former_row or part.key))
            elif parameter.has_the_rows_key:
                self._dirty[part.row_key or former_row or part.key] = part
            else:
                for row_key in (part.row_key, former_row):
                    if row_key:
                        self._dirty[row_key] = part
        if erasing and (targets or self._dirty):
            await self._enqueue(targets, list(self._dirty), erasing=True)
            self._dirty.clear()
        elif targets:
            await self._touch_users(targets)

    async def _touch_users(self, targets: list[int]) -> None:
        """Have the rows rebuilt that look these entities up."""
        users = await self.fetch(_sql.users, targets, QUEUE_STEP + 1)
        self.touch(row["row_key"] for row in users[:QUEUE_STEP])
        if len(users) > QUEUE_STEP:
            await self._enqueue(targets, [], erasing=False)

    async def _derive_changed(self, view: View) -> None:
        if self._changed_origins:
            await self.derive(view, {key for _, key in self._changed_origins})
            self._changed_origins.clear()

    async def _show_alive(self) -> None:
        await self.connection.execute("SELECT")

    async def _enqueue(self, targets: list[int], row_keys: list[str], *, erasing: bool) -> None:
        await self.fetch(_sql.enqueue, targets, row_keys, self.locked.as_of, erasing)
        await self._note_queue()

    async def _dequeue(self, most: int, partition: int | None = None) -> None:
        own = "true" if partition is None else f"{self.generation.partition_of} = {partition}"
        taken = await self.connection.fetch(self.generation.sql(_sql.dequeue, own=own), most)
        self.touch(row["row_key"] for row in taken)
        await self._note_queue(partition)

    async def _note_queue(self, partition: int | None = None) -> None:
        partitions = range(self.generation.partitions) if partition is None else [partition]
        self.queued = (await self.fetch(_sql.note_queue, partitions))[0][0]

    async def _write(
        self,
        builder: Builder,
        chunk: Chunk,
        rows: Sequence[tuple[str, str, str | None]],
        *,
        first: bool = False,
    ) -> list[str]:
        """Where the database refuses a row, halve the rows until it stands alone."""
        absent, links = (chunk.absent, chunk.links) if first else ([], [])
        try:
            async with self.connection.transaction():
                arguments = *_columns(rows, 3), absent, *_columns(links, 2)
                return list((await self.fetch(_sql.write, *arguments))[0][0])
        except _UNSTORABLE as error:
            if not rows:
                raise
            changed = await self._write(builder, chunk, [], first=True) if first else []
            if len(rows) == 1:
                chunk.failed[rows[0][0]] = builder.describe(rows[0][0], error)
                return changed
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            changed += await self._write(builder, chunk, half)
        return changed

    def _row_letter(self, row_key: str, cause: str) -> Letter:
        if part := self._dirty[row_key]:
            source = self.generation.shape.parameters[part.parameter].source
            return Letter(cause, part.event, source, row_key, ATTEMPTS)
        return Letter(cause, row_key=row_key, attempts=ATTEMPTS)

    def _derivation_letter(self, key: str, cause: str) -> Letter:
        """It names no event and no source of events: a retry starts from the stored origins."""
        derived = ("derived", "regrouped", "total")
        source = next(p.source for p in self.generation.shape.parameters if p.role in derived)
        what = Event("Deriving from", key, None, None, None, "orderloom", key)
        return Letter(cause, what, source, attempts=ATTEMPTS)

    def _personal_values(self, parts: Iterable[Part]) -> set[str]:
        return personal_values(self.generation.shape, [(p.parameter, p.data) for p in parts])

    async def _save(self, found: Sequence[Letter]) -> None:
        if found:
            blank = EventBlanker(self._views.sources, self._views.privacy, self._guard).blank
            await letters.save(self.connection, self.generation.subscription, found, blank)


def _columns(rows: Sequence[tuple[object, ...]], width: int) -> Iterable[Sequence[object]]:
    return zip(*rows, strict=True) if rows else [()] * width


def _as_stored(part: Part) -> tuple[object, ...]:
    """As the SQL type `part`."""
    head = part.parameter, part.key, part.version, part.rank, part.digest
    return *head, part.subject, part.row_key, part.data, *astuple(part.lineage)
