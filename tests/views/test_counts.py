"""The further filters, counts and CSV."""

import codecs
import csv
import io

import pytest

from orderloom.views.query import finding
from tests.sinks.app import keys_of, make_app, note
from tests.views.books import serving


@pytest.fixture
async def books(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(
            note("a", "red mug", price="1.50", tags=["gift", "7"], at="2020-01-01T10:00:00Z"),
            note("b", "red pot", "bob", price="10000", tags=["gifts"], sizes=["1.50", "2"]),
            note("c", "blue mug", None, at="2020-01-01T12:00:00Z"),
        )
        yield books


async def test_filters_compare_and_look_into_lists(books):
    expected = {
        ("customer_id__ne", "ada"): "bc",
        ("price__lt", "10000"): "a",
        ("price__gt", "1.5"): "b",
        ("at__gt", "2020-01-01T11:00:00+01:00"): "c",
        ("price__isnull", "true"): "c",
        ("price__isnull", False): "ab",
        ("sizes__isnull", True): "ac",
        ("tags__has", "gift"): "a",
        ("tags__has", 7): "a",
        ("tags__has", "%"): "",
        ("sizes__has", "1.5"): "b",
    }
    assert {ask: "".join(await keys_of(books, **dict([ask]))) for ask in expected} == expected


async def test_a_count_adds_up_a_field_exactly(books):
    await books.send(note("d", "red a.b", price="1" * 30 + ".005"))
    whole = "1" * 25 + "21112.505"
    async with books.client() as http:

        async def count(query):
            answer = (await http.get(f"/api/views/notes/count?{query}")).json()
            return answer.get("sum"), answer.get("sums")

        assert await count("") == (None, None)
        assert await count("sum__of=price") == (whole, None)
        assert await count("sum__of=price&key=none") == ("0", None)
        assert await count("sum__of=price&q=a.b") == ("1" * 30 + ".005", None)
        sums = {"ada": "1" * 29 + "2.505", "bob": "10000", "null": "0"}
        assert await count("sum__of=price&group__by=customer_id") == (whole, sums)
        refused = await http.get("/api/views/notes/count?sum__of=text")
        assert "needs a number, of which this view has: price" in refused.text


async def test_a_bad_filter_count_or_export_is_refused_with_its_cause(books, monkeypatch):
    monkeypatch.setattr(finding, "MAX_GROUPS", 2)
    refused = {
        "rows?at__gte=2020-01-01T11:00:00+01:00": "%2B",
        "rows?price__isnull=perhaps": "price__isnull",
        "rows?text__has=a": "tags, sizes",
        "rows?parts__has=a": "tags, sizes",
        "rows?sizes__has=big": "sizes__has",
        "rows?group__by=text": "not a parameter",
        "count?limit=5": "not a parameter",
        "count?group__by=tags": "group__by",
        "count?group__by=key": "over 2 groups",
        "rows.csv?cursor=a": "not a parameter",
        "rows.csv?nope=1": "nope",
        "changes?text=a": "not a parameter",
    }
    async with books.client() as client:
        for path, cause in refused.items():
            answer = await client.get(f"/api/views/notes/{path}")
            assert answer.status_code == 422 and cause in answer.json()["detail"], path
        for path in ("count", "rows.csv", "changes"):
            assert (await client.get(f"/api/views/nope/{path}")).status_code == 404


async def test_a_count_takes_the_filters_and_names_groups_as_rows_name_values(books):
    expected = {
        "": (3, {}),
        "text=none&group__by=text": (0, {}),
        "group__by=customer_id": (3, {"ada": 1, "bob": 1, "null": 1}),
        "q=red&group__by=price": (2, {"1.50": 1, "10000": 1}),
        "q=red-mug&group__by=at": (1, {"2020-01-01T10:00:00Z": 1}),
    }
    async with books.client() as client:
        for query, counted in expected.items():
            answer = (await client.get(f"/api/views/notes/count?{query}")).json()
            assert (answer["count"], answer["groups"]) == counted
            assert {"as_of", "fresh"} <= answer.keys()


@pytest.mark.slow
async def test_csv_has_every_match_and_no_formula(books):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "＝1", 'a;=1,"b"\nc']
    await books.send(
        *(note(f"f{n}", text, "eve", price="-2.50") for n, text in enumerate(texts)),
        *(note(f"m{n:04}", "many", "max", price=n % 7) for n in range(1500)),
    )

    async def export(query):
        async with books.client() as client:
            answer = await client.get(f"/api/views/notes/rows.csv?{query}")
        assert answer.headers["content-type"].startswith("text/csv")
        assert answer.content.startswith(codecs.BOM_UTF8)
        text = answer.content.decode("utf-8-sig")
        return text, list(csv.DictReader(io.StringIO(text, newline="")))

    _, rows = await export("customer_id=eve")
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:-1]] + texts[-1:]
    assert {row["price"] for row in rows} == {"-2.50"}
    _, [row] = await export("key=a")
    assert (row["tags"], row["at"], row["sizes"]) == ('["gift","7"]', "2020-01-01T10:00:00Z", "")
    _, rows = await export("q=many&sort=-price")
    assert [row["key"] for row in rows] == await keys_of(books, q="many", sort="-price")
    assert len(rows) == 1500
    text, rows = await export("q=nothing")
    assert text.startswith('"key","customer_id"') and not rows
