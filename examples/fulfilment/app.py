"""An order from checkout to the review request: it waits, changes, and splits into parcels."""

import hashlib
import hmac
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated

from fastapi import Header, HTTPException, Request
from pydantic import BaseModel, ValidationError

from examples.fulfilment.models import (
    Accepted,
    Cart,
    Declined,
    Line,
    NewAddress,
    Offer,
    Paid,
    Parcel,
    value_of,
)
from examples.fulfilment.standins import SUBSCRIBERS, Services
from orderloom import App, Context, KeepWaiting, One, OrderProgress, Personal, Reject, RetryAfter

WEBHOOK_SECRET = os.environ.get("WEBHOOK_SECRET") or secrets.token_hex()


@asynccontextmanager
async def services() -> AsyncIterator[Services]:
    yield Services()


app = App(lifespan=services)
order = app.flow("order", details=Cart)
shipment = app.flow("shipment", details=Parcel)
offer = app.flow("offer", details=Offer)

Ordering = Context[Cart, Services]
Shipping = Context[Parcel, Services]
Offering = Context[Offer, Services]

accepted = offer.signal("accepted", Accepted)
declined = offer.signal("declined", Declined)


@offer.step
async def ask_seller(ctx: Offering) -> None:
    await ctx.deps.sellers.offer(ctx.details.seller, ctx.order_id)


@ask_seller.undo
async def withdraw(ctx: Offering) -> None:
    await ctx.deps.sellers.call_off(ctx.order_id)


@offer.step(
    signal=(accepted, declined), signal_timeout=timedelta(days=1), late_after=timedelta(hours=4)
)
async def answer(ctx: Offering) -> None:
    if ctx.signal_name == "declined":
        raise Reject(ctx.received(declined).reason)


@shipment.children(offer, until="complete", when=lambda ctx: ctx.details.warehouse == "market")
async def find_seller(ctx: Shipping) -> dict[str, Offer]:
    lines = ctx.details.lines
    sellers = await ctx.deps.sellers.best_first(lines)
    return {seller: Offer(seller=seller, lines=lines) for seller in sellers}


@find_seller.undo
async def call_off_seller(ctx: Shipping) -> None:
    for each in ctx.result(find_seller).values():
        if each.status == "COMPLETE":
            await ctx.deps.sellers.call_off(each.id)


# The service in labels/ is written in TypeScript.
if labels_url := os.environ.get("LABELS_URL"):
    shipment.remote(
        "label",
        url=labels_url,
        secret=os.environ["LABELS_SECRET"],
        input=lambda ctx: {"address": ctx.details.address},
        result=str,
        undo=True,
        timeout=10,
        expose=True,
    )


@shipment.step(pivot=True)
async def hand_over(ctx: Shipping) -> None:
    parcel = ctx.details
    if not await ctx.deps.carrier.collect(parcel.warehouse, parcel.address, ctx.idempotency_key):
        raise Reject(f"the warehouse {parcel.warehouse} cannot ship")


# The parcel has left, so giving up cannot undo anything. The shipment then asks for a person.
@shipment.step(late_after=timedelta(days=3))
async def track(ctx: Shipping) -> None:
    if await ctx.deps.carrier.has_delivered(ctx.order_id):
        return
    if ctx.now - ctx.reached_at > timedelta(days=7):
        raise Reject("the carrier has not delivered in a week")
    raise RetryAfter(timedelta(hours=6))


with order.parallel():

    @order.step
    async def screen(ctx: Ordering) -> None:
        if await ctx.deps.fraud.is_suspect(ctx.details.customer_id):
            raise Reject("the order looks like fraud")

    @order.step
    async def reserve(ctx: Ordering) -> dict[str, list[Line]]:
        return await ctx.deps.stock.reserve(ctx.details.lines, ctx.idempotency_key)


@reserve.undo
async def release(ctx: Ordering) -> None:
    await ctx.deps.stock.release(ctx.run_key)


