import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from orderloom import Unavailable
from orderloom.settings import Settings
from orderloom.sinks import OpenSearch, Redis
from orderloom.views.generations.sight import Owner, Sight
from tests.sinks.app import (
    bearer,
    erase,
    gone,
    json_rows,
    keys_of,
    make_app,
    note,
    opensearch_rows,
    reaches,
    redis_rows,
    until_done,
)
from tests.support.needs import outside_data
from tests.support.waiting import eventually
from tests.views.books import connected, customer, serving

# A test may have to wait for its turn at the server, and for that to start.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

NAME = "notes.opensearch"


@pytest.fixture(autouse=True)
def _patient_searches(monkeypatch):
    monkeypatch.setattr("orderloom.views.sinks.indexes._SEARCH_TIMEOUT", 60)


@asynccontextmanager
async def searchable(database_url, url, *more, versions=(1,)):
    app = make_app(versions=versions)
    for server in (OpenSearch(url), *more):
        app.sink("notes", server)
    async with serving(app, database_url) as books:
        await reaches(books, NAME, "following")
        yield books


async def becomes_equal(books, opensearch):
    async def equal():
        assert await opensearch_rows(opensearch) == await json_rows(books)
        return True

    await eventually(equal, timeout=90)


async def test_search_forgives_a_typo_and_puts_the_best_match_first(database_url, opensearch):
    async with searchable(database_url, opensearch.url) as books:
        await books.send(
            note("typo", "red lantren", at="2024-01-01T00:00:00Z"),
            note("apart", "lantern, red", at="2023-01-01T00:00:00Z", price="1.00005"),
            note("old", "Red Lantern", at="0001-01-01T00:00:00Z"),
            note("new", "red lantern", "bob", at="2022-01-01T00:00:00Z", tags=["x"]),
            note("undated", "red lantern"),
            *(note(f"v{n}", t) for n, t in enumerate(["バッグ", "パック", "17850", "17851"])),
            *(note(f"m{n}", t) for n, t in enumerate(["a.b@example.com", "b.a@example.com"])),
        )
        best_first = ["new", "undated", "old", "apart", "typo"]
        expected = [
            ({"q": "red lantern"}, best_first),
            ({"q": "red lantern", "limit": 1}, best_first),
            ({"q": "lantren", "sort": "key", "limit": 2}, sorted(best_first)),
            ({"q": "lantern", "customer_id": "bob"}, ["new"]),
            ({"q": "lantern", "tags__has": "x", "limit": 1}, ["new"]),
            ({"q": "lantern", "price__gt": "1.00004", "limit": 1}, ["apart"]),
            ({"q": "lantern", "at__gt": "2022-01-01"}, ["apart", "typo"]),
            ({"q": "lantern", "text": "Red Lantern"}, ["old"]),
            ({"q": "バッグ"}, ["v0"]),
            ({"q": "17850"}, ["v2"]),
            ({"q": "a.b@example.com"}, ["m0"]),
            ({"q": 'text:* OR "red" ~'}, []),
        ]
        for query, keys in expected:
            assert await keys_of(books, **query) == keys, query
        large = [f"large{n:02}" for n in range(14)]
        await books.send(*(note(key, "large", more={"x": "x" * 400_000}) for key in large))
        assert len((await books.views.rows("notes", q="large")).items) == 11
        assert await keys_of(books, q="large") == large
        page = await books.views.rows("notes", q="lantren")
        assert page.searched_in == "opensearch"
        assert (await books.views.count("notes", q="lantren")).count == 5
        async with books.client() as client:
            bob = bearer(await books.runtime.app.reader_token("bob"))
            page = await client.get("/api/views/notes/rows?q=lantren", headers=bob)
            assert [row["key"] for row in page.json()["items"]] == ["new"]


async def test_documents_are_the_rows_and_a_wipe_is_filled_again(database_url, opensearch):
    client = opensearch.client
    async with searchable(database_url, opensearch.url) as books:
        parts = [{"sku": "A-1", "price": "0.10"}]
        await books.send(
            note("a/b c", "x" * 40_000, price="12345678901234567890.123456789", more={"a": 1}),
            note("b", price="0.10", parts=parts, more={"a": "one"}, at="9999-12-31T23:59:59Z"),
            note("c", price="0.20"),
            note("gone"),
        )
        await books.send(gone("gone", 2))
        assert await opensearch_rows(opensearch) == await json_rows(books)
        cheap = {"query": {"range": {"price": {"gte": "0.10", "lt": "0.20"}}}}
        assert (await client.post("/notes/_count", json=cheap)).json()["count"] == 1
        by_sku = {"query": {"term": {"parts.sku": "A-1"}}}
        assert (await client.post("/notes/_count", json=by_sku)).json()["count"] == 1

        await client.post("/notes/_delete_by_query?refresh", json={"query": {"match_all": {}}})
        await becomes_equal(books, opensearch)
        await client.delete("/notes*")
        await books.send(note("d"))
        await becomes_equal(books, opensearch)
        assert len((await client.get("/_all")).json()) == 1


