"""The app with what release 0.2.0 added, as its manual has it. Both releases run it unchanged.

ORDERLOOM_THEIRS is another team's NATS server, and ORDERLOOM_CACHE a Redis server.
"""

import os
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import Count, Event, History, Many, Reject, RetryPolicy, Sum
from orderloom.sinks import Redis
from tests.upgrade.app import MENDED, Sale, app, sale, sales


async def note(subject, what, db=None):
    insert = "INSERT INTO notes VALUES ($1, $2)"
    if db:
        await db.execute(insert, subject, what)
    else:
        async with app.transaction() as own:
            await own.execute(insert, subject, what)


class Box(BaseModel):
    label: str


class Delivery(BaseModel):
    boxes: list[str] = []
    not_before: datetime = datetime(2020, 1, 1, tzinfo=UTC)


class Scan(BaseModel):
    place: str


box = app.flow("box", details=Box)
scanned = box.signal("scanned", Scan, key=lambda ctx: ctx.details.label)


@box.step(signal=scanned, signal_timeout=3600, transactional=True)
async def arrive(ctx) -> None:
    await note(ctx.details.label, ctx.received(scanned).place, ctx.db)


delivery = app.flow("delivery", details=Delivery)

with delivery.parallel():

    @delivery.step
    async def weigh(ctx) -> int:
        return len(ctx.details.boxes)

    @delivery.step(limit=app.limit("customs", at_once=2))
    async def declare(ctx) -> str:
        return "cleared"


@delivery.children(box, at=lambda ctx: ctx.details.not_before)
def boxes(ctx) -> dict[str, Box]:
    return {label: Box(label=label) for label in ctx.details.boxes}


@delivery.step(transactional=True)
async def close(ctx) -> None:
    done = sum(child.status == "COMPLETE" for child in ctx.result(boxes).values())
    await note(ctx.order_id, f"{done} of {ctx.result(weigh)} {ctx.result(declare)}", ctx.db)


@app.schedule(delivery, cron="0 6 1 1 *")
async def yearly(tick: datetime) -> dict[str, Delivery]:
    return {"stocktaking": Delivery()}


@app.on(sale.Progress, when=lambda progress: progress.status == "COMPLETE", transactional=True)
async def thank(ctx) -> None:
    await note(ctx.key, "thanked", ctx.db)


@app.source("tip", types=["TipGiven.v1"])
class Tip(BaseModel):
    buyer_id: str
    amount: Decimal


@app.on(Tip, retry=RetryPolicy(attempts=1))
async def share_out(ctx) -> None:
    if ctx.key == "disputed" and not MENDED.exists():
        raise Reject("not yet")
    await note(ctx.key, f"shared {ctx.state.amount}")


if theirs := os.environ.get("ORDERLOOM_THEIRS"):

    @app.input("tips", url=theirs, topics=["payments"], types=["TipGiven.v1"], direct=True)
    def tips(message) -> Event:
        body = message.json()
        if body["id"] == "odd" and not MENDED.exists():
            raise ValueError
        return Event(type="TipGiven.v1", key=body["id"], version=body["version"], data=body)


class Visit(BaseModel):
    page: str


visits = app.history("visits", {"PageSeen.v1": Visit})


class Spent(BaseModel):
    buyer_id: str
    amount: Decimal


@app.derive(sale.Details)
def spent(details: Sale) -> dict[str, Spent]:
    return {"all": Spent(buyer_id=details.buyer_id, amount=details.total)}


class Account(BaseModel):
    spent: Decimal
    sales: int
    tips: Decimal
    pages: list[str]


@app.view()
def accounts(
    amount: Annotated[Decimal, Sum(Spent, "amount", by="buyer_id")],
    count: Annotated[int, Count(Spent, by="buyer_id")],
    tips: Annotated[list[Tip], Many(by="buyer_id")],
    seen: Annotated[list[Visit], History(visits)],
) -> Account:
    tipped = sum(tip.amount for tip in tips)
    return Account(spent=amount, sales=count, tips=tipped, pages=[each.page for each in seen])


@app.sink(sales)
async def to_table(changes) -> None:
    async with app.transaction() as db:
        await db.executemany(
            "INSERT INTO copies VALUES ($1, $2, $3) ON CONFLICT (key) "
            "DO UPDATE SET status = $2, address = $3",
            [(each.key, each.row["status"], each.row["address"]) for each in changes if each.row],
        )


if cache := os.environ.get("ORDERLOOM_CACHE"):
    app.sink(accounts, Redis(cache))
