"""A view of orders across five sources, with each kind of part."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Lookup, Many, One


class Placed(BaseModel):
    customer_id: str
    product: str
    total: Decimal
    placed_at: datetime


class Progress(BaseModel):
    status: str


class Payment(BaseModel):
    order_id: str
    status: str


class Shipment(BaseModel):
    status: str


class Customer(BaseModel):
    name: str


class Row(BaseModel):
    customer_id: str | None
    customer_name: str | None
    product: str | None
    total: Decimal | None
    placed_at: datetime | None
    status: str | None
    payment_status: str | None
    shipment_status: str | None


def history(
    placed: Annotated[Placed | None, One()],
    progress: Annotated[Progress | None, One()],
    payments: Annotated[list[Payment], Many(by="order_id")],
    shipment: Annotated[Shipment | None, One()],
    customer: Annotated[Customer | None, Lookup(via="placed.customer_id")],
) -> Row:
    return Row(
        customer_id=placed.customer_id if placed else None,
        customer_name=customer.name if customer else None,
        product=placed.product if placed else None,
        total=placed.total if placed else None,
        placed_at=placed.placed_at if placed else None,
        status=progress.status if progress else None,
        payment_status=payments[-1].status if payments else None,
        shipment_status=shipment.status if shipment else None,
    )


def make_app(*, search: bool) -> App:
    app = App()
    for source in (Placed, Progress, Payment, Shipment, Customer):
        app.source(source.__name__.lower(), types=[f"{source.__name__}.v1"])(source)
    searched = ["customer_name", "product"] if search else []
    app.view(indexes=[("customer_id", "-placed_at")], search=searched, owner="customer_id")(history)
    return app


app = make_app(search=False)
searchable = make_app(search=True)