async def test_a_search_that_the_store_fails_is_answered_by_postgresql(database_url, opensearch):
    async with searchable(database_url, opensearch.url) as books:
        await books.send(note("a", "lantern"), note("b", "lantern"))
        searches = [{"q": "lantren", "limit": 1}, {"q": "lantren", "limit": 1, "sort": "key"}]
        first_pages = [await books.views.rows("notes", **each) for each in searches]
        await opensearch.client.post("/notes/_close")
        page = await books.views.rows("notes", q="lantern")
        assert (page.searched_in, len(page.items)) == ("postgresql", 2)
        # PostgreSQL finds no more with that typo, so an export would seem to be whole.
        for search, first in zip(searches, first_pages, strict=True):
            with pytest.raises(Unavailable):
                await books.views.rows("notes", **search, cursor=first.next_cursor)
        exact = {"q": "lantern", "limit": 1, "sort": "key"}
        first = await books.views.rows("notes", **exact)
        await opensearch.client.post("/notes/_open?wait_for_active_shards=1")
        await eventually(lambda: keys_of(books, q="lantren"), timeout=60)
        second = await books.views.rows("notes", **exact, cursor=first.next_cursor)
        assert (first.searched_in, second.searched_in) == ("postgresql", "postgresql")


async def test_no_search_takes_the_store_away_from_the_others(
    database_url, opensearch, monkeypatch
):
    async with searchable(database_url, opensearch.url) as books:
        await books.send(note("a", "lantern"))
        pairs = " ".join(
            first + second for first in "一二三四五六七八九十" * 2 for second in "百千万"
        )
        for words in (
            "中" * 1500,
            "中" * 1500 + " b",
            " ".join(["中" * n for n in range(1, 60)]),
            pairs,
        ):
            assert (await books.views.rows("notes", q=words)).searched_in == "opensearch"
        with monkeypatch.context() as patch:
            patch.setattr("orderloom.views.sinks.searching.search_body", lambda *_: {"query": 1})
            assert (await books.views.rows("notes", q="lantern")).searched_in == "postgresql"
        assert await keys_of(books, q="lantren") == ["a"]


async def test_a_cursor_names_no_other_owners_row_while_the_index_lacks_the_owner(
    database_url, opensearch, monkeypatch
):
    monkeypatch.setattr("orderloom.views.query.finding.MAX_RANKED", 2)
    async with searchable(database_url, opensearch.url) as books:
        await books.send(*(note(f"bobs{n}", "lantern", "bob") for n in range(5)))
        await books.send(note("own", "lantern"))
    async with connected(books.runtime.app, database_url) as books:
        # As just after the promotion of a version that adds the field.
        await books.db.execute("UPDATE orderloom.sink_copies SET columns = columns - 'customer_id'")
        page = await books.views.reader.page(
            "notes", {"q": "lantern", "limit": 1}, Sight(Owner("customer_id", "ada"))
        )
    assert ([row["key"] for row in page.items], page.next_cursor) == (["own"], None)


async def test_a_new_alias_does_not_take_the_old_index_out_of_an_erasures_reach(
    database_url, opensearch
):
    async with searchable(database_url, opensearch.url) as books:
        await books.send(note("a"))
    app = make_app()
    app.sink("notes", OpenSearch(opensearch.url, alias="other"))
    async with serving(app, database_url) as books:
        assert "another name=" in (await reaches(books, NAME, "failing")).error


async def test_another_deployments_index_is_not_replaced(opensearch):
    app, server = make_app(), OpenSearch(opensearch.url)
    shape = app.views.shape(app.views.newest("notes"))
    async with server.connect("v", Settings()) as theirs, server.connect("v", Settings()) as ours:
        await theirs.begin(shape, None, 10, fence=1, deployment="theirs")
        await theirs.write({"a": {"key": "a"}}, 10)
        with pytest.raises(Unavailable, match="Another deployment"):
            await ours.begin(shape, None, 20, fence=1, deployment="ours")
        await theirs.settle()
    assert await opensearch_rows(opensearch, "v") == {"a": {"key": "a"}}


