"""Ten subscriptions: eight views, a sink and a reaction."""

from typing import Annotated

from pydantic import BaseModel

from orderloom import App, One, Reaction
from orderloom.sinks import RowChange

app = App()


@app.source("item", types=["Item.v1"])
class Item(BaseModel):
    number: int


def copy(item: Annotated[Item, One()]) -> Item:
    return item


for number in range(8):
    app.view(name=f"copy_{number}")(copy)


@app.sink("copy_0")
async def send(changes: list[RowChange]) -> None:
    pass


@app.on(Item)
async def react(ctx: Reaction[Item]) -> None:
    pass
