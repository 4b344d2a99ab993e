"""An app that puts one personal value wherever a value can get: details, results and errors."""

from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Entity, KeepWaiting, Lookup, One, Personal, Reject, RetryPolicy

SECRET = "Quincestreet"
APP = "tests.web.clinic:app"


class Cart(BaseModel):
    address: Annotated[str | None, Personal(of="customer_id")]
    customer_id: str = "ann"
    item: str = "mug"


class Edit(BaseModel):
    address: Annotated[str | None, Personal()]


class Customer(BaseModel):
    name: Annotated[str | None, Personal()]


class Marked(BaseModel):
    item: str
    customer_id: str
    address: Annotated[str | None, Personal()]
    name: Annotated[str | None, Personal()]


class Unmarked(BaseModel):
    label: str
    letters: int


app = App()
order = app.flow("order", details=Cart)
refund = app.flow("refund", details=Cart)
edit = order.signal("edit", Edit)
approve = order.signal("approve", Edit, key=lambda ctx: ctx.order_id)
app.source("customer", types=["CustomerChanged.v1"])(Customer)
app.role("support", allow=["read:*", "personal:order", "cancel:order", "signal:order.edit"])


@order.step(expose=True, retry=RetryPolicy(attempts=1), on_exhausted="hold")
async def label(ctx) -> str:
    if ctx.details.item == "stuck":
        raise OSError(f"no courier for {ctx.details.address}")
    if ctx.details.item == "rejected":
        raise Reject(f"we do not ship to {ctx.details.address}")
    return f"To {ctx.details.address}"


@order.step(signal=edit)
async def amend(ctx):
    ctx.amend(ctx.details.model_copy(update={"address": ctx.received(edit).address}))
    raise KeepWaiting


@order.step(signal=approve)
async def review(ctx): ...


@refund.step(signal="paid")
async def pay(ctx): ...


@app.view(owner="customer_id", search=["item", "address", "name"], indexes=["-address"])
def marked(
    cart: Annotated[Cart, One(order.Details)],
    customer: Annotated[Customer | None, Lookup(via="cart.customer_id")],
) -> Marked:
    return Marked(**dict(cart), name=customer and customer.name)


@app.view(search=["label"])
def unmarked(cart: Annotated[Cart, One(order.Details)]) -> Unmarked:
    if cart.item == "rejected":
        raise ValueError(f"cannot print {cart.address}")
    return Unmarked(label=f"{cart.item} for {cart.address}", letters=len(cart.item))


@app.on(Customer, retry=RetryPolicy(attempts=1))
async def greet(ctx):
    raise OSError(f"no mailbox for {SECRET}")


@app.export(Customer)
async def customers(db, keys):
    yield Entity("ann", 1, Customer(name=SECRET))


@app.router.get("/api/stock")
async def get_stock() -> int:
    return 1


@app.router.put("/api/stock")
async def put_stock() -> int:
    return 1
