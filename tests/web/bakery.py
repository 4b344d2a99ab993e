"""Two flows whose models share their class names."""

from typing import Annotated

from pydantic import BaseModel, create_model

from orderloom import App, One, OrderProgress

APP = "tests.web.bakery:app"

app = App()


class Details(BaseModel):
    flavour: str
    reference: str
    candles: int = 0


class Paid(BaseModel):
    cents: int


cake = app.flow("cake", details=Details)
paid = cake.signal("paid", Paid, key=lambda ctx: ctx.details.reference)


@cake.step(signal=paid, expose=True)
async def bake(ctx) -> int:
    return ctx.received(paid).cents


class Cake(BaseModel):
    status: str


@app.view()
def cakes(progress: Annotated[OrderProgress | None, One(cake.Progress)]) -> Cake | None:
    return progress and Cake(status=progress.status)


bread = app.flow("rye-bread", details=create_model("Details", grams=int))
bread.step(name="bake", signal=bread.signal("paid", create_model("Paid", voucher=str)))(
    lambda ctx: None
)
bread.step(name="hand_over", signal="picked up")(lambda ctx: None)
