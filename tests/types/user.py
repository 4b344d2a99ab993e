"""A user's code, which type checkers must accept but for the lines that are marked as wrong."""

from dataclasses import dataclass
from typing import assert_type

from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session, sessionmaker

from orderloom import App, Child, Connection, Context, Order, OrderProgress, Reaction
from orderloom.sqlalchemy import SQLAlchemy


class Cart(BaseModel):
    cents: int


class Parcel(BaseModel):
    grams: int


class Authorisation(BaseModel):
    payment_id: str


class Paid(BaseModel):
    cents: int


@dataclass
class Deps:
    gateway: str


app = App()
order = app.flow("order", details=Cart, fair_by=lambda cart: cart.cents)
shipment = app.flow("shipment", details=Parcel)
paid = order.signal("paid", Paid, key=lambda ctx: ctx.details.cents)


@order.step
async def authorise(ctx: Context[Cart, Deps]) -> Authorisation:
    print(ctx.deps.gatewy)  # wrong: an attribute of deps
    return Authorisation(payment_id=ctx.deps.gateway)


@authorise.undo
async def void(ctx: Context[Cart]) -> None:
    assert_type(ctx.result(authorise), Authorisation)
    print(ctx.result(authorise).paymentid)  # wrong: a result's field


@order.step(transactional=SQLAlchemy(sessionmaker()), when=lambda ctx: ctx.details.cents > 0)
def reserve(ctx: Context[Cart, Deps, Session]) -> int:
    ctx.db.flush()
    return 1


@order.step(timeout=5)
async def screen(ctx: Context[Cart]) -> list[str] | None: ...


@order.step
def number(ctx: Context[Cart]) -> str:
    return ""


@order.step(signal=paid, signal_timeout=900)
async def confirm(ctx: Context[Cart, Deps]) -> None:
    assert_type(ctx.result(reserve), int)
    assert_type(ctx.result(screen), list[str] | None)
    assert_type(ctx.result(number), str)
    assert_type(ctx.result(order.next_version().step(authorise)), Authorisation)
    assert_type(ctx.received(paid), Paid)
    print(ctx.received(paid).grams)  # wrong: a field of a signal's body
    ctx.amend(Parcel(grams=1))  # wrong: amended details


@order.children(shipment)
def parcels(ctx: Context[Cart]) -> dict[str, Parcel]:
    return {"only": Parcel(grams=ctx.details.cents)}


async def weigh(ctx: Context[Parcel]) -> None: ...


async def review(ctx: Context[Cart]) -> None:
    assert_type(ctx.result(parcels), dict[str, Child])


shipment.step(weigh)
order.step(review)
order.step(weigh)  # wrong: another flow's context
order.step(timeout=5)(weigh)  # wrong: another flow's context, with options
authorise.undo(weigh)  # wrong: another flow's context in an undo


@app.on(order.Progress, when=lambda progress: progress.status == "FAILED")
async def apologise(ctx: Reaction[OrderProgress, Deps]) -> None:
    print(ctx.key, ctx.state.failure, ctx.deps.gateway)
    print(ctx.state.cents)  # wrong: a field of a reaction's state


app.on(order.Details)(apologise)  # wrong: another source's reaction
app.on(order.Details, when=lambda cart: cart.grams)  # wrong: a field in a reaction's `when`


async def use(connection: Connection, session: Session, awaited: AsyncSession) -> None:
    cart = Cart(cents=1)
    assert_type(await order.submit(cart), Order)
    assert_type(await order.submit({"cents": 1}, db=connection), Order)
    assert_type(await order.submit(cart, db=awaited), Order)
    assert_type(order.submit(cart, db=session), Order)
    assert_type(app.sync.submit(order, cart), Order)
    assert_type(app.sync.cancel("1", reason="asked for"), Order)
    assert_type(await app.refill_sink("a"), None)
    app.sync.resolve("1")  # wrong: a blocking call that lacks an argument
    await paid.send(Paid(cents=1), key="1")
    await order.submit(Parcel(grams=1))  # wrong: details in submit
    order.submit(Parcel(grams=1), db=session)  # wrong: details in submit, with db=
    app.sync.submit(order, Parcel(grams=1))  # wrong: details in a blocking submit
    await paid.send(cart, key="1")  # wrong: a signal's body
