"""Northwind as four sources and one view, with a SQL join of the files as the right answer."""

import csv
import json
import random
from datetime import datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Lookup, Many, One, Personal
from orderloom.events.envelope import Event
from tests.support.needs import outside_data

VIEW = "northwind_orders"


class Row(BaseModel):
    customer_id: str
    company: str | None
    contact: str | None
    ordered_at: datetime
    lines: int
    products: list[int]
    total: Decimal
    shipped_at: datetime | None


def make_app():
    app = App()

    @app.source("order", types=["OrderPlaced.v1"])
    class Order(BaseModel):
        customer_id: str
        ordered_at: datetime

    @app.source("line", types=["LineChanged.v1"])
    class Line(BaseModel):
        order_id: int
        product_id: int
        unit_price: Decimal
        quantity: int

    @app.source("customer", types=["CustomerChanged.v1"])
    class Customer(BaseModel):
        company: str
        contact: Annotated[str | None, Personal()]

    @app.source("shipment", types=["OrderShipped.v1"])
    class Shipment(BaseModel):
        order_id: int
        shipped_at: datetime

    @app.view(name=VIEW, indexes=[("customer_id", "-ordered_at")], search=["company", "contact"])
    def orders(
        order: Annotated[Order | None, One()],
        lines: Annotated[list[Line], Many(by="order_id")],
        shipments: Annotated[list[Shipment], Many(by="order_id")],
        customer: Annotated[Customer | None, Lookup(via="order.customer_id")],
    ) -> Row | None:
        return order and Row(
            customer_id=order.customer_id,
            company=customer and customer.company,
            contact=customer and customer.contact,
            ordered_at=order.ordered_at,
            lines=len(lines),
            products=sorted(line.product_id for line in lines),
            total=sum(line.unit_price * line.quantity for line in lines),
            shipped_at=max((each.shipped_at for each in shipments), default=None),
        )

    return app


app = make_app()


def read(name):
    with outside_data("northwind", f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def events():
    """In order. Each customer and line is first published wrong, as its version 1."""
    made = []

    def add(event_type, key, version, **data):
        made.append(
            Event(event_type, key, version, json.dumps(data), None, "northwind", str(len(made)))
        )

    for each in read("customers"):
        key = each["customerID"]
        add("CustomerChanged.v1", key, 1, company="Unknown", contact=None)
        add("CustomerChanged.v1", key, 2, company=each["companyName"], contact=each["contactName"])
    for each in read("orders"):
        key = each["orderID"]
        add("OrderPlaced.v1", key, 1, customer_id=each["customerID"], ordered_at=each["orderDate"])
        if each["shippedDate"] != "NULL":
            add("OrderShipped.v1", f"s{key}", 1, order_id=key, shipped_at=each["shippedDate"])
    for each in read("order_details"):
        key = f"{each['orderID']}-{each['productID']}"
        line = {"product_id": each["productID"], "unit_price": each["unitPrice"]}
        add("LineChanged.v1", key, 1, **line, order_id=int(each["orderID"]) + 1, quantity=1)
        add("LineChanged.v1", key, 2, **line, order_id=each["orderID"], quantity=each["quantity"])
    return made


def shuffled_events(seed=1):
    """In any order, with a fifth of them repeated."""
    chance, made = random.Random(seed), events()
    made += chance.sample(made, len(made) // 5)
    chance.shuffle(made)
    return made


async def joined_rows(db):
    """What the view must hold, sorted by key, as PostgreSQL joins the files."""
    files = [json.dumps(read(name)) for name in ("orders", "order_details", "customers")]
    rows = await db.fetch(
        """
        SELECT "orderID" AS key, "customerID" AS customer_id, "companyName" AS company,
               "contactName" AS contact, ("orderDate" || 'Z')::timestamptz AS ordered_at,
               count(*) AS lines, array_agg("productID" ORDER BY "productID") AS products,
               sum("unitPrice" * quantity) AS total,
               (nullif("shippedDate", 'NULL') || 'Z')::timestamptz AS shipped_at
        FROM json_to_recordset($1)
            AS orders ("orderID" text, "customerID" text, "orderDate" text, "shippedDate" text)
        JOIN json_to_recordset($2)
            AS lines ("orderID" text, "productID" int, "unitPrice" numeric, quantity int)
            USING ("orderID")
        LEFT JOIN json_to_recordset($3)
            AS customers ("customerID" text, "companyName" text, "contactName" text)
            USING ("customerID")
        GROUP BY 1, 2, 3, 4, 5, 9
        ORDER BY 1
        """,
        *files,
    )
    return [dict(row) for row in rows]


async def view_rows(runtime, view=VIEW, **query):
    """Every page of a query."""
    rows, cursor = [], None
    while True:
        page = await runtime.views.rows(view, **{"limit": 500} | query, cursor=cursor)
        rows += page.items
        if not (cursor := page.next_cursor):
            return rows
