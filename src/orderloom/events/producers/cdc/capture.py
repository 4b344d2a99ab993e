"""What `@app.cdc` declares, and the table that it finds in the database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import asyncpg
from pydantic_core import to_json

from orderloom.calls.guard import Guard, Overrun
from orderloom.codec.exact import load_value
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.errors import Misconfigured
from orderloom.events.envelope import refusal
from orderloom.events.producers.cdc.pgoutput import RelationColumn, Values
from orderloom.events.producers.keys import KeyColumns
from orderloom.events.sources.source import Source

FUNCTION_TIMEOUT = 5.0
"""Seconds that the user's function may take for one row."""

_JSON_TYPES = (114, 3802)

_sql = Statements(__file__)


@dataclass(frozen=True)
class CapturedTable:
    id: int
    name: str
    has_key: str
    """A condition: the row `t` is the one of the entity `known.key`."""
    texts: str
    """The row's values as an array of text. Like the two above, SQL quoted by the server."""
    columns: tuple[RelationColumn, ...]


@dataclass(frozen=True, eq=False)
class Capture:
    source: Source
    table: str
    key: KeyColumns
    to_state: Callable[[dict[str, Any]], Any]
    code: str
    """A digest of that function's source."""

    def key_reader(self, columns: Sequence[RelationColumn]) -> Callable[[Values], str | None]:
        """Gives the entity's key for a row of these columns."""
        names = [column.name for column in columns]
        places = [names.index(name) for name in self.key.columns]
        return lambda values: self.key.of([values[place] for place in places])

    async def find_table(self, connection: Connection) -> CapturedTable:
        """Refuses one whose changes could not be followed, with the statement that mends it."""
        found = await connection.fetchrow(_sql.table, self.table, self.key.columns)
        about = f"The source {self.source.name} captures the table {self.table}"
        if found is None:
            raise Misconfigured(f"{about}, which this database lacks, or which is unlogged")
        if missing := found["missing_key"]:
            raise Misconfigured(f"{about}, which has no stored column named {missing}")
        if not found["key_is_unique"]:
            fix = f"Run: CREATE UNIQUE INDEX ON {found['name']} ({', '.join(found['key_names'])});"
            if set(self.key.columns) < set(found["primary_key"]):
                fix = f"Give its whole primary key: key={tuple(found['primary_key'])}"
            raise Misconfigured(f"{about}, in which two rows may have one key. {fix}")
        if virtual := found["virtual_column"]:
            raise Misconfigured(
                f"{about}, whose virtual column {virtual} makes PostgreSQL refuse its updates "
                "and deletes while it is published. "
                f"Run: ALTER TABLE {found['name']} {found['storing']};"
            )
        if heir := found["heir"]:
            raise Misconfigured(
                f"{about}, from which {heir} inherits, so that its keys need not be unique. "
                "Use declarative partitions, or the outbox."
            )
        if role := found["limited_role"]:
            fix = f"ALTER ROLE {role} BYPASSRLS;"
            raise Misconfigured(f"{about}, whose policies may hide rows from it. Run: {fix}")
        if lacking := found["lacking_identity"]:
            fix = " ".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in lacking)
            raise Misconfigured(f"{about}, whose changes do not carry whole rows. Run: {fix}")
        columns = tuple(map(RelationColumn, found["names"], found["types"]))
        has_key = self._condition_for_key(found["key_names"], found["key_types"])
        return CapturedTable(found["id"], found["name"], has_key, found["texts"], columns)

    async def data_of(
        self, connection: Connection, columns: Sequence[RelationColumn], rows: Sequence[Values]
    ) -> list[str | None]:
        """Each row's event data. One that cannot be made gives data that ends as a dead letter."""
        try:
            records = await _typed(connection, columns, rows) if rows else []
        except (asyncpg.DataError, ValueError, OverflowError):
            if len(rows) == 1:
                return [refusal("the row has a value that Python cannot hold")]
            half = len(rows) // 2
            return await self.data_of(connection, columns, rows[:half]) + await self.data_of(
                connection, columns, rows[half:]
            )
        made = await Guard(FUNCTION_TIMEOUT).map(
            partial(self._data, columns),
            records,
            lambda: connection.execute("SELECT"),
            work=f"capture {self.table}",
            subject=tuple,
        )
        return [
            refusal(f"its @app.cdc function {each}") if isinstance(each, Overrun) else each
            for each in made
        ]

    def _condition_for_key(self, names: list[str], types: list[str]) -> str:
        part = _sql.key_part if self.key.composite else "known.key"
        return " AND ".join(
            f"t.{name} = {part.format(place + 1)}::{types[place]}"
            for place, name in enumerate(names)
        )

    def _data(self, columns: Sequence[RelationColumn], record: asyncpg.Record) -> str | None:
        try:
            row = {
                name: load_value(value.encode()) if value and type_id in _JSON_TYPES else value
                for (name, type_id), value in zip(columns, record, strict=True)
            }
            state = self.to_state(row)
            return None if state is None else self.source.encode(state)
        except Exception as error:
            return refusal(f"its @app.cdc function raised {type(error).__name__}")


async def _typed(
    connection: Connection, columns: Sequence[RelationColumn], rows: Sequence[Values]
) -> list[asyncpg.Record]:
    """The server turns its own text back into values, just as a query would return them."""
    casts = await connection.fetchval(_sql.casts, [column.type_id for column in columns])
    # A savepoint, so that one bad value does not end the caller's transaction.
    async with connection.transaction():
        return await connection.fetch(_sql.typed.format(casts=casts), to_json(rows).decode())
