"""Views whose rows have several owners, and tokens that name their field."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Invalid, One
from tests.sinks.app import Changes, bearer, listening
from tests.support.waiting import eventually
from tests.views.books import event, serving


class Sale(BaseModel):
    buyer_id: int | None
    seller_id: int | None


def market():
    app = App()
    app.source("sale", types=["Sale.v1"])(Sale)

    @app.view(owner=("buyer_id", "seller_id"))
    def sales(sale: Annotated[Sale, One()]) -> Sale:
        return sale

    @app.view(owner="seller_id")
    def revenue(sale: Annotated[Sale, One()]) -> Sale:
        return sale

    return app


def sale(key, buyer, seller, version=1):
    return event("Sale.v1", key, version, {"buyer_id": buyer, "seller_id": seller})


SALES = [sale("bought", 42, 7), sale("sold", 7, 42), sale("both", 42, 42), sale("none", None, None)]


@pytest.fixture
async def books(database_url):
    async with serving(market(), database_url) as books:
        yield books


async def test_a_buyer_and_a_seller_with_one_id_each_open_only_their_own_rows(books):
    await books.send(*SALES)
    async with books.client() as client:
        for field, own, others in [("buyer_id", "bought", "sold"), ("seller_id", "sold", "bought")]:
            made = await client.post("/api/reader-tokens", json={"owner": 42, "field": field})
            headers = bearer(made.json()["token"])
            page = await client.get("/api/views/sales/rows", headers=headers)
            assert [row["key"] for row in page.json()["items"]] == ["both", own]
            assert (await client.get("/api/views/sales/count", headers=headers)).json()[
                "count"
            ] == 2
            assert (
                others not in (await client.get("/api/views/sales/rows.csv", headers=headers)).text
            )
            row = await client.get(f"/api/views/sales/rows/{others}", headers=headers)
            assert row.status_code == 404
            revenue = await client.get("/api/views/revenue/rows", headers=headers)
            assert revenue.status_code == (200 if field == "seller_id" else 403)


async def test_a_stream_does_not_even_name_the_rows_of_the_same_id_in_another_field(books):
    token_of = books.runtime.app.reader_token
    buyer, seller = [await token_of(42, field=each) for each in ("buyer_id", "seller_id")]

    async def heard(client, token, after, count):
        changes = Changes()
        headers = bearer(token) | ({"Last-Event-ID": after} if after else {})
        async with client.stream("GET", "/api/views/sales/changes", headers=headers) as answer:
            reading = asyncio.create_task(changes.read(answer))
            await eventually(lambda: changes.last_id)
            starts.append(changes.last_id)
            await eventually(lambda: len(changes.of_kind("change")) >= count)
            reading.cancel()
        return {each["key"]: bool(each["row"]) for each in changes.of_kind("change")}

    starts = []
    async with listening(books.runtime.app) as client:
        streams = asyncio.gather(heard(client, buyer, None, 2), heard(client, seller, None, 2))
        await eventually(lambda: len(starts) == 2)
        await books.send(*SALES)
        assert await streams == [{"bought": True, "both": True}, {"sold": True, "both": True}]
        await books.send(sale("both", 7, 42, version=2))
        assert await heard(client, buyer, starts[0], 2) == {"bought": True, "both": False}
        assert await heard(client, seller, starts[0], 2) == {"sold": True, "both": True}


async def test_a_token_must_name_its_field_once_there_are_several(books):
    for field in (None, "customer_id"):
        with pytest.raises(Invalid, match=r"field.*buyer_id, seller_id"):
            await books.runtime.app.reader_token(42, field=field)
