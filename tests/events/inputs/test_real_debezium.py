"""Debezium in Kafka Connect, on live tables. Views must have the values that the drivers return."""

import asyncio
import json
import random
from contextlib import AsyncExitStack
from datetime import UTC
from typing import Annotated, Any
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel, create_model

from orderloom import App, One
from tests.events.inputs.helpers import dead_letters, running, statuses
from tests.support.connect import AVRO, JSON, Connect, schema_registry
from tests.support.mariadb import mariadb
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

NOTES = random.Random(1).randbytes(3000).hex()


class Postgres:
    name, table = "postgres", "public.items"

    def __init__(self, db, url):
        self._db, address = db, urlsplit(url)
        self._login = {
            "database.port": address.port,
            "database.dbname": address.path[1:],
            "database.user": address.username,
        }

    def connector(self, name, _):
        return self._login | {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.sslmode": "disable",
            "slot.name": name,
            "publication.name": name,
            "publication.autocreate.mode": "filtered",
        }

    async def run(self, *statements):
        for each in statements:
            await self._db.execute(each.format(table=self.table))

    async def create(self):
        await self.run(
            """CREATE TABLE {table} (
                cart text, no int, price numeric(10,2), exact numeric, other numeric, day date,
                at timestamp, coarse timestamp(3), zoned timestamptz, clock time, id uuid,
                doc jsonb, raw bytea, ratio float8, yes bool, prices numeric(6,1)[], notes text,
                PRIMARY KEY (cart, no))""",
            "ALTER TABLE {table} ALTER notes SET STORAGE EXTERNAL",
        )

    async def insert(self, number):
        # The row whose key changes moves to another partition, where no large value follows it.
        notes = "short" if number == 2 else NOTES
        await self._db.execute(
            f"""INSERT INTO {self.table} VALUES (
                'a/b', {number}, -1.25 * {number}, 123456789012345678901234567890.123456, 0.5,
                '1969-07-20', '2024-05-01 12:00:00.123456', '1950-01-01 00:00:00.5',
                '2024-05-01 14:00+02', '23:59:01.25', md5('{number}')::uuid, '{{"n": [1]}}',
                '\\x00ff', 0.1, true, '{{1.5,NULL}}', '{notes}')"""
        )

    async def rows(self):
        found = await self._db.fetch(f"TABLE {self.table}")
        return [dict(row, doc=json.loads(row["doc"])) for row in found]


class Maria:
    name, table = "mariadb", "shop.items"

    def __init__(self, server):
        self._server = server

    def connector(self, name, kafka):
        return {
            "connector.class": "io.debezium.connector.mariadb.MariaDbConnector",
            "database.port": self._server.port,
            "database.user": "root",
            "database.server.id": 1000 + name.endswith("avro"),
            "connect.keep.alive.interval.ms": 10_000,
            "include.schema.changes": "false",
            "schema.history.internal.kafka.bootstrap.servers": kafka.servers,
            "schema.history.internal.kafka.topic": f"{name}-history",
            "schema.history.internal.kafka.query.timeout.ms": 60_000,
        }

    async def run(self, *statements):
        self._server.run(*(each.format(table=self.table) for each in statements))

    async def create(self):
        await self.run(
            """CREATE TABLE {table} (
                cart varchar(20), no int, price decimal(10,2), exact decimal(40,6), day date,
                at datetime(6), coarse datetime, zoned timestamp(3) NULL, span time(6), made year,
                size enum('S', 'L'), raw blob, ratio double, notes text, PRIMARY KEY (cart, no))"""
        )

    async def insert(self, number):
        await self.run(
            f"""INSERT INTO {self.table} (cart, no, price, exact, day, at, coarse, zoned, span,
                made, size, raw, ratio, notes) VALUES (
                'a/b', {number}, -1.25 * {number}, 123456789012345678901234567890.123456,
                '1969-07-20', '2024-05-01 12:00:00.123456', '1950-01-01 00:00:01',
                '2024-05-01 12:00:00.5', '100:59:01.25', 2024, 'L', x'00ff', 0.1, 'Zoë 東京')"""
        )

    async def rows(self):
        found = self._server.run(f"SELECT * FROM {self.table}")
        return [row | {"zoned": row["zoned"].replace(tzinfo=UTC)} for row in found]


class Seen(BaseModel):
    values: dict[str, Any]


