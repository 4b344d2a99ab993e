"""A view whose function takes a millisecond of CPU for each row, whole or in two partitions."""

from time import thread_time
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, One


class Item(BaseModel):
    number: int


def slow(item: Annotated[Item, One()]) -> Item:
    done_at = thread_time() + 0.001
    while thread_time() < done_at:
        pass
    return item


def make_app(partitions: int) -> App:
    app = App()
    app.source("item", types=["Item.v1"])(Item)
    app.view(partitions=partitions)(slow)
    return app


whole, halved = make_app(1), make_app(2)
