"""A checkout that calls two outside services: a card gateway and a rate-limited warehouse."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from typing import Literal

import httpx
from pydantic import BaseModel, Field

from orderloom import App, Conflict, Context, KeepWaiting, Reject, RetryAfter, RetryPolicy


class Basket(BaseModel):
    sku: str
    amount: Decimal = Field(gt=0)
    card: str = Field(description="The gateway's token for a card, never its number.")


class Charge(BaseModel):
    id: str
    status: Literal["succeeded", "challenged"]
    client_secret: str | None = None


class ChargeEvent(BaseModel):
    id: str
    order_id: str
    charge_id: str
    status: Literal["processing", "succeeded", "failed"]


@asynccontextmanager
async def services() -> AsyncIterator[httpx.AsyncClient]:
    url = os.environ.get("SERVICES_URL", "http://127.0.0.1:8001")
    # The steps' own timeouts apply.
    async with httpx.AsyncClient(base_url=url, timeout=None, trust_env=False) as client:
        yield client


app = App(lifespan=services)
checkout = app.flow("checkout", details=Basket)


# Exposed, so that the shopper's browser can read the secret that opens the bank's challenge.
@checkout.step(timeout=2, retry=RetryPolicy(attempts=2, first_delay=0.2), expose=True)
async def charge(ctx: Context[Basket]) -> Charge:
    basket = ctx.details
    response = await ctx.deps.post(
        "/gateway/charges",
        json={"order_id": ctx.order_id, "amount": str(basket.amount), "card": basket.card},
        headers={"Idempotency-Key": ctx.idempotency_key},
    )
    if response.status_code == 402:
        raise Reject("card declined")
    return Charge.model_validate_json(response.raise_for_status().content)


@charge.undo
async def void(ctx: Context[Basket]) -> None:
    # After a timeout there is no charge id, and the request may not even have arrived yet.
    # Voiding its key refunds a charge that was made, and bars one that is still on its way.
    response = await ctx.deps.post("/gateway/voids", json={"key": ctx.run_key})
    response.raise_for_status()


@checkout.step(
    signal="charge_event",
    signal_timeout=15 * 60,
    when=lambda ctx: ctx.results["charge"].status == "challenged",
)
async def confirm(ctx: Context[Basket]) -> None:
    event = ChargeEvent.model_validate(ctx.signal)
    if event.charge_id != ctx.results["charge"].id or event.status == "processing":
        raise KeepWaiting
    if event.status == "failed":
        raise Reject("the card's challenge failed")


# A parcel cannot be called back. If the warehouse never answers, it may have sent one, so the
# order is held for a person. A held order can be cancelled, so ask the warehouse before you do.
@checkout.step(pivot=True, on_exhausted="hold")
async def ship(ctx: Context[Basket]) -> None:
    response = await ctx.deps.post(
        "/warehouse/parcels",
        json={"order_id": ctx.order_id, "sku": ctx.details.sku},
        headers={"Idempotency-Key": ctx.idempotency_key},
    )
    if response.status_code == 429:
        raise RetryAfter(float(response.headers["Retry-After"]))
    if response.status_code == 409:
        raise Reject("sold out")
    response.raise_for_status()


@app.router.post("/webhooks/gateway", status_code=204)
async def gateway_webhook(event: ChargeEvent) -> None:
    """The gateway holds a `service` key, and may send an event early, late or twice."""
    # An order that has ended needs no news, and an error would only make the gateway try again.
    with suppress(Conflict):
        await app.signal(
            event.order_id, "charge_event", event.model_dump(), idempotency_key=event.id
        )
