import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AwareDatetime, BaseModel, Field, computed_field

from orderloom import App, Invalid, One
from orderloom.views.query.filters import parse
from orderloom.views.query.paging import PageStatement
from tests.support.northwind import view_rows
from tests.views.books import customer, event, invoice, make_app, serving


@pytest.fixture
async def books(database_url):
    async with serving(make_app(), database_url) as books:
        yield books


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Thing(BaseModel):
    order: str | None = None
    count: int | None = None
    price: Decimal | None = None
    ratio: float | None = None
    ok: bool | None = None
    excluded: bool | None = None
    at: datetime | None = None
    aware: AwareDatetime | None = None
    day: date | None = None
    colour: Colour | None = None
    size: Literal["s", "m"] | None = Field(default=None, alias="Size")
    uuid: UUID | None = None
    tags: list[dict[str, str]] = []

    @computed_field
    @property
    def twice(self) -> int | None:
        return self.count and 2 * self.count


def things_app():
    app = App()
    app.source("thing", types=["Thing"])(Thing)

    @app.view(search=["tags"])
    def things(thing: Annotated[Thing, One()]) -> Thing:
        return thing

    return app


@pytest.mark.slow
async def test_every_type_of_field_comes_back_and_filters_as_itself(database_url):
    full = {
        "order": "o'; --",
        "count": 3,
        "price": "10000",
        "ratio": 0.5,
        "ok": True,
        "excluded": False,
        "at": "2020-01-02T03:04:05",
        "aware": "2020-01-02T03:04:05+01:00",
        "day": "2020-01-02",
        "colour": "red",
        "size": "m",
        "uuid": "00000000-0000-0000-0000-000000000001",
        "tags": [{"a": "Crème"}],
    }
    shown = full | {"at": "2020-01-02T03:04:05Z", "aware": "2020-01-02T02:04:05Z", "twice": 6}
    async with serving(things_app(), database_url) as books, books.client() as client:
        await books.send(event("Thing", "a/b c", 1, full), event("Thing", "z", 1, {"count": 10}))
        answer = (await client.get("/api/views/things/rows/a/b c")).json()
        assert answer["row"] == {"key": "a/b c", **shown}
        assert set(answer) == {"row", "as_of", "fresh", "stale_because"}
        filters = [{name: value} for name, value in shown.items() if name != "tags"]
        filters += [{"count__lte": 9}, {"at__gte": "2020-01-02"}, {"count__in": "1,3"}]
        filters += [{"order__in": ["o'; --", "a,b"]}, {"q": "creme"}, {"price": "1e4"}]
        for each in filters:
            page = (await client.get("/api/views/things/rows", params=each)).json()
            assert [row["key"] for row in page["items"]] == ["a/b c"], each
        page = await books.runtime.app.rows("things", colour=Colour.RED, count__in=[3], ok=True)
        assert page.items[0]["at"] == datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
        for name in shown.keys() - {"tags"}:
            assert len(await view_rows(books.runtime, "things", sort=name, limit=1)) == 2


async def test_the_ends_of_time_filter_and_page_and_what_lies_beyond_spoils_no_page(database_url):
    first = {"day": "0001-01-01", "at": "0001-01-01T00:00:00Z"}
    last = {"day": "9999-12-31", "at": "9999-12-31T23:59:59.999999Z"}
    things = {"a": first, "b": first, "c": last, "d": last}
    things |= {
        "y": {"at": "0001-01-01T00:00:00+01:00"},
        "z": {"aware": "9999-12-31T23:59:59-05:00"},
    }
    async with serving(things_app(), database_url) as books:
        await books.send(*(event("Thing", key, 1, data) for key, data in things.items()))
        assert {letter.row_key for letter in await books.letters()} == {"y", "z"}
        for name in first:
            assert list(await books.rows("things", **{name: last[name]})) == ["c", "d"]
            assert list(await books.rows("things", **{f"{name}__in": first[name]})) == ["a", "b"]
            for sort, keys in ((name, "abcd"), (f"-{name}", "dcba")):
                cursor = None
                for key in keys:
                    page = await books.views.rows("things", sort=sort, limit=1, cursor=cursor)
                    assert page.items[0]["key"] == key
                    cursor = page.next_cursor


@pytest.mark.slow
async def test_a_bad_query_is_refused_by_name(database_url):
    refused = {
        "nope=1": "nope",
        "order=": "order",
        "order__like=a": "order__like",
        "order__=a": "order__",
        "order=a&order=b": "order",
        "count=three": "count",
        "count=99999999999999999999": "count",
        "count__in=1,,2": "count__in",
        "price=NaN": "price",
        "price=1e999999": "price",
        "at=0001-01-01T00:00:00%2B14:00": "at",
        "at__lte=2011": "at__lte",
        "at__gte=20110131": "at__gte",
        "day=86400": "day",
        "colour=green": "colour",
        "tags=a": "tags",
        "sort=tags": "sort",
        "sort=count;drop table x": "sort",
        "limit=0": "limit",
        "limit=501": "limit",
        "cursor=abc": "cursor",
        "cursor=WyJrZXkiXQ": "cursor",
        "q=": "q",
        "q=" + "+".join(map(str, range(40))): "q",
        "read_token=x": "read_token",
        "read_token=": "read_token",
    }
    async with serving(things_app(), database_url) as books, books.client() as client:
        for query, name in refused.items():
            answer = await client.get(f"/api/views/things/rows?{query}")
            assert answer.status_code == 422, query
            assert answer.json()["errors"][0]["field"] == name
        for path in ("nope/rows", "nope/rows/a", "things/rows/a"):
            assert (await client.get(f"/api/views/{path}")).status_code == 404
        with pytest.raises(Invalid, match="order: is empty"):
            await books.views.rows("things", order=None)


