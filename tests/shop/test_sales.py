"""The shop's sales by day and by product."""

import csv
from datetime import date
from decimal import Decimal

import pytest

from orderloom import ImportFile
from orderloom.importing.submitting import Import
from orderloom.shop import checkout
from orderloom.shop.reading.files import read_csv
from tests.shop.carts import cart
from tests.support.needs import outside_data
from tests.support.northwind import view_rows

# An invoice is imported if it is no cancellation, and all its lines have a positive quantity.
_BY_PRODUCT = """
WITH line AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[]::int[], $4::text[]::numeric[])
        AS line (invoice, sku, quantity, price)
)
SELECT trim(sku), count(*), sum(quantity), sum(quantity * price) FROM line
WHERE invoice NOT IN (SELECT invoice FROM line WHERE quantity < 1)
GROUP BY 1
"""


@pytest.mark.slow
async def test_sales_by_product_of_a_real_day_equal_a_sum_over_the_file(shop):
    path, runtime = outside_data("online_retail", "2010-12-01.csv"), shop.runtime
    orders = read_csv(ImportFile(path, currency="GBP"))
    await Import(runtime.db, runtime.orders, checkout).submit(orders)
    await shop.run_until_idle()

    with path.open(newline="", encoding="utf-8-sig") as file:
        names = ("InvoiceNo", "StockCode", "Quantity", "UnitPrice")
        lines = [[line[name] for name in names] for line in csv.DictReader(file)]
    expected = await runtime.db.fetch(_BY_PRODUCT, *zip(*lines, strict=True))
    rows = await view_rows(runtime, "sales_by_product")
    assert len(rows) > 1000
    assert {(r["product"], r["lines"], r["quantity"], r["revenue"]) for r in rows} == set(
        map(tuple, expected)
    )
    best = await view_rows(runtime, "best_sellers", day="2010-12-01", sort="-revenue")
    assert {(r["product"], r["quantity"], r["revenue"]) for r in best} == {
        (sku, quantity, revenue) for sku, _, quantity, revenue in expected
    }
    assert {r["product"]: r["name"] for r in best}["71053"] == "WHITE METAL LANTERN"
    [day] = await view_rows(runtime, "sales_by_day")
    assert (day["day"], day["orders"]) == (date(2010, 12, 1), 136)
    assert day["revenue"] == sum(row["revenue"] for row in rows) == Decimal("58960.79")


@pytest.mark.slow
async def test_only_completed_orders_are_sales_and_currencies_stay_apart(shop):
    lines = [{"sku": "mug", "quantity": 2, "unit_price": "1.25"}]
    for more in ({}, {}, {"currency": "USD"}, {"payment_method": "test_decline"}):
        placed = {"lines": lines, "placed_at": "2024-03-01T10:00Z", "currency": "GBP"}
        await checkout.submit(cart(**placed | more))
    await shop.run_until_idle()

    for view, first in (("sales_by_product", "mug"), ("sales_by_day", "2024-03-01")):
        revenue = {row["key"]: row["revenue"] for row in await view_rows(shop.runtime, view)}
        assert revenue == {f"{first}/GBP": 5, f"{first}/USD": Decimal("2.50")}


@pytest.mark.slow
async def test_a_best_seller_has_the_name_that_most_of_it_was_sold_by(shop):
    for name, quantity in (("Mug", 1), ("Blue mug", 2), (None, 9)):
        lines = [{"sku": "mug", "name": name, "quantity": quantity, "unit_price": "1"}]
        await checkout.submit(cart(lines=lines, placed_at="2024-03-01T10:00Z"))
    await shop.run_until_idle()

    [row] = await view_rows(shop.runtime, "best_sellers")
    assert (row["day"], row["name"], row["quantity"]) == (date(2024, 3, 1), "Blue mug", 12)
