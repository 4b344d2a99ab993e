"""Sales by day and by product: totals over the orders that have completed."""

from datetime import date
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from orderloom import Count, Key, OrderProgress, OrderStatus, Sum
from orderloom.shop.cart import Cart, Line
from orderloom.shop.flow import checkout
from orderloom.shop.registry import app

# Amounts in different currencies are never added up.
_BY_DAY, _BY_PRODUCT = ("day", "currency"), ("product", "currency")
_LONGEST_PRODUCT = 128


class Sale(BaseModel):
    day: date | None
    currency: str
    total: Decimal


class Sold(BaseModel):
    product: str
    currency: str
    quantity: int
    amount: Decimal


def product_of(line: Line) -> str:
    return ((line.sku or "").strip() or (line.name or "").strip())[:_LONGEST_PRODUCT]


@app.derive(checkout.Details, checkout.Progress)
def sale(cart: Cart, progress: OrderProgress) -> dict[str, Sale]:
    if progress.status is not OrderStatus.COMPLETE:
        return {}
    day = cart.placed_at.date() if cart.placed_at else None
    return {"total": Sale(day=day, currency=cart.currency, total=cart.total)}


@app.derive(checkout.Details, checkout.Progress)
def sold(cart: Cart, progress: OrderProgress) -> dict[str, Sold]:
    if progress.status is not OrderStatus.COMPLETE:
        return {}
    return {
        str(number): Sold(
            product=product_of(line),
            currency=cart.currency,
            quantity=line.quantity,
            amount=line.amount,
        )
        for number, line in enumerate(cart.lines, 1)
    }


class DaySales(BaseModel):
    day: date = Field(description="In UTC.")
    currency: str
    orders: int
    revenue: Decimal = Field(description="The orders' totals, with shipping, tax and discounts.")


@app.view(indexes=["-day"])
def sales_by_day(
    key: Annotated[tuple[date, str], Key()],
    orders: Annotated[int, Count(Sale, by=_BY_DAY)],
    revenue: Annotated[Decimal, Sum(Sale, "total", by=_BY_DAY)],
) -> DaySales:
    return DaySales(day=key[0], currency=key[1], orders=orders, revenue=revenue)


class ProductSales(BaseModel):
    product: str = Field(description="The SKU, or the name on a line that has none.")
    currency: str
    lines: int
    quantity: int
    revenue: Decimal = Field(description="Quantity times unit price, not rounded.")


@app.view(indexes=["-revenue", "product"])
def sales_by_product(
    key: Annotated[tuple[str, str], Key()],
    lines: Annotated[int, Count(Sold, by=_BY_PRODUCT)],
    quantity: Annotated[int, Sum(Sold, "quantity", by=_BY_PRODUCT)],
    revenue: Annotated[Decimal, Sum(Sold, "amount", by=_BY_PRODUCT)],
) -> ProductSales:
    return ProductSales(
        product=key[0], currency=key[1], lines=lines, quantity=quantity, revenue=revenue
    )