@order.step(expose=True)
async def authorise(ctx: Ordering) -> str:
    amount = value_of(ctx.details.lines)
    return await ctx.deps.gateway.authorise(amount, ctx.order_id, ctx.idempotency_key)


@authorise.undo
async def void(ctx: Ordering) -> None:
    await ctx.deps.gateway.void(ctx.run_key)


# The gateway knows the payment's id and not the order's, so that is the signal's key.
paid = order.signal("paid", Paid, key=lambda ctx: ctx.result(authorise))
edit = order.signal("edit", NewAddress)


@order.step(signal=paid, signal_timeout=timedelta(minutes=15))
async def confirm(ctx: Ordering) -> None:
    if ctx.received(paid).status == "failed":
        raise Reject("the card was declined")


@order.step(signal=edit, signal_timeout=timedelta(minutes=30), on_timeout="continue")
async def grace(ctx: Ordering) -> None:
    ctx.amend(ctx.details.model_copy(update={"address": ctx.received(edit).address}))
    raise KeepWaiting


# This step has no undo. So once a parcel has left, the order can no longer be cancelled.
@order.children(shipment, on_failure="continue")
async def parcels(ctx: Ordering) -> dict[str, Parcel]:
    cart = ctx.details
    return {
        warehouse: Parcel(
            customer_id=cart.customer_id, address=cart.address, lines=lines, warehouse=warehouse
        )
        for warehouse, lines in ctx.result(reserve).items()
    }


@order.step(expose=True)
async def settle(ctx: Ordering) -> Decimal:
    """Refund the parcels that did not leave. If none did, the whole order is undone instead."""
    failed = [key for key, parcel in ctx.result(parcels).items() if parcel.status == "FAILED"]
    if len(failed) == len(ctx.result(parcels)):
        raise Reject("no parcel could be sent")
    refund = value_of([line for key in failed for line in ctx.result(reserve)[key]])
    if refund:
        await ctx.deps.gateway.refund(refund, ctx.idempotency_key)
    return refund


@order.step(after=timedelta(days=14))
async def ask_for_review(ctx: Ordering) -> None:
    await ctx.deps.mailer.ask_for_review(ctx.details.customer_id, ctx.idempotency_key)


@app.schedule(order, cron="0 6 1 * *", timezone="UTC")
def monthly_coffee(tick: datetime) -> dict[str, Cart]:
    coffee = Line(sku="north/COFFEE", quantity=1, price=Decimal("8.00"))
    return {
        customer: Cart(customer_id=customer, address=address, lines=[coffee])
        for customer, address in SUBSCRIBERS.items()
    }


class MyOrder(BaseModel):
    customer_id: str
    address: Annotated[str | None, Personal(of="customer_id")]
    status: str
    step: str | None


@app.view(indexes=[("customer_id",)])
def my_orders(
    cart: Annotated[Cart | None, One(order.Details)],
    progress: Annotated[OrderProgress | None, One(order.Progress)],
) -> MyOrder | None:
    if not (cart and progress):
        return None
    return MyOrder(
        customer_id=cart.customer_id,
        address=cart.address,
        status=progress.status,
        step=progress.current_step,
    )


def signature_of(body: bytes) -> str:
    return hmac.new(WEBHOOK_SECRET.encode(), body, hashlib.sha256).hexdigest()


@app.public_router.post("/webhooks/gateway", status_code=202)
async def gateway_webhook(request: Request, signature: Annotated[str, Header()] = "") -> None:
    """It may come before the order knows its payment's id, and it may come twice."""
    body = await request.body()
    if not hmac.compare_digest(signature.encode(), signature_of(body).encode()):
        raise HTTPException(401, "The signature is wrong")
    try:
        news = Paid.model_validate_json(body)
    except ValidationError:
        raise HTTPException(422, "The body is not news of a payment") from None
    await paid.send(news, key=news.payment_id, idempotency_key=news.status)
