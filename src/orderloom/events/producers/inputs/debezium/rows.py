"""What has been published of each row, by which a repeat is told from a change."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.events.producers.inputs.debezium.progress import TopicState

_sql = Statements(__file__)


@dataclass(slots=True)
class Published:
    version: int = -1
    rank: int = -1
    """That of its last change. A snapshot leaves it alone, since an earlier change may follow."""
    time: int = 0
    deleted: bool = True
    place: str | None = None
    """Of its last message."""
    carried: str | None = None
    """JSON: for each column that this message left out, the place of one that has it."""
    after_gap: bool = False
    """Whether messages may have been lost since."""


async def read(db: Database, name: str, keys: Collection[str]) -> dict[str, Published]:
    return {row[0]: Published(*row[1:]) for row in await db.fetch(_sql.read, name, list(keys))}


async def write(connection: Connection, name: str, rows: Mapping[str, Published]) -> None:
    if rows:
        fields = (
            (key, row.version, row.rank, row.time, row.deleted, row.place, row.carried)
            for key, row in rows.items()
        )
        await connection.execute(_sql.write, name, *zip(*fields, strict=True))


async def read_state(db: Connection | Database, name: str) -> TopicState:
    return TopicState.model_validate_json(await db.fetchval(_sql.read_state, name) or "{}")


async def write_state(connection: Connection, name: str, state: TopicState) -> None:
    await connection.execute(_sql.write_state, name, state.model_dump_json())


async def note_gap(connection: Connection, name: str, milliseconds: int) -> None:
    """Messages from before that time may have been lost."""
    state = await read_state(connection, name)
    state.note_loss(milliseconds)
    await write_state(connection, name, state)
    await connection.execute(_sql.note_gap, name)


async def forget(connection: Connection, name: str) -> None:
    await connection.execute(_sql.forget, name)