async def test_a_writer_that_has_been_replaced_cannot_put_a_row_back(opensearch):
    app, server = make_app(), OpenSearch(opensearch.url)
    shape = app.views.shape(app.views.newest("notes"))
    async with server.connect("v", Settings()) as old, server.connect("v", Settings()) as new:
        await old.begin(shape, None, 10, fence=1, deployment="d")
        await old.write({"a": (row := {"key": "a"})}, 10)
        await old.settle()
        assert await new.resume(old.mark, fence=2)
        await new.write({"a": None}, 11)
        # Not by its version, which OpenSearch forgets a minute after a deletion.
        with pytest.raises(Unavailable):
            await old.write({"a": row}, 12)
        refused = await new.write({"b": {"text": {"secret": 1}}, "c": row}, 12)
        assert list(refused) == ["b"] and "secret" not in refused["b"]
        await new.settle()
    assert (await opensearch_rows(opensearch, "v")).keys() == {"c"}


async def test_promotion_erasure_and_repair_reach_every_store(
    database_url, opensearch, redis_server, cache
):
    stores = database_url, opensearch.url, Redis(redis_server.url)
    async with searchable(*stores) as books:
        await books.send(customer("ada", "Lovelace"), customer("bob", "Babbage"))
        await books.send(note("d", "draft"), *(note(f"n{n}", "lantern") for n in range(30)))
        await books.send(note("b", "mug", "bob"))
    async with searchable(*stores, versions=(1, 2)) as books:
        reads = []

        async def keep_reading():
            while True:
                direct = await opensearch_rows(opensearch)
                found = await keys_of(books, q="lantren")
                reads.append(
                    (len(direct) in (31, 32), len(found), bool(await cache.get("notes:n1")))
                )

        async def all_equal():
            await books.settle()
            rows = await json_rows(books)
            assert await opensearch_rows(opensearch) == await redis_rows(cache) == rows
            return rows

        await books.settle()
        reading = asyncio.create_task(keep_reading())
        await books.views.promote("notes")
        assert (await all_equal())["n1"]["loud"] == "LANTERN"
        await books.views.rollback("notes")
        assert "d" in await all_equal()
        await books.views.promote("notes")
        await all_equal()
        assert not reading.done() and set(reads) == {(True, 30, True)}
        reading.cancel()

        await until_done(await erase(books, "ada"))
        everything = (await opensearch.client.get("/_search?size=1000")).text
        everything += json.dumps(await cache.mget(await cache.keys("*")))
        assert "Babbage" in everything and "Lovelace" not in everything
        by_word = await opensearch.client.get("/_count?q=_words:lovelace")
        assert by_word.json()["count"] == 0

        await opensearch.client.post("/notes/_update/n1?refresh", json={"doc": {"text": "by hand"}})
        await opensearch.client.delete("/notes/_doc/n2?refresh")
        await opensearch.client.put("/notes/_doc/stray?refresh", json={"key": "stray"})
        report = await books.views.reconcile("notes", sample=None, repair=True)
        found = {(each.kind, each.key) for each in report.examples}
        assert found == {("altered", "n1"), ("missing", "n2"), ("extra", "stray")}
        assert report.repaired == 3
        await all_equal()


async def test_the_lanterns_of_a_real_day_are_found(processes, opensearch):
    day = outside_data("online_retail", "2010-12-01.csv")
    lines = day.read_text(encoding="utf-8").splitlines()
    # A credit note, whose number starts with C, is no order.
    invoices = {line.split(",")[0] for line in lines if "LANTERN" in line and line[0] != "C"}
    await processes.run("import", day, "--currency", "GBP", "--process")

    async def references(client, query):
        page = (await client.get(f"/api/views/order_search/rows?limit=500&{query}")).json()
        return page["searched_in"], {row["reference"] for row in page["items"]}

    plain = await processes.serve("web")
    async with plain.client() as client:
        assert await references(client, "q=lantren") == ("postgresql", set())
        assert await references(client, "q__prefix=lant") == ("postgresql", invoices)

    (processes.folder / "searching.py").write_text(
        "from orderloom.shop import app, order_search\n"
        "from orderloom.sinks import OpenSearch\n"
        f"app.sink(order_search, OpenSearch({opensearch.url!r}))\n"
    )
    server = await processes.serve("web,projector", app="searching:app")
    async with server.client() as client:

        async def found():
            where, references_found = await references(client, "q=lantren")
            return where == "opensearch" and references_found

        assert await eventually(found, timeout=90) == invoices
