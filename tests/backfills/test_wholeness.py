"""A view is fresh only over sources that it has whole."""

import asyncio
from datetime import UTC, datetime

import pytest

from orderloom import Conflict, Entity, Event
from orderloom.cluster.loops import in_background, keep_running
from orderloom.events.log.stream import Message
from orderloom.events.producers.backfills.jobs import Request
from tests.backfills.stock import Item, make_app, numbers, settled, staleness
from tests.events.inputs.helpers import caught_up, change
from tests.support.waiting import eventually
from tests.views.books import connected, export, serving

pytestmark = pytest.mark.slow


async def lose_the_logs_start(database_url, service):
    async with serving(make_app(views=["items"]), database_url) as books:
        await settled(books)
        await books.send(service.put("old", 1), service.put("new", 2))
        await books.db.execute("DELETE FROM orderloom.log WHERE position = 0")


async def test_a_view_over_a_log_whose_start_is_gone_says_so_in_every_answer(
    database_url, service, tmp_path
):
    await lose_the_logs_start(database_url, service)
    app = make_app(views=["items", "again"])
    async with serving(app, database_url) as books, books.client() as api:
        assert await staleness(books, "again") == "not_whole"
        assert await staleness(books, "items") is None
        for path in ("again/rows", "again/rows/new", "again/count"):
            answer = (await api.get(f"/api/views/{path}")).json()
            assert (answer["fresh"], answer["stale_because"]) == (False, "not_whole")
        [listed] = (await api.get("/api/sources")).json()["items"]
        assert not listed["whole"] and "--from FILE" in listed["remedy"]
        assert 'orderloom_source_whole{source="item"} 0.0' in (await api.get("/metrics")).text
        assert "no longer holds its first events" in (await api.get("/console/sources")).text

        with pytest.raises(Conflict, match="needs a snapshot of item"):
            await books.views.rebuilds.run("items")
        with pytest.raises(Conflict, match="needs a snapshot of item"):
            await books.views.promote("items")

        async with connected(make_app(service), database_url) as producer:
            file = await export(producer, "item", tmp_path)
        await app.backfill(Item, file=file)
        assert await staleness(books, "again") is None
        await books.views.promote("items")
        assert await numbers(books, "again") == await numbers(books) == service.numbers


async def test_a_partial_source_needs_no_start(database_url, service):
    await lose_the_logs_start(database_url, service)
    async with serving(make_app(service, ["again"], partial=True), database_url) as books:
        assert await staleness(books, "again") is None
        assert await numbers(books, "again") == {"new": 2}


async def test_a_new_view_that_lacks_the_past_is_backfilled_unasked(database_url, service):
    await lose_the_logs_start(database_url, service)
    async with serving(make_app(service, ["again"]), database_url) as books:

        async def is_whole():
            return await staleness(books, "again") is None

        await eventually(is_whole)
        assert await numbers(books, "again") == service.numbers


@pytest.mark.parametrize(
    "record",
    [
        """UPDATE orderloom.view_generations SET snapshots = '{"item": {"0": 0}}'""",
        "INSERT INTO orderloom.view_repairs VALUES (1, 'item', 'a')",
        "UPDATE orderloom.view_generations SET repairs_are_noted = false",
    ],
)
async def test_what_an_earlier_release_put_into_one_view_outlives_rebuilds(
    database_url, service, record
):
    async with serving(make_app(service, ["items"]), database_url) as books:
        await settled(books)
        await books.send(service.put("a", 1), service.put("b", 2))
        # Such a release left nothing on the log, and no producer in the part.
        await books.db.execute("UPDATE orderloom.log SET event_type = 'Other' WHERE position = 0")
        await books.db.execute("UPDATE orderloom.view_1_parts SET producer = NULL, time = NULL")
        await books.db.execute(record)
        for _ in range(2):
            assert (await books.views.rebuilds.run("items")).difference.identical
            await books.views.promote("items")
            assert await numbers(books) == service.numbers


@pytest.mark.parametrize("was_read", [False, True])
async def test_an_upgrade_backfills_only_a_source_that_is_new(database_url, service, was_read):
    async with connected(make_app(views=["items"] if was_read else []), database_url) as books:
        async with books.running():
            await books.send(service.put("a", 1))
        await books.db.execute("UPDATE orderloom.source_states SET source = ''")
    app = make_app(service, ["items"])
    async with app.connect(database_url=database_url) as runtime:
        await runtime.views.prepare()
        await runtime.backfills.declare()
        assert bool(await runtime.backfills.jobs.latest()) != was_read


async def test_rows_that_debezium_has_not_reported_as_gone_end_wholeness(database_url):
    app, table = make_app(views=["items"]), []
    app.debezium(Item, url="nats://127.0.0.1:1", topic="stock", key="id", direct=True)(dict)
    app.export(Item)(lambda: [Entity(key, None, {"n": 1}) for key in table])
    async with connected(app, database_url) as books:
        books.runtime.inputs.offline = True

        async def heartbeats():
            await books.runtime.inputs.stand_in()
            await asyncio.sleep(0.05)

        async with books.running(), in_background(keep_running("heartbeats", heartbeats)):
            for lsn, key in enumerate("abc"):
                table.append(key)
                value = change("c", lsn, {"id": key, "n": 1}).encode()
                message = Message("stock", None, {}, value, datetime.now(UTC), 0, lsn)
                await books.runtime.inputs.deliver("item", lambda _, it=message: it)
            await settled(books)
            assert (await books.views.reconcile("items")).drift == 0
            assert await staleness(books) is None

            table.clear()
            assert (await books.views.reconcile("items")).drift == 3
            assert await staleness(books) == "not_whole"
            await app.backfill(Item, confirm=True)
            assert await staleness(books) is None and await numbers(books) == {}


async def test_a_rewind_does_not_undo_a_backfill(database_url, their_nats):
    app, table = make_app(views=["items"]), {}
    app.export(Item)(lambda: [Entity(key, n, {"n": n}) for key, n in table.items()])

    @app.input("stock", url=their_nats.url, topics=["payments"], types=["Stocked.v1"], direct=True)
    def read(message):
        return Event(type="Stocked.v1", key=message.value, version=1, data={"n": 1})

    async with serving(app, database_url) as books:
        for key in ("changed", "deleted"):
            await their_nats.send("payments", key)
        await caught_up(books.runtime)
        await settled(books)
        # The producer sends no message for either change.
        table["changed"] = 2
        await app.backfill(Item, confirm=True)
        await app.rewind_input("stock")
        await caught_up(books.runtime)
        await books.settle()

        async def is_fresh():
            return (await app.rows("items")).fresh

        await eventually(is_fresh)
        assert await numbers(books) == table


async def test_a_rewind_after_a_files_backfill_leaves_the_source_not_whole(
    database_url, their_nats, service, tmp_path
):
    async with connected(make_app(service), database_url) as books:
        service.put("a", 2)
        file = await export(books, "item", tmp_path)
    app = make_app(views=["items"])

    @app.input("stock", url=their_nats.url, topics=["payments"], types=["Stocked.v1"], direct=True)
    def read(message):
        return Event(type="Stocked.v1", key=message.value, version=1, data={"n": 1})

    async with serving(app, database_url) as books:
        await their_nats.send("payments", "a")
        await caught_up(books.runtime)
        await books.runtime.backfills.run(Request("item", file=file, confirmed=True))
        await app.rewind_input("stock")

        async def says_why():
            [status] = await books.runtime.backfills.statuses()
            return "may have undone" in (status.cause or "")

        await eventually(says_why)
        assert await staleness(books) == "not_whole"
