"""Order history: one view of all four services, which calls none and shares no code with any."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Lookup, One, Personal

app = App()


@app.source("order", types=["checkout.Details.v1"])
class Order(BaseModel):
    customer_id: str
    total: Decimal


@app.source("progress", types=["checkout.Progress.v1"])
class Progress(BaseModel):
    status: str


@app.source("customer", types=["CustomerChanged.v1"])
class Customer(BaseModel):
    name: Annotated[str | None, Personal()]


@app.source("payment", types=["PaymentChanged.v1"])
class Payment(BaseModel):
    status: str


@app.source("shipment", types=["ShipmentChanged.v1"])
class Shipment(BaseModel):
    status: str


class Row(BaseModel):
    customer_id: str
    customer_name: str | None
    total: Decimal
    status: str | None
    payment_status: str | None
    shipment_status: str | None


@app.view(indexes=["customer_id"], search=["customer_name"])
def order_history(
    order: Annotated[Order | None, One()],
    progress: Annotated[Progress | None, One()],
    payment: Annotated[Payment | None, One()],
    shipment: Annotated[Shipment | None, One()],
    customer: Annotated[Customer | None, Lookup(via="order.customer_id")],
) -> Row | None:
    if order is None:
        return None
    return Row(
        customer_id=order.customer_id,
        customer_name=customer.name if customer else None,
        total=order.total,
        status=progress.status if progress else None,
        payment_status=payment.status if payment else None,
        shipment_status=shipment.status if shipment else None,
    )
