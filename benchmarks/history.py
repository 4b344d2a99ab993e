"""The events of made-up orders, eight for each, and the rows that they must give.

`python -m benchmarks.history URL ORDERS [shuffled]` appends them to the log, in any release.
"""

import asyncio
import json
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from benchmarks.apps.history import app
from benchmarks.figures import expect
from benchmarks.lab import Lab, connected
from orderloom import Statements
from orderloom.events.envelope import Event

ORDERS_OF_A_CUSTOMER = 100
COLOURS = ("red", "green", "blue", "white", "black", "pink", "ivory")
THINGS = ("mug", "lantern", "clock", "basket", "candle", "doormat", "teapot", "jigsaw", "apron")

_START = datetime(2026, 1, 1, tzinfo=UTC)

sql = Statements(__file__)


def customers_for(orders: int) -> int:
    return max(orders // ORDERS_OF_A_CUSTOMER, 1)


def count_events(orders: int) -> int:
    return 8 * orders + customers_for(orders)


def final_row(number: int, orders: int) -> dict[str, Any]:
    customer = f"c{number % customers_for(orders)}"
    failed = number % 10 == 0
    return {
        "key": f"order-{number:07}",
        "customer_id": customer,
        "customer_name": f"Customer {customer}",
        "product": f"{COLOURS[number % len(COLOURS)]} {THINGS[number % len(THINGS)]}",
        "total": Decimal(100 + number % 9000) / 100,
        "placed_at": _START + timedelta(seconds=number),
        "status": "FAILED" if failed else "COMPLETE",
        "payment_status": "refunded" if failed else "captured",
        "shipment_status": "returned" if failed else "delivered",
    }


def events(orders: int) -> Iterator[Event]:
    for number in range(customers_for(orders)):
        yield _event("Customer", f"c{number}", 1, name=f"Customer c{number}")
    for number in range(orders):
        row = final_row(number, orders)
        key = row["key"]
        placed = {name: str(row[name]) for name in ("customer_id", "product", "total", "placed_at")}
        yield _event("Placed", key, 1, **placed)
        yield _event("Progress", key, 1, status="SCHEDULED")
        yield _event("Progress", key, 2, status="IN_PROGRESS")
        yield _event("Payment", f"pay-{key}", 1, order_id=key, status="authorized")
        yield _event("Payment", f"pay-{key}", 2, order_id=key, status=row["payment_status"])
        yield _event("Shipment", key, 1, status="created")
        yield _event("Progress", key, 3, status=row["status"])
        yield _event("Shipment", key, 2, status=row["shipment_status"])


async def append(url: str, orders: int, *, shuffled: bool = False, **settings: str) -> None:
    left = events(orders)
    if shuffled:
        left = iter(random.Random(0).sample(list(left), count_events(orders)))
    async with app.connect(database_url=url, **settings) as runtime:
        while chunk := list(islice(left, 5000)):
            await runtime.log.append(chunk)


async def logged(lab: Lab, orders: int, shuffled: bool) -> str:
    """A database whose log holds the events, and which has no view yet."""
    async with lab.database() as url:
        await append(url, orders, shuffled=shuffled)
        return await lab.keep(url)


async def check_rows(url: str, table: str, orders: int) -> None:
    async with connected(url) as db, db.transaction():
        number = 0
        async for row in db.cursor(sql.rows.format(table=table), prefetch=5000):
            expect(f"A row of {table}", dict(row), final_row(number, orders))
            number += 1
    expect(f"Rows of {table}", number, orders)


def _event(source: str, key: str, version: int, **state: str) -> Event:
    identity = f"{source}/{key}/{version}"
    return Event(f"{source}.v1", key, version, json.dumps(state), _START, "benchmark", identity)


if __name__ == "__main__":
    asyncio.run(append(sys.argv[1], int(sys.argv[2]), shuffled="shuffled" in sys.argv))
