"""Apps for processes of their own: a view with partitions, and ten subscriptions."""

import os
import time
from pathlib import Path
from typing import Annotated

from orderloom import App, One
from tests.views import books
from tests.views.books import Invoice

BUILDERS = Path("builders")


def partitioned(app, partitions):
    """As if each of the app's views had been declared with `partitions=`."""
    for view in app.views:
        vars(view)["partitions"] = partitions
    return app


def note_builder(invoice, customer):
    with BUILDERS.open("a") as file:
        file.write(f"{os.getpid()}\n")
    if "ORDERLOOM_SLOW_UNTIL_HELPED" in os.environ and len(set(BUILDERS.read_text().split())) == 1:
        time.sleep(0.1)


app = partitioned(books.make_app(before_row=note_builder), 4)


def make_ten(calls):
    ten = App()
    ten.source("invoice", types=["InvoiceIssued.v1"])(Invoice)

    def copy(invoice: Annotated[Invoice, One()]) -> Invoice:
        return invoice

    async def send(changes):
        pass

    async def react(ctx):
        calls.append(ctx.key)

    for number in range(6):
        ten.view(name=f"view_{number}")(copy)
    for number in range(3):
        ten.sink(f"view_{number}")(send)
    ten.on(Invoice)(react)
    return ten
