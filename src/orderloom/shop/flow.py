"""The checkout. Its steps commit with their transition, so each takes effect exactly once."""

from orderloom import Context
from orderloom.shop import customers, inventory, payments, shipping
from orderloom.shop.cart import Cart, ShipTo
from orderloom.shop.registry import app

checkout = app.flow("checkout", details=Cart)


with checkout.one_transaction():

    @checkout.step(transactional=True)
    async def scheduling(ctx: Context[Cart]) -> None:
        if ctx.details.customer_id:
            await customers.admit_order(ctx.db, ctx.details.customer_id, ctx.order_id)

    @checkout.step(transactional=True)
    async def pre_processing(ctx: Context[Cart]) -> None:
        await inventory.reserve(ctx.db, ctx.order_id, ctx.details.quantities)

    @checkout.step(transactional=True)
    async def processing(ctx: Context[Cart]) -> None:
        cart = ctx.details
        await payments.capture(ctx.db, ctx.order_id, cart.total, cart.currency, cart.payment_method)

    @checkout.step(transactional=True)
    async def post_processing(ctx: Context[Cart]) -> None:
        cart = ctx.details
        await shipping.create(ctx.db, ctx.order_id, cart.customer_id, cart.ship_to or ShipTo())


@scheduling.undo
async def withdraw(ctx: Context[Cart]) -> None:
    if ctx.details.customer_id:
        await customers.withdraw_order(ctx.db, ctx.details.customer_id, ctx.order_id)


@pre_processing.undo
async def release_stock(ctx: Context[Cart]) -> None:
    await inventory.release(ctx.db, ctx.order_id)


@processing.undo
async def refund(ctx: Context[Cart]) -> None:
    await payments.refund(ctx.db, ctx.order_id)


@post_processing.undo
async def cancel_shipment(ctx: Context[Cart]) -> None:
    await shipping.cancel(ctx.db, ctx.order_id)
