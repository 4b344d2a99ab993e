"""Reader tokens, and calls from a storefront's pages."""

from datetime import timedelta
from typing import Annotated

import pytest

from orderloom import Invalid, Misconfigured, One
from orderloom.web.keys import Keys
from tests.sinks.app import Note, bearer, make_app, note
from tests.support.waiting import eventually
from tests.views.books import connected, serving

SHOP = "https://shop.example"


@pytest.fixture
async def books(database_url):
    app = make_app()

    @app.view
    def unowned(note: Annotated[Note, One()]) -> Note:
        return note

    async with serving(app, database_url, cors_origins=f"http://a.example, {SHOP}/") as books:
        await books.send(
            note("a1", "red mug"),
            note("a2", "red pot"),
            note("b1", "red secret", "bob"),
            note("guest", "red secret", None),
        )
        yield books


@pytest.mark.slow
async def test_a_token_reaches_its_owners_rows_and_no_others(books):
    service = (await Keys(books.runtime.db, None).create("service")).key
    async with books.client() as client:
        everyones = (await client.get("/api/views/notes/rows?sort=-key&limit=1")).json()
        asked = {"owner": "ada", "ttl": 900}
        made = await client.post("/api/reader-tokens", json=asked, headers=bearer(service))
        client.headers.update(bearer(made.json()["token"]))
        expected = {
            "": ["a1", "a2"],
            "q=red": ["a1", "a2"],
            "q__prefix=sec": [],
            "customer_id=bob": [],
            "customer_id__in=ada,bob": ["a1", "a2"],
            "customer_id__ne=ada": [],
            "customer_id__isnull=true": [],
            "key__in=a1,b1": ["a1"],
        }
        for query, keys in expected.items():
            page = (await client.get(f"/api/views/notes/rows?{query}")).json()
            assert [row["key"] for row in page["items"]] == keys
            counted = await client.get(f"/api/views/notes/count?group__by=key&{query}")
            assert sorted(counted.json()["groups"]) == keys
            exported = (await client.get(f"/api/views/notes/rows.csv?{query}")).text
            assert [line[1:3] for line in exported.splitlines()[1:]] == keys
        page = await client.get(
            f"/api/views/notes/rows?sort=-key&cursor={everyones['next_cursor']}"
        )
        assert [row["key"] for row in page.json()["items"]] == ["a2", "a1"]

        async def status(path):
            return (await client.get(path)).status_code

        assert await status("/api/views/notes/rows/a1") == 200
        assert await status("/api/views/notes/rows/b1") == 404
        await books.send(note("a1", "red mug", "bob", version=2))
        assert await status("/api/views/notes/rows/a1") == 404
        for view in ("unowned", "nope"):
            for route in ("rows", "rows/a2", "count", "rows.csv", "changes"):
                assert await status(f"/api/views/{view}/{route}") == 403
        for path in ("/api/views", "/api/orders", "/api/sinks", "/metrics", "/api/dead-letters"):
            assert await status(path) == 401
        assert (await client.post("/api/reader-tokens", json={"owner": "bob"})).status_code == 401


@pytest.mark.slow
async def test_a_token_expires_and_belongs_to_its_deployment(books, new_database):
    app = books.runtime.app
    async with connected(make_app(), await new_database()) as other:
        foreign = await other.runtime.app.reader_token("ada")
    brief = await app.reader_token("ada", ttl=timedelta(seconds=0.1))
    async with books.client() as client:

        async def refusal(token):
            answer = await client.get("/api/views/notes/rows", headers=bearer(token))
            return answer.status_code == 401 and answer.json()["detail"]

        assert await refusal(foreign) and await refusal("a.b.c")
        assert "expired" in await eventually(lambda: refusal(brief))
        for body in ({}, {"owner": ""}, {"owner": None}, {"owner": "a", "ttl": 10**6}):
            assert (await client.post("/api/reader-tokens", json=body)).status_code == 422
    with pytest.raises(Invalid, match="owner"):
        await app.reader_token(None)


@pytest.mark.slow
async def test_only_the_named_origins_may_call_and_only_the_query_routes(books):
    async with books.client() as client:

        async def allowed(path, origin):
            asked = {"Origin": origin, "Access-Control-Request-Method": "GET"}
            asked["Access-Control-Request-Headers"] = "authorization,last-event-id"
            answer = await client.options(path, headers=asked)
            return answer.is_success and answer.headers["access-control-allow-origin"] == origin

        for route in ("rows", "rows/a/b", "count", "rows.csv", "changes"):
            assert await allowed(f"/api/views/notes/{route}", SHOP)
        assert not await allowed("/api/views/notes/rows", "https://other.example")
        assert not await allowed("/api/orders", SHOP)
        assert not await allowed("/api/reader-tokens", SHOP)
        refused = await client.get("/api/views/notes/rows", headers={"Origin": SHOP, **bearer("x")})
        assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, SHOP)


@pytest.mark.parametrize("owner", ["nope", "tags", "price"])
def test_an_owner_must_be_a_field_that_holds_an_id(owner):
    with pytest.raises(Misconfigured, match="owner"):
        make_app(owner=owner)