def described(row):
    """A row that has not changed since a column was added does not have it."""
    present = {name: value for name, value in row.items() if value is not None}
    return {"values": {name: f"{type(value).__name__} {value}" for name, value in present.items()}}


def declare(app, name, table, kafka, registry):
    model = app.source(name, types=[f"{name}.v1"])(create_model(name, __base__=Seen))
    topics = {"topic": f"{name}.{table}", "heartbeat": f"__debezium-heartbeat.{name}"}
    app.debezium(model, url=kafka.url, key=("cart", "no"), registry=registry, **topics)(described)

    def view(item: Annotated[model, One()]) -> Seen:
        return Seen(values=item.values)

    view.__name__ = f"{name}_items"
    app.view()(view)


def connector(name, database, converter, kafka, registry):
    settings = {
        "topic.prefix": name,
        "database.hostname": "127.0.0.1",
        "table.include.list": database.table,
        "skipped.operations": "none",
        "heartbeat.interval.ms": 500,
        "poll.interval.ms": 200,
        "topic.creation.default.replication.factor": 1,
        "topic.creation.default.partitions": 3,
    }
    for part in ("key", "value"):
        settings[f"{part}.converter"] = converter
        settings[f"{part}.converter.schema.registry.url"] = registry
    return settings | database.connector(name, kafka)


@pytest.mark.slow
@pytest.mark.timeout(1500)
async def test_views_equal_the_tables_of_both_databases_in_both_formats(kafka, tmp_path, db):
    async def become_the_tables():
        async def are_equal():
            failures = await asyncio.to_thread(connect.failures)
            failures += [each.cause for each in await dead_letters(runtime)]
            failures += [it.stopped for it in (await statuses(runtime)).values() if it.stopped]
            if failures:
                pytest.fail(failures[0])
            for name, database in fed.items():
                rows = {
                    each["key"]: each["values"] for each in (await app.rows(f"{name}_items")).items
                }
                table = await database.rows()
                assert rows == {f"a%2Fb/{row['no']}": described(row)["values"] for row in table}, (
                    name
                )
            return True

        await eventually(are_equal, timeout=400, every=1)

    async def everywhere(*statements, inserts=()):
        for database in databases:
            await database.run(*statements)
            for number in inserts:
                await database.insert(number)

    async def are_vouched_for():
        return all(it.as_of and it.as_of > began for it in (await statuses(runtime)).values())

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        registry = await enter(schema_registry(tmp_path))
        proxy = await enter(Proxy(db.url).open())
        databases = Postgres(db, proxy.url), Maria(await enter(mariadb(tmp_path)))
        app, fed, connectors = App(), {}, {}
        for database in databases:
            await database.create()
            for format, converter in {"json": JSON, "avro": AVRO}.items():
                fed[name := f"{database.name}_{format}"] = database
                declare(app, name, database.table, kafka, registry.url)
                connectors[name] = connector(name, database, converter, kafka, registry.url)
        await everywhere(inserts=range(1, 6))
        connect = Connect(tmp_path, kafka, connectors)
        stack.callback(connect.process.kill)
        connect.process.launch()
        runtime = await enter(running(app, db.url, ["relay", "projector"]))
        await become_the_tables()

        began = await db.now()
        await everywhere(
            "UPDATE {table} SET price = 7 WHERE no < 3",
            "UPDATE {table} SET no = 20 WHERE no = 2",
            "DELETE FROM {table} WHERE no = 3",
            "ALTER TABLE {table} ADD COLUMN fee decimal(5,3)",
            "UPDATE {table} SET fee = 0.125 WHERE no > 4",
        )
        # Several changes to one row in one event of the binary log.
        await databases[1].run(
            "INSERT INTO {table} (cart, no) VALUES ('a/b', 1), ('a/b', 1), ('a/b', 1) "
            "ON DUPLICATE KEY UPDATE price = price + 1"
        )
        await become_the_tables()
        await eventually(are_vouched_for, timeout=120)

        await everywhere("UPDATE {table} SET price = 8 WHERE no = 4")
        connect.process.kill()
        await everywhere(
            "UPDATE {table} SET price = 9 WHERE no = 4", "DELETE FROM {table} WHERE no = 5"
        )
        connect.process.launch()
        await become_the_tables()

        await everywhere("TRUNCATE {table}", inserts=[4, 6])
        await become_the_tables()
