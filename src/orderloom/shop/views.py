"""The shop's two views. They are fed by events alone, and read no module's tables."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from orderloom import Lookup, One, OrderProgress, OrderStatus, Personal
from orderloom.shop.cart import Cart, Line, ShipTo
from orderloom.shop.customers import Customer
from orderloom.shop.flow import checkout
from orderloom.shop.payments import Payment
from orderloom.shop.registry import app
from orderloom.shop.shipping import Shipment

Details = Annotated[Cart | None, One(checkout.Details)]
Progress = Annotated[OrderProgress | None, One(checkout.Progress)]
ItsCustomer = Annotated[Customer | None, Lookup(via="cart.customer_id")]
PersonalText = Annotated[str | None, Personal(of="customer_id")]


class OrderHistory(BaseModel):
    reference: str | None
    customer_id: str | None
    customer_name: PersonalText
    customer_address: PersonalText
    lines: list[Line]
    total: Decimal
    currency: str
    placed_at: datetime | None
    status: OrderStatus | None
    payment_status: Literal["captured", "refunded", "declined"] | None
    shipment_status: str | None
    shipment_location: PersonalText
    complete: bool = Field(description="The order has ended, and all its facts have arrived.")


@app.view(
    version=1,
    indexes=[("customer_id", "-placed_at"), ("-placed_at",), ("reference",)],
    owner="customer_id",
)
def order_history(
    cart: Details,
    progress: Progress,
    customer: ItsCustomer,
    payment: Annotated[Payment | None, One()],
    shipment: Annotated[Shipment | None, One()],
) -> OrderHistory | None:
    if cart is None:
        return None
    to = cart.ship_to or ShipTo()
    return OrderHistory(
        reference=cart.reference,
        customer_id=cart.customer_id,
        customer_name=customer.name if customer else to.name,
        customer_address=customer.address if customer else to.full_address,
        lines=cart.lines,
        total=cart.total,
        currency=cart.currency,
        placed_at=cart.placed_at,
        status=progress.status if progress else None,
        payment_status=payment.status if payment else "declined" if _declined(progress) else None,
        shipment_status=shipment.status if shipment else None,
        shipment_location=shipment.location if shipment else None,
        complete=progress is not None and _is_complete(progress, payment, shipment),
    )


class OrderSearch(BaseModel):
    reference: str | None
    customer_id: str | None
    customer_name: PersonalText
    customer_email: PersonalText
    recipient: PersonalText
    products: str = Field(description="Each product's SKU and name, one product to a line.")
    total: Decimal
    currency: str
    placed_at: datetime | None
    status: OrderStatus | None


@app.view(
    version=1,
    indexes=[("-placed_at",)],
    search=["reference", "customer_id", "customer_name", "customer_email", "recipient", "products"],
)
def order_search(cart: Details, progress: Progress, customer: ItsCustomer) -> OrderSearch | None:
    if cart is None:
        return None
    recipient = cart.ship_to.name if cart.ship_to else None
    products = (f"{line.sku or ''} {line.name or ''}".strip() for line in cart.lines)
    return OrderSearch(
        reference=cart.reference,
        customer_id=cart.customer_id,
        customer_name=customer.name if customer else recipient,
        customer_email=customer.email if customer else None,
        recipient=recipient,
        products="\n".join(dict.fromkeys(products)),
        total=cart.total,
        currency=cart.currency,
        placed_at=cart.placed_at,
        status=progress.status if progress else None,
    )


def _declined(progress: OrderProgress | None) -> bool:
    """A decline leaves nothing in the ledger, so it is known from the order's failure."""
    failure = progress.failure if progress else None
    return failure is not None and (failure.step, failure.reason) == ("processing", "rejected")


def _is_complete(
    progress: OrderProgress, payment: Payment | None, shipment: Shipment | None
) -> bool:
    if progress.status is OrderStatus.COMPLETE:
        return payment is not None and shipment is not None
    if progress.status is not OrderStatus.FAILED:
        return False
    if payment is None:
        # An order that got as far as shipping had been paid for, so its refund is on the way.
        return not (progress.failure and progress.failure.step == "post_processing")
    return payment.status == "refunded" and (shipment is None or shipment.status == "cancelled")
