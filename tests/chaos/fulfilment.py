"""A flow that runs steps in parallel, waits, amends its details and splits; and a schedule."""

import asyncio

from pydantic import BaseModel

from orderloom import Reject
from tests.chaos.gateway import call_gateway

GROUP = ["screen", "hold"]
PARCELS = ["north", "south"]
SCHEDULE = "renew"


class Purchase(BaseModel):
    reference: str
    address: str = "first"
    pauses: dict[str, float]
    reject_at: str | None = None


class Renewal(BaseModel):
    tick: int


def draw_purchase(dice, reference):
    places = [*GROUP, *PARCELS, "bill"]
    return Purchase(
        reference=reference,
        pauses={place: dice.random() / 2 for place in places},
        reject_at=dice.choice(places) if dice.random() < 0.4 else None,
    )


async def _record(ctx, work, step):
    row = ctx.order_id, work, step, ctx.fence, ctx.details.address
    await ctx.deps[0].execute("INSERT INTO deeds VALUES (DEFAULT, $1, $2, $3, $4, $5)", *row)


def _add_step(flow, name):
    async def run(ctx):
        await asyncio.sleep(ctx.details.pauses[name])
        if name == "send":
            await call_gateway(ctx, f"send {ctx.details.reference}")
        await _record(ctx, "run", name)
        if ctx.details.reject_at == name:
            raise Reject("as planned")

    async def undo(ctx):
        await _record(ctx, "undo", name)

    flow.step(name=name)(run).undo(undo)


def define(app):
    fulfil = app.flow("fulfil", details=Purchase)
    parcel = app.flow("parcel", details=Purchase)
    renewal = app.flow("renewal", details=Renewal)

    with fulfil.parallel():
        for name in GROUP:
            _add_step(fulfil, name)

    @fulfil.step(after=0.3)
    async def grace(ctx):
        ctx.amend(ctx.details.model_copy(update={"address": "amended"}))

    _add_step(parcel, "send")

    @fulfil.children(parcel)
    def parcels(ctx):
        details = ctx.details
        return {
            name: Purchase(
                reference=f"{details.reference} {name}",
                address=details.address,
                pauses={"send": details.pauses[name]},
                reject_at="send" if details.reject_at == name else None,
            )
            for name in PARCELS
        }

    @parcels.undo
    async def recall(ctx):
        await _record(ctx, "undo", "parcels")

    _add_step(fulfil, "bill")

    @renewal.step
    async def charge(ctx):
        await call_gateway(ctx, f"renew at {ctx.details.tick}")

    @app.schedule(renewal, cron="* * * * * *", name=SCHEDULE)
    def renew(tick):
        return {"subscriber": Renewal(tick=int(tick.timestamp()))}

    return fulfil
