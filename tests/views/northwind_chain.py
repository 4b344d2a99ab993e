"""Northwind as a chain: lines, then orders, then customers. And revenue by category and month."""

import json
import random
from datetime import datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Count, Key, Lookup, One, Sum
from orderloom.events.envelope import Event
from tests.support import northwind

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


@app.source("product", types=["ProductChanged.v1"])
class Product(BaseModel):
    category: int


@app.source("customer", types=["CustomerChanged.v1"])
class Customer(BaseModel):
    company: str


class Sold(BaseModel):
    order_id: int
    category: int
    month: str
    amount: Decimal


class Total(BaseModel):
    name: str
    amount: Decimal


@app.view()
def lines(
    line: Annotated[Line, One()],
    order: Annotated[Order, Lookup(via="line.order_id")],
    product: Annotated[Product, Lookup(via="line.product_id")],
) -> Sold:
    month, amount = f"{order.ordered_at:%Y-%m}", line.unit_price * line.quantity
    return Sold(order_id=line.order_id, category=product.category, month=month, amount=amount)


@app.view()
def orders(
    order: Annotated[Order, One()], amount: Annotated[Decimal, Sum(lines, "amount", by="order_id")]
) -> Total:
    return Total(name=order.customer_id, amount=amount)


@app.view()
def customers(
    key: Annotated[str, Key()],
    customer: Annotated[Customer, Lookup(via="key")],
    amount: Annotated[Decimal, Sum(orders, "amount", by="name")],
) -> Total:
    return Total(name=customer.company, amount=amount)


@app.view()
def months(
    count: Annotated[int, Count(lines, by=("category", "month"))],
    amount: Annotated[Decimal, Sum(lines, "amount", by=("category", "month"))],
) -> Total:
    return Total(name=f"{count} lines", amount=amount)


def shuffled_events():
    """Each product is first published in a wrong category."""
    events = northwind.shuffled_events()
    for each in northwind.read("products"):
        for version, category in enumerate([0, each["categoryID"]], 1):
            key, data = each["productID"], json.dumps({"category": category})
            events.append(
                Event("ProductChanged.v1", key, version, data, None, "t", f"{key}-{version}")
            )
    random.Random(1).shuffle(events)
    return events


async def expected(db):
    """By view and key, as PostgreSQL joins the files."""
    names = ("orders", "order_details", "customers", "products")
    rows = await db.fetch(
        """
        WITH sold AS (
            SELECT *, "unitPrice" * quantity AS amount
            FROM json_to_recordset($1) AS o ("orderID" text, "customerID" text, "orderDate" text)
            JOIN json_to_recordset($2)
                AS l ("orderID" text, "productID" int, "unitPrice" numeric, quantity int)
                USING ("orderID")
            JOIN json_to_recordset($3) AS c ("customerID" text, "companyName" text)
                USING ("customerID")
            JOIN json_to_recordset($4) AS p ("productID" int, "categoryID" int) USING ("productID")
        )
        SELECT 'customers', "customerID", "companyName", sum(amount) FROM sold GROUP BY 2, 3
        UNION ALL
        SELECT 'months', "categoryID" || '/' || left("orderDate", 7), count(*) || ' lines',
               sum(amount)
        FROM sold GROUP BY 2
        """,
        *(json.dumps(northwind.read(name)) for name in names),
    )
    return {(view, key): (name, amount) for view, key, name, amount in rows}
