"""What a real Debezium sent for 30 of Northwind's orders, played back on each broker."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from orderloom import App, Event
from tests.events.helpers import everything
from tests.events.inputs.helpers import caught_up, dead_letters, running, states
from tests.support.needs import outside_data

COLUMNS = {
    "placed_at": "timestamp",
    "required_on": "date",
    "shipped_at": "timestamptz",
    "freight": "numeric(10,2)",
    "unit_price": "numeric(10, 2)",
}


class Order(BaseModel):
    id: int
    customer_id: str | None
    placed_at: datetime | None
    required_on: date | None
    shipped_at: datetime | None
    freight: Decimal
    notes: str | None = None


class Line(BaseModel):
    order_id: int
    product_id: int
    unit_price: Decimal
    quantity: int
    discount: Decimal


def shop(url, **options):
    app = App()
    for model, table, key in [
        (Order, "orders", "id"),
        (Line, "order_lines", ("order_id", "product_id")),
    ]:
        app.source(table, types=[f"{model.__name__}.v1"])(model)
        declare = app.debezium(
            model, url=url, topic=f"shop.public.{table}", key=key, direct=True, **options
        )
        declare(model.model_validate)

    @app.input("payments", url=url, topics=["outbox.event.payment"], types=["Paid.v1"], direct=True)
    def payment(message):
        return Event(type="Paid.v1", key=message.json()["orderId"], data=message.json())

    return app


async def play(broker, file, *parts):
    lines = gzip.decompress(outside_data("debezium", f"{file}.jsonl.gz").read_bytes()).splitlines()
    for part in parts:
        for message in map(json.loads, lines[part]):
            await broker.send(message["topic"], message["value"], message["key"])


async def assert_equal_to_the_tables(runtime):
    tables = json.loads(outside_data("debezium", "tables.json").read_text(), parse_float=Decimal)
    orders, lines = await states(runtime, "Order.v1"), await states(runtime, "Line.v1")
    assert {key: Order(**row) for key, row in orders.items()} == {
        str(row["id"]): Order(**row) for row in tables["orders"]
    }
    assert {key: Line(**row) for key, row in lines.items()} == {
        f"{row['order_id']}/{row['product_id']}": Line(**row) for row in tables["order_lines"]
    }
    paid = {
        each.key: json.loads(each.data)
        for each in await everything(runtime.log)
        if each.type == "Paid.v1"
    }
    assert paid == {row["aggregateid"]: row["payload"] for row in tables["outbox"]}
    assert await dead_letters(runtime) == []


@pytest.mark.slow
async def test_the_rows_end_as_the_tables_did_even_if_the_connector_repeats_itself(
    theirs, database_url
):
    await play(theirs, "with-schemas", slice(None))
    async with running(shop(theirs.url), database_url) as runtime:
        await caught_up(runtime)
        await assert_equal_to_the_tables(runtime)
        await play(theirs, "with-schemas", slice(90, 160), slice(-14, -7))
        await caught_up(runtime)
        await assert_equal_to_the_tables(runtime)


@pytest.mark.slow
async def test_without_schemas_it_names_the_setting_and_declared_columns_mend_it(
    their_nats, database_url
):
    await play(their_nats, "without-schemas", slice(None))
    async with running(shop(their_nats.url), database_url) as runtime:
        await caught_up(runtime)
        letters = await dead_letters(runtime)
        assert await states(runtime, "Order.v1") == await states(runtime, "Line.v1") == {}
    assert len(letters) > 100
    assert all("value.converter.schemas.enable=true" in each.cause for each in letters)

    async with shop(their_nats.url, columns=COLUMNS).connect(database_url=database_url) as runtime:
        for letter in letters:
            assert (await runtime.subscriptions.dead_letters.retry(letter.id)).cause is None
        await assert_equal_to_the_tables(runtime)
