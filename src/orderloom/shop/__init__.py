"""The built-in app: a shop that is written on Orderloom's public API alone."""

from orderloom.shop.best_sellers import best_sellers
from orderloom.shop.cart import Cart
from orderloom.shop.flow import checkout
from orderloom.shop.my_orders import add_page
from orderloom.shop.reading import workbooks
from orderloom.shop.reading.files import read_csv, read_json_lines
from orderloom.shop.registry import app
from orderloom.shop.routes import add_routes
from orderloom.shop.sales import sales_by_day, sales_by_product
from orderloom.shop.views import order_history, order_search

app.importer(".csv", ".tsv", ".txt", *workbooks.SUFFIXES)(read_csv)
app.importer(".jsonl", ".ndjson")(read_json_lines)
app.routes(add_routes)
app.routes(add_page, public=True)

__all__ = [
    "Cart",
    "app",
    "best_sellers",
    "checkout",
    "order_history",
    "order_search",
    "sales_by_day",
    "sales_by_product",
]
