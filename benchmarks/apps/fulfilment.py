"""The fulfilment example with its waits cut to nothing, and a parent of many empty children."""

from pydantic import BaseModel

from examples.fulfilment.app import app, ask_for_review, grace, order, paid, parcels, shipment
from orderloom import Context

__all__ = ["Brood", "app", "paid", "parent", "prompt"]

prompt = order.next_version()
prompt.remove(grace)
prompt.step(signal_timeout=0, before=parcels)(grace)
prompt.remove(ask_for_review)
prompt.step(after=None)(ask_for_review)

from_stock = shipment.next_version()
from_stock.remove("find_seller")
from_stock.remove("track")


class Brood(BaseModel):
    size: int = 0


parent = app.flow("parent", details=Brood)
child = app.flow("child", details=Brood)


@child.step
async def nothing(ctx: Context[Brood]) -> None:
    pass


@parent.children(child)
async def split(ctx: Context[Brood]) -> dict[str, Brood]:
    return {str(number): Brood() for number in range(ctx.details.size)}
