"""An app whose entities take about thirty times more memory as models than as JSON."""

from typing import Annotated

from pydantic import BaseModel

from orderloom import App, One

app = App()


class Item(BaseModel):
    sku: str


@app.source("basket", types=["Basket.v1"])
class Basket(BaseModel):
    items: list[Item]


class Count(BaseModel):
    items: int


@app.view(version=1)
def counts(basket: Annotated[Basket, One()]) -> Count:
    return Count(items=len(basket.items))
