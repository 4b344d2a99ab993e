"""A generation's feed: which of its rows have changed, in the order of their commits.

It holds keys and no values, and each key once. Whoever follows it reads the rows as they are now,
so what waits for a slow follower is never more than the view has had rows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

import asyncpg
from msgspec import Struct

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Unavailable
from orderloom.views.definition.columns import Column
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.sight import Owner
from orderloom.views.query.records import bulk_columns, structs_of
from orderloom.views.query.selection import MOST_BYTES, row_size
from orderloom.views.reports import Staleness

KEPT_FOR = 3600.0
"""Seconds for which a stream can be taken up again where it broke off."""

_PRUNED_AT_ONCE = 10_000
_WORDS = Column("_words", "text")

_sql = Statements(__file__)


class FeedHead(NamedTuple):
    """A feed at one moment. Rows that are read afterwards are at least as new."""

    position: int
    kept_from: int
    owner: str | None
    live: bool
    as_of: datetime | None
    now: datetime
    stale_because: Staleness | None
    """A reason that holds whatever the lag is."""

    def continues(self, position: int) -> bool:
        """Whether the feed has every change that came after that position."""
        return self.live and self.kept_from <= position <= self.position


class Entry(Struct, frozen=True):
    key: str
    row: Struct | None
    position: int = 0
    owner: bytes = b""
    """The `owner_digest` of someone who has, or had, the row."""


@dataclass(frozen=True)
class Changes:
    entries: list[Entry]
    last: bool
    """Whether there was nothing more."""


@dataclass(frozen=True)
class FeedPage:
    rows: Callable[[], dict[str, Struct]]
    """Makes them when it is called, so that the next page can be asked for first."""
    next_after: str | None
    """The key that the next page follows. None if there is nothing more."""


def owner_digest(owner: Owner, *, alone: bool) -> bytes:
    """What the trigger notes this owner's changes under. `alone`: it is the only owner field."""
    return sha256((owner.id if alone else "=".join(owner)).encode()).digest()


class Feed:
    def __init__(
        self, db: Connection | Database, generation: Generation, *, words: bool = False
    ) -> None:
        """With `words`, each row has its search words too, under `_words`."""
        self.generation = generation
        self._db = db
        self._words = words and bool(generation.shape.search)
        self._columns = [*generation.shape.by_name.values(), *([_WORDS] if self._words else [])]
        self._size = row_size(generation.shape)

    async def open(self, owner: str | None, wanted_for: float = KEPT_FOR) -> int:
        """Have changes noted for some seconds from now. Returns a position above all so far."""
        generation = self.generation
        assert isinstance(self._db, Database), "it needs a transaction of its own"
        try:
            async with self._db.transaction(idle_timeout=10) as connection:
                await connection.execute(_sql.impatient)
                if not await connection.fetchval(_sql.exists, generation.id):
                    await connection.execute(generation.sql(_sql.create_triggers))
                return int(await connection.fetchval(_sql.open, generation.id, owner, wanted_for))
        except asyncpg.LockNotAvailableError:
            raise Unavailable(f"A long transaction is writing to {generation.view}") from None

    async def head(self) -> FeedHead | None:
        """None if it has never been opened, or its generation has been dropped."""
        row = await self._db.fetchrow(_sql.head, self.generation.id)
        return FeedHead(*row) if row else None

    async def changes(self, after: int, limit: int, digest: bytes | None = None) -> Changes:
        mine = [] if digest is None else [digest]
        statement = self._sized(_sql.changes, mine="AND owner = $4" if mine else "")
        records = await self._db.fetch(statement, after, limit, MOST_BYTES, *mine)
        entries = [
            Entry(each["_key"], row if each["key"] else None, each["_position"], each["_owner"])
            for each, row in zip(records, self._structs(records), strict=True)
        ]
        return Changes(entries, _is_last(records, limit))

    async def all_rows(self, after: str, limit: int) -> FeedPage:
        """In the order of their keys."""
        records = await self._db.fetch(self._sized(_sql.all_rows), after, limit, MOST_BYTES)
        next_after = None if _is_last(records, limit) else records[-1]["key"]
        return FeedPage(partial(self._by_key, records), next_after)

    async def rows(self, keys: Sequence[str]) -> dict[str, Struct | None]:
        """With None for each key that has no row."""
        records = await self._db.fetch(self._sized(_sql.rows), keys)
        return dict.fromkeys(keys) | self._by_key(records)

    async def absent(self, keys: Sequence[str]) -> list[str]:
        return list(await self._db.fetchval(self.generation.sql(_sql.absent), keys))

    async def keys(self, after: str, limit: int) -> list[str]:
        return list(await self._db.fetchval(self.generation.sql(_sql.keys), after, limit))

    async def sample(self, size: int) -> list[str]:
        return list(await self._db.fetchval(self.generation.sql(_sql.sample), size))

    async def outermost(self, unchanged_since: int, each_end: int) -> list[str]:
        """A few of the first and the last keys, which cost nothing to find."""
        statement = self.generation.sql(_sql.outermost)
        return list(await self._db.fetchval(statement, unchanged_since, each_end))

    async def changed(self, keys: Sequence[str], after: int) -> set[str]:
        return set(await self._db.fetchval(_sql.changed, self.generation.id, keys, after))

    async def repeat(self, keys: Sequence[str]) -> None:
        """Have every follower take these rows again, as if they had changed."""
        await self._db.execute(_sql.repeat, self.generation.id, list(set(keys)))

    def _sized(self, statement: str, **fragments: str) -> str:
        words = "array_to_string(_words, ' ')" if self._words else "NULL::text"
        bulk = bulk_columns(self._columns)
        return self.generation.sql(statement, bulk=bulk, size=self._size, words=words, **fragments)

    def _structs(self, records: list[asyncpg.Record]) -> Iterable[Struct]:
        return structs_of(self._columns, records, bulk=True)

    def _by_key(self, records: list[asyncpg.Record]) -> dict[str, Struct]:
        return dict(zip(map(itemgetter(0), records), self._structs(records), strict=True))


async def prune(db: Database) -> None:
    """Forget the changes that are old and that every sink has."""
    # Entries go a round after they are given up, so that nobody is still reading them.
    for generation, kept_from in await db.fetch(_sql.given_up):
        while await db.fetchval(_sql.prune, generation, kept_from, _PRUNED_AT_ONCE):
            pass
    for generation, position in await db.fetch(_sql.to_give_up, KEPT_FOR):
        await db.execute(_sql.give_up, generation, position)


def _is_last(records: list[asyncpg.Record], limit: int) -> bool:
    return len(records) < limit and (not records or records[-1]["_bytes"] < MOST_BYTES)
