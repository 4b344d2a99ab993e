"""A view is fresh only over sources that it has whole."""

import pytest

from orderloom import Conflict
from tests.backfills.stock import Item, make_app, numbers, settled, staleness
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
