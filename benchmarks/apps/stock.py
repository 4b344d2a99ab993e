"""One source with an export of as many entities as the table `stock` has, and a view of it."""

from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Connection, Entity, One

app = App()


@app.source("item", types=["Stocked.v1"])
class Item(BaseModel):
    name: str
    available: int


@app.export(Item)
async def stock(db: Connection) -> AsyncIterator[Entity]:
    async for key, state in db.cursor("SELECT key, state FROM public.stock", prefetch=1000):
        yield Entity(key, 1, state)


@app.view(indexes=["available"])
def items(item: Annotated[Item, One()]) -> Item:
    return item
