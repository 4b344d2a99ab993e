"""Each day's best sellers, with their names: a view on a view."""

from datetime import date
from decimal import Decimal, localcontext
from typing import Annotated

from pydantic import BaseModel, Field

from orderloom import Key, Many, OrderProgress, OrderStatus, Sum
from orderloom.shop.cart import Cart
from orderloom.shop.flow import checkout
from orderloom.shop.money import EXACT
from orderloom.shop.registry import app
from orderloom.shop.sales import product_of

# The shop has no catalogue. Names come from the carts, which may call one SKU several things.
_BY_NAME = ("day", "product", "currency", "name")
_LONGEST_NAME = 128


class NamedSale(BaseModel):
    day: date = Field(description="In UTC.")
    product: str = Field(description="The SKU, or the name on a line that has none.")
    currency: str
    name: str
    quantity: int
    revenue: Decimal = Field(description="Quantity times unit price, not rounded.")


@app.derive(checkout.Details, checkout.Progress)
def named_sales(cart: Cart, progress: OrderProgress) -> dict[int, NamedSale]:
    if progress.status is not OrderStatus.COMPLETE or cart.placed_at is None:
        return {}
    return {
        number: NamedSale(
            day=cart.placed_at.date(),
            product=product_of(line),
            currency=cart.currency,
            name=(line.name or "").strip()[:_LONGEST_NAME],
            quantity=line.quantity,
            revenue=line.amount,
        )
        for number, line in enumerate(cart.lines, 1)
    }


@app.view()
def sales_by_name(
    key: Annotated[tuple[date, str, str, str], Key()],
    quantity: Annotated[int, Sum(NamedSale, "quantity", by=_BY_NAME)],
    revenue: Annotated[Decimal, Sum(NamedSale, "revenue", by=_BY_NAME)],
) -> NamedSale:
    day, product, currency, name = key
    return NamedSale(
        day=day, product=product, currency=currency, name=name, quantity=quantity, revenue=revenue
    )


@app.view(indexes=[("day", "-revenue")])
def best_sellers(
    names: Annotated[list[NamedSale], Many(by=_BY_NAME[:3], source=sales_by_name)],
) -> NamedSale:
    """Under the name that most of it was sold by."""
    usual = max(names, key=lambda each: (bool(each.name), each.quantity))
    with localcontext(EXACT):
        revenue = sum((each.revenue for each in names), Decimal())
    quantity = sum(each.quantity for each in names)
    return usual.model_copy(update={"quantity": quantity, "revenue": revenue})
