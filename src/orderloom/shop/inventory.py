"""Inventory: stock levels, and what each order has taken from them."""

from collections.abc import Mapping

from pydantic import BaseModel

from orderloom import Connection, NotFound, Reject, Statements
from orderloom.shop.exporting import export_with
from orderloom.shop.registry import app

CHANGED = "StockChanged.v1"

_SKUS_NAMED = 10
_sql = Statements(__file__)


@app.source("stock", types=[CHANGED])
class Stock(BaseModel):
    available: int


export_with(Stock, _sql.export)


async def set_level(db: Connection, sku: str, stock: Stock) -> str:
    """Returns the write's read token."""
    version = await db.fetchval(_sql.set_level, sku, stock.available)
    return await app.publish(stock, type=CHANGED, key=sku, version=version, db=db)


async def level(db: Connection, sku: str) -> Stock:
    available = await db.fetchval(_sql.level, sku)
    if available is None:
        raise NotFound("That SKU has no stock level, and so is not tracked")
    return Stock(available=available)


async def reserve(db: Connection, order_id: str, wanted: Mapping[str, int]) -> None:
    """Take all that the order wants of the tracked SKUs, or none of it."""
    short = await db.fetch(_sql.reserve, order_id, list(wanted), list(wanted.values()), CHANGED)
    if short:
        named = ", ".join(row["sku"] for row in short[:_SKUS_NAMED])
        raise Reject(f"not enough stock of {named}{' and more' if short[_SKUS_NAMED:] else ''}")


async def release(db: Connection, order_id: str) -> None:
    await db.execute(_sql.release, order_id, CHANGED)
