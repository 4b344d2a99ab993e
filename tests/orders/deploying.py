"""An app before and after a deploy, for real processes. `VERSIONS` says which it has."""

import os
from pathlib import Path

from pydantic import BaseModel

from orderloom import App, Reject

APP = "tests.orders.deploying:app"
VERSIONS = os.environ.get("VERSIONS", "1,2").split(",")


class Sale(BaseModel):
    number: int


def note(work, ctx):
    with Path("record").open("a") as record:
        record.write(f"{ctx.order_id} {work} {ctx.run_key}\n")


async def charge(ctx):
    note("charge", ctx)


async def refund(ctx):
    note("refund", ctx)


async def review(ctx):
    note("review", ctx)


async def screen(ctx):
    note("screen", ctx)
    if ctx.details.number % 10 == 0:
        raise Reject("suspect")


async def nothing(ctx):
    pass


def define(version, timer):
    flow = app.flow("sale", details=Sale, version=version)
    flow.step(charge).undo(refund)
    flow.step(after=timer)(review)
    if version == 2 or "changed" in VERSIONS:
        flow.step(screen)
    flow.step(name="ship", signal="packed")(nothing)
    return flow


app = App()
for version, timer in {1: 14 * 86400, 2: 1}.items():
    if str(version) in VERSIONS:
        sale = define(version, timer)

traffic = app.flow("traffic", details=Sale)
traffic.step(nothing)
