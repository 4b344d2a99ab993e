"""Reading the captured tables whole: to start a slot from, and as their sources' export."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import asyncpg

from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Misconfigured
from orderloom.events.producers.cdc.capture import Capture
from orderloom.events.producers.cdc.publisher import CapturedRow, Publisher
from orderloom.events.producers.cdc.shape import TableShape
from orderloom.events.sources.epochs import Beginning, Clearing, Ending, epoch_at
from orderloom.events.sources.exports import Entity

_PAGE = 200

_sql = Statements(__file__)


async def forget_tables(db: Database) -> None:
    """Have the relay take a snapshot, on a new slot."""
    await db.execute(_sql.forget)


async def prepare_snapshot(connection: Connection, captures: Sequence[Capture]) -> bool:
    """Make a snapshot due, and publish the right tables. False if all that was so already."""
    if await connection.fetchval("SHOW wal_level") != "logical":
        remedy = "Run `ALTER SYSTEM SET wal_level = logical;` and restart PostgreSQL."
        if await connection.fetchval(_sql.is_on_rds):
            remedy = "Set rds.logical_replication to 1 in the parameter group, and reboot."
        raise Misconfigured(f"Change data capture needs logical decoding. {remedy}")
    tables = [await capture.find_table(connection) for capture in captures]
    # Forgotten in a transaction of its own, because replacing the slot cannot be rolled back.
    forgot = bool(await connection.fetch(_sql.forget))
    if {table.id for table in tables} == set(await connection.fetchval(_sql.published)):
        return forgot
    options = "publish_via_partition_root"
    # From 18 on, a table with an unpublished generated column would refuse every update.
    if connection.get_server_version().major >= 18:
        options += ", publish_generated_columns = stored"
    names = ", ".join(sorted({table.name for table in tables}))
    statement = _sql.publish.format(tables=names, options=options)
    try:
        await connection.execute(statement)
    except asyncpg.InsufficientPrivilegeError:
        raise Misconfigured(f"As the owner of the captured tables, run: {statement}") from None
    return True


async def take_snapshot(
    connection: Connection, captures: Sequence[Capture], slot: str, publisher: Publisher
) -> None:
    """The rows are read after the slot is made, so whatever they miss is in the slot."""
    role = await connection.fetchval(_sql.role)
    grant = f"ALTER ROLE {role} REPLICATION;"
    if await connection.fetchval(_sql.is_on_rds):
        grant = f"GRANT rds_replication TO {role};"
    has_failover = connection.get_server_version().major >= 17
    create_slot = _sql.create_failover_slot if has_failover else _sql.create_slot
    try:
        await connection.execute(_sql.drop_slot, slot)
        [(position, time)] = await connection.fetch(create_slot, slot)
    except asyncpg.InsufficientPrivilegeError:
        raise Misconfigured(f"Change data capture needs a replication slot. Run: {grant}") from None
    except asyncpg.ConfigurationLimitExceededError:
        raise Misconfigured(
            "Every replication slot is in use. Drop one, or raise max_replication_slots."
        ) from None
    # Versions must keep rising in a cluster whose WAL starts again. So they start from the clock in
    # nanoseconds, which rises faster than the WAL's position in bytes.
    epoch, herald = epoch_at(time), publisher.herald
    shift, own = 1000 * epoch - position, await herald.own_producers()
    for capture in captures:
        types = sorted(capture.source.families)
        await herald.tell(Beginning(types=types, epoch=epoch))
        # The shape first, so that a change from here on is noticed afterwards.
        shape = await TableShape.of(connection, (await capture.find_table(connection)).id)
        table = await capture.find_table(connection)
        query = _sql.rows.format(table=table.name, texts=table.texts)
        key_of = capture.key_reader(table.columns)
        async for (values,) in connection.cursor(query, prefetch=_PAGE):
            if key := key_of(values):
                await publisher.add(
                    CapturedRow(capture, key, table.columns, values), position + shift, time, epoch
                )
        await publisher.flush()
        await herald.tell(
            Clearing(types=types, epoch=epoch, producers=own),
            Ending(types=types, epoch=epoch, producers=own),
        )
        known = table.id, str(capture.key), shift, shape.model_dump_json(), capture.code
        await connection.execute(_sql.remember, capture.source.name, *known)


async def export_table(
    capture: Capture, db: Connection, keys: list[str] | None, sample: int | None
) -> AsyncIterator[Entity]:
    """Each row as it is now. A table has no versions."""
    table = await capture.find_table(db)
    names = {"table": table.name, "texts": table.texts, "has_key": table.has_key}
    key_of = capture.key_reader(table.columns)
    asked: tuple[str, list[object]] = _sql.rows, []
    if sample is not None:
        asked = _sql.sample, [sample]
    elif keys is not None:
        # With a key that does not fit the column's type, all rows are read, and then filtered.
        with suppress(asyncpg.DataError):
            async with db.transaction():
                await db.execute(_sql.by_key.format_map(names), keys)
            asked = _sql.by_key, [keys]
    cursor = await db.cursor(asked[0].format_map(names), *asked[1])
    while page := await cursor.fetch(_PAGE):
        rows = [values for (values,) in page]
        for values, state in zip(rows, await capture.data_of(db, table.columns, rows), strict=True):
            if key := key_of(values):
                yield Entity(key, None, state)
