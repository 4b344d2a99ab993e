import pytest

from orderloom.views.generations import feed as feeds
from orderloom.views.generations.feed import Feed
from tests.sinks.app import make_app, note
from tests.views.books import serving


async def test_a_feed_that_nobody_wants_notes_nothing_and_says_so(database_url, monkeypatch):
    async with serving(make_app(), database_url) as books:
        feed = Feed(books.db, await books.views.registry.live("notes"))
        start = await feed.open("customer_id")
        await books.send(note("a"))
        assert [each.key for each in (await feed.changes(start, 10)).entries] == ["a"]

        monkeypatch.setattr(feeds, "KEPT_FOR", 0)
        for _ in range(2):
            await feeds.prune(books.db)
        assert not (await feed.head()).continues(start)
        start = await feed.open("customer_id")
        await books.db.execute("UPDATE orderloom.view_feeds SET wanted_until = now()")
        await books.send(note("b"))
        assert not await books.db.fetchval("SELECT count(*) FROM orderloom.view_changes")
        assert not (await feed.head()).continues(start)


@pytest.mark.slow
async def test_a_batch_or_a_page_of_large_rows_is_cut_short(database_url):
    async with serving(make_app(search=[]), database_url) as books:
        feed = Feed(books.db, await books.views.registry.live("notes"))
        start = await feed.open(None)
        await books.send(*(note(f"n{n:02}", more={"x": "x" * 400_000}) for n in range(14)))
        batch, filling = await feed.changes(start, 100), await feed.all_rows("", 100)
        assert len(batch.entries) == 11 and not batch.last
        assert len(filling.rows()) == 11 and filling.next_after == "n10"
        page = await books.views.rows("notes")
        assert len(page.items) == 11 and len(await books.rows("notes")) == 14
