"""A real connector whose snapshot has expired, whose table has moved, or has partitions."""

import asyncio
import json
from contextlib import AsyncExitStack
from typing import Annotated

import pytest
from confluent_kafka import Consumer, TopicPartition
from pydantic import BaseModel

from orderloom import App, Entity, One
from orderloom.db.embedded import throwaway_server
from orderloom.db.pool import Database
from tests.events.inputs.test_real_debezium import Postgres, connector
from tests.support.connect import JSON, Connect
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.views.books import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

TOPIC = "shop.public.lines"
TABLE = "CREATE TABLE public.lines (id int PRIMARY KEY, n int, note text)"
FILL = "INSERT INTO public.lines SELECT id, 1, 'note ' || id FROM generate_series(1, $1) AS id"


class Line(BaseModel):
    n: int
    note: str | None = None


def make_app(broker, columns=("n", "note"), export_from=None, topic=TOPIC):
    app = App()
    app.source("line", types=["Line.v1"])(Line)
    read = app.debezium(Line, url=broker.url, topic=topic, key="id", direct=True)
    read(lambda row: {name: row[name] for name in columns})

    @app.view()
    def lines(line: Annotated[Line, One()]) -> Line:
        return line

    async def table(db):
        async for row in db.cursor("TABLE public.lines"):
            yield Entity(row["id"], None, row)

    if export_from:
        app.export(Line, database_url=export_from)(table)
    return app


async def shows(books, table, *, notes=True):
    async def is_the_table():
        rows = await table.fetch("TABLE public.lines")
        wanted = {str(id): (n, note if notes else None) for id, n, note in rows}
        assert {k: (r["n"], r["note"]) for k, r in (await books.rows("lines")).items()} == wanted
        return (await books.views.rows("lines")).fresh

    await eventually(is_the_table, timeout=400, every=0.3)


def messages_of(kafka, count):
    consumer = Consumer({"bootstrap.servers": kafka.servers, "group.id": "test", "log_level": 0})
    consumer.assign([TopicPartition(TOPIC, partition, 0) for partition in range(3)])
    try:
        return [
            (each.key(), each.value(), each.partition())
            for each in consumer.consume(count, timeout=60)
        ]
    finally:
        consumer.close()


async def partition(table):
    await table.execute(f"{TABLE} PARTITION BY HASH (id)")
    for n in range(2):
        bounds = f"FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        await table.execute(f"CREATE TABLE public.lines_{n} PARTITION OF public.lines {bounds}")


ROUTING = {
    "table.include.list": "public.lines_[01]",
    "transforms": "route",
    "transforms.route.type": "io.debezium.transforms.ByLogicalTableRouter",
    "transforms.route.topic.regex": "(.*)_[01]",
    "transforms.route.topic.replacement": "$1",
}


async def test_rewinds_expired_snapshots_partitions_and_a_new_cluster(
    kafka, tmp_path, db, new_database
):
    async def connect(folder, **tables):
        connectors = {}
        for name, table in tables.items():
            source = Postgres(table, (await enter(Proxy(table.url).open())).url)
            source.table = "public.lines"
            connectors[name] = connector(name, source, JSON, kafka, "")
            connectors[name] |= ROUTING if name == "routed" else {}
        (tmp_path / folder).mkdir()
        process = Connect(tmp_path / folder, kafka, connectors).process
        stack.callback(process.kill)
        process.launch()
        return process

    async with AsyncExitStack() as stack:
        enter, late = stack.enter_async_context, await new_database()
        parted = await enter(Database.open(await new_database()))
        await db.execute(TABLE)
        await partition(parted)
        for table in (db, parted):
            await table.execute(FILL, 40)
        # The new cluster's log must stand lower than this one's.
        for _ in range(3):
            await db.execute("SELECT pg_logical_emit_message(false, 'x', 'y'), pg_switch_wal()")
        first = await connect("first", shop=db, routed=parted)

        # One more column is read, and the topic is read again.
        async with serving(make_app(kafka, ["n"]), db.url) as books:
            await shows(books, db, notes=False)
        async with serving(make_app(kafka), db.url) as books:
            await books.runtime.app.rewind_input("line")
            await shows(books, db)
            old_messages = await asyncio.to_thread(messages_of, kafka, 40)
            await kafka.delete_records(TOPIC)
            await db.execute("UPDATE public.lines SET n = 2 WHERE id = 1")
            await shows(books, db)

        # One of the partitions that are routed to a topic is truncated.
        async with serving(make_app(kafka, topic="routed.public.lines"), parted.url) as books:
            await shows(books, parted)
            await parted.execute("TRUNCATE public.lines_0")
            await shows(books, parted)
            assert 0 < len(await books.rows("lines")) < 40
        first.kill()

        # An input begins after the snapshot has left the topic.
        async with serving(make_app(kafka), late) as books:

            async def has_one_row_and_says_so():
                page = await books.views.rows("lines")
                return (len(page.items), page.stale_because) == (1, "not_whole")

            await eventually(has_one_row_and_says_so, timeout=120)

        # The table, which has no versions, is checked and backfilled.
        await db.execute("UPDATE public.lines SET n = 9 WHERE id IN (2, 3)")
        async with serving(make_app(kafka, export_from=db.url), db.url) as books:
            report = await books.views.reconcile("lines", sample=None)
            assert {(e.kind, e.key) for e in report.examples} == {("altered", key) for key in "23"}
            await books.runtime.app.backfill(Line)
            await shows(books, db)

        # The producer moves to a new cluster, without ten of its rows.
        url = stack.enter_context(throwaway_server(settings=("wal_level=logical", "fsync=off")))
        moved = await enter(Database.open(url))
        await moved.execute(TABLE)
        await moved.execute(FILL, 30)
        await connect("second", shop=moved)
        deployments = [await enter(serving(make_app(kafka), each)) for each in (db.url, late)]
        for books in deployments:
            await shows(books, moved)
        await moved.execute("UPDATE public.lines SET n = 3")
        await shows(books, moved)
        old_place = json.loads(old_messages[0][1])["payload"]["source"]["lsn"]
        assert await moved.fetchval("SELECT pg_current_wal_lsn()") < old_place
        for key, value, place in old_messages:
            kafka.send(TOPIC, value, key=key, partition=place)
        await moved.execute("INSERT INTO public.lines SELECT generate_series(50, 70), 1")
        for books in deployments:
            await shows(books, moved)