@pytest.mark.slow
async def test_search_ignores_case_accents_and_syntax(books):
    await books.send(
        customer("ada", "Zoë Müller-Straße"),
        customer("bob", "Søren ŁUKASZ 東京太郎 काम"),
        invoice("i1", note="Red mug, 50% off"),
        invoice("i2", customer_id="bob", note="red & blue Widget™ dish\xadwasher"),
    )
    expected = {
        "ZOE muller": ["i1"],
        "strasse": ["i1"],
        "soren lukasz": ["i2"],
        "東京": ["i2"],
        "काम": ["i2"],
        "कम": [],
        "RÉD": ["i1", "i2"],
        "red zoe": ["i1"],
        "red | nothing": [],
        "!red & 'blue':*": ["i2"],
        "widget dishwasher": ["i2"],
        "50%": ["i1"],
        "%": [],
        "_\\": [],
    }
    assert {q: list(await books.rows(q=q)) for q in expected} == expected
    assert list(await books.rows(q="red", sort="-customer_id", limit=1)) == ["i2", "i1"]
    assert list(await books.rows(q="red", customer_id="bob")) == ["i2"]
    await books.send(customer("ada", "Ada", version=2), event("InvoiceIssued.v1", "i2", 2, None))
    assert [list(await books.rows(q=q)) for q in ("zoe", "ada mug", "blue")] == [[], ["i1"], []]


@pytest.mark.slow
@pytest.mark.parametrize("sort", ["due", "-due", "customer_id,-due", "-note,due", "-key"])
async def test_paging_misses_and_repeats_no_unchanged_row(books, sort):
    chance = random.Random(sort)

    def any_invoice(key, version=1):
        who, note = chance.choice(["ada", "bob", None]), chance.choice(["a", "b", None])
        return invoice(key, version, chance.choice([1, 2]), who, note=note)

    await books.send(
        *(any_invoice(f"{n:02}") for n in range(0, 80, 2)),
        *(
            event("PaymentCaptured.v1", f"p{n}", 1, {"invoice_id": f"{n}x", "amount": 1})
            for n in range(9)
        ),
    )
    expected = list((await books.rows()).values())
    expected.sort(key=lambda row: row["key"], reverse=sort.split(",")[-1].startswith("-"))
    for entry in reversed(sort.split(",")):
        name = entry.removeprefix("-")
        known = [row for row in expected if row[name] is not None]
        known.sort(key=lambda row: row[name], reverse=entry != name)
        expected = known + [row for row in expected if row[name] is None]

    seen, cursor, version = [], None, 0
    while cursor or not seen:
        page = await books.views.rows("balances", sort=sort, limit=6, cursor=cursor)
        seen, cursor, version = seen + page.items, page.next_cursor, version + 1
        await books.send(*(any_invoice(f"{chance.randrange(1, 80, 2):02}", version) for _ in "abc"))
    unchanged = {row["key"] for row in expected}
    assert [row for row in seen if row["key"] in unchanged] == expected


async def test_a_cursor_belongs_to_its_sort(books):
    await books.send(invoice("i1"), invoice("i2"))
    page = await books.views.rows("balances", sort="due", limit=1)
    with pytest.raises(Invalid, match="cursor"):
        await books.views.rows("balances", sort="-due", cursor=page.next_cursor)


@pytest.mark.slow
async def test_a_page_reads_only_its_own_rows_however_deep_it_is(books):
    await books.send(
        *(
            invoice(f"i{n:04}", total=n % 2, customer_id=f"c{n % 5}", note=f"common n{n}")
            for n in range(5000)
        )
    )
    generation = await books.views.registry.live("balances")
    await books.db.execute("ANALYZE")

    def rows_read(plan):
        own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        own *= plan["Actual Loops"] * ("Relation Name" in plan)
        return own + sum(map(rows_read, plan.get("Plans", [])))

    for asked in (
        {"customer_id": "c1", "sort": "-due"},
        {"customer_id": "c1", "sort": "due"},
        {"sort": "-due"},
        {"q": "common"},
        {"q": "n4999"},
    ):
        deep = (await books.views.rows("balances", **asked, limit=400)).next_cursor
        for cursor in (None, deep):
            query = parse(generation.shape, asked | {"limit": 10, "cursor": cursor})
            page = PageStatement(generation, query)
            plan = await books.db.fetchval(
                f"EXPLAIN (ANALYZE, FORMAT JSON) {page.text}", *page.arguments
            )
            assert rows_read(json.loads(plan)[0]["Plan"]) < 200, asked


@pytest.mark.slow
async def test_the_description_has_each_views_row_and_filters(database_url):
    async with serving(make_app(versions=(1, 2)), database_url) as books, books.client() as client:
        description = (await client.get("/openapi.json")).json()
    operation = description["paths"]["/api/views/balances/rows"]["get"]
    names = {parameter["name"] for parameter in operation["parameters"]}
    assert {"q", "sort", "read_token", "due__gte", "customer_id__in"} <= names
    assert "paid" not in names
    body = operation["responses"]["200"]["content"]["application/json"]["schema"]
    rows = [
        description["components"]["schemas"][each["$ref"].rpartition("/")[2]]["properties"]
        for each in body["properties"]["items"]["items"]["anyOf"]
    ]
    assert [("key" in row, "payments" in row) for row in rows] == [(True, False), (True, True)]
    assert "/api/views/balances/rows/{key}" in description["paths"]
