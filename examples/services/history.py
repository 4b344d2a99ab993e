"""Order history: views of all four services. It calls none, and shares no code with any."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Count, Key, Lookup, Many, One, Personal, Sum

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
    order_id: str
    amount: Decimal | None
    status: str


@app.source("refund", types=["RefundIssued.v1"])
class Refund(BaseModel):
    payment_id: str
    amount: Decimal


@app.source("shipment", types=["ShipmentChanged.v1"])
class Shipment(BaseModel):
    status: str


class Net(BaseModel):
    order_id: str
    status: str
    net: Decimal


@app.view()
def payments(
    payment: Annotated[Payment, One()],
    refunded: Annotated[Decimal, Sum(Refund, "amount", by="payment_id")],
) -> Net:
    """A refund names its payment, and only the payment names the order."""
    kept = (payment.amount or 0) - refunded if payment.status == "captured" else Decimal(0)
    return Net(order_id=payment.order_id, status=payment.status, net=kept)


class Row(BaseModel):
    customer_id: str
    customer_name: str | None
    total: Decimal
    status: str | None
    payment_status: str | None
    paid: Decimal
    shipment_status: str | None


@app.view(indexes=["customer_id"], search=["customer_name"])
def order_history(
    order: Annotated[Order | None, One()],
    progress: Annotated[Progress | None, One()],
    its_payments: Annotated[list[Net], Many(by="order_id", source=payments)],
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
        payment_status=its_payments[0].status if its_payments else None,
        paid=sum((each.net for each in its_payments), Decimal(0)),
        shipment_status=shipment.status if shipment else None,
    )


class Summary(BaseModel):
    name: str | None
    orders: int
    paid: Decimal


@app.view(indexes=["-paid"])
def customer_summary(
    customer_id: Annotated[str, Key()],
    orders: Annotated[int, Count(order_history, by="customer_id")],
    paid: Annotated[Decimal, Sum(order_history, "paid", by="customer_id")],
    customer: Annotated[Customer | None, Lookup(via="customer_id")],
) -> Summary:
    return Summary(name=customer.name if customer else None, orders=orders, paid=paid)
