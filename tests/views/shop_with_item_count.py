"""The shop, with a version 2 of `order_history` that has one more column."""

from typing import Annotated

from orderloom import One
from orderloom.shop import app
from orderloom.shop.payments import Payment
from orderloom.shop.shipping import Shipment
from orderloom.shop.views import Details, ItsCustomer, OrderHistory, Progress, order_history


class CountedHistory(OrderHistory):
    items: int


@app.view(name="order_history", version=2, indexes=[("customer_id", "-placed_at")])
def counted_history(
    cart: Details,
    progress: Progress,
    customer: ItsCustomer,
    payment: Annotated[Payment | None, One()],
    shipment: Annotated[Shipment | None, One()],
) -> CountedHistory | None:
    row = order_history(cart, progress, customer, payment, shipment)
    return row and CountedHistory(**dict(row), items=sum(line.quantity for line in row.lines))
