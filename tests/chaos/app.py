"""The app under chaos. Each step and undo records its own effect, for the checker to read."""

import asyncio
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Entity, Lookup, Many, One, OrderProgress, Reject, RetryPolicy
from orderloom.sinks import Redis
from tests.chaos import fulfilment, hazards, transfers
from tests.chaos.gateway import call_gateway
from tests.chaos.sabotage import WITHOUT, sabotage_process

TABLES = """
CREATE TABLE effects (
    id bigserial, order_id text, work text, step text, fence bigint, key text,
    at timestamptz DEFAULT clock_timestamp()
);
CREATE TABLE deeds (id bigserial, order_id text, work text, step text, fence bigint, address text);
CREATE TABLE buyers (id text PRIMARY KEY, name text, version bigint);
"""
STEPS = ["reserve", "charge", "pack", "book"]
TRANSACTIONAL = ["reserve", "book"]
PATIENT = RetryPolicy(attempts=100_000, first_delay=0.1, max_delay=0.5)
ANSWERING = Path("answering")
"""The flow `hanging` hangs until this file is in the run's folder."""

sabotage_process()


class Sale(BaseModel):
    reference: str
    buyer_id: str
    pause: float
    reject_at: str | None = None


@asynccontextmanager
async def lifespan():
    yield (await app.runtime()).db, asyncio.get_running_loop()


app = App(lifespan=lifespan)
sale = app.flow("sale", details=Sale)


@app.source("entry", types=["Entered.v1"])
class Entry(BaseModel):
    order_id: str
    what: str


@app.source("buyer", types=["BuyerChanged.v1"])
class Buyer(BaseModel):
    name: str


@app.export(Entry)
async def all_entries(db):
    for row in await db.fetch("SELECT * FROM effects WHERE step = ANY ($1)", TRANSACTIONAL):
        entry = Entry(order_id=row["order_id"], what=f"{row['work']} {row['step']}")
        yield Entity(row["key"], 1, entry)


@app.export(Buyer)
async def all_buyers(db):
    for key, name, version in await db.fetch("SELECT * FROM buyers"):
        yield Entity(key, version, Buyer(name=name))


def effect(work, step):
    async def perform(ctx):
        db = ctx.db if step in TRANSACTIONAL else ctx.deps[0]
        if step not in TRANSACTIONAL:
            await asyncio.sleep(ctx.details.pause)
        if step == "charge":
            await call_gateway(ctx, f"{work} the charge for {ctx.details.reference}")
        await db.execute(
            "INSERT INTO effects VALUES (DEFAULT, $1, $2, $3, $4, $5)",
            ctx.order_id,
            work,
            step,
            ctx.fence,
            ctx.idempotency_key,
        )
        if step in TRANSACTIONAL:
            entry = Entry(order_id=ctx.order_id, what=f"{work} {step}")
            await app.publish(entry, type="Entered.v1", key=ctx.idempotency_key, version=1, db=db)
        if work == "run" and ctx.details.reject_at == step:
            raise Reject("as planned")

    def perform_in_thread(ctx):
        asyncio.run_coroutine_threadsafe(perform(ctx), ctx.deps[1]).result()

    return perform_in_thread if step == "pack" else perform


# The steps keep the default retry, which is what has to outlast the outages.
retry = {"retry": RetryPolicy(attempts=2)} if WITHOUT == "retries" else {}
for name in STEPS:
    step = sale.step(name=name, transactional=name in TRANSACTIONAL, **retry)
    step(effect("run", name)).undo(retry=PATIENT)(effect("undo", name))


fulfil = fulfilment.define(app)
filing = hazards.define(app)
transferring = transfers.define(app)


class Call(BaseModel):
    in_thread: bool


hanging = app.flow("hanging", details=Call)


@hanging.step(retry=PATIENT, timeout=3, when=lambda ctx: ctx.details.in_thread)
def hang_in_thread(ctx):
    while not ANSWERING.exists():
        time.sleep(0.5)


@hanging.step(retry=PATIENT, timeout=3)
async def hang(ctx):
    if not ANSWERING.exists():
        await asyncio.Event().wait()


class Summary(BaseModel):
    status: str | None
    buyer_name: str | None
    entries: str


@app.view(version=1)
def summaries(
    details: Annotated[Sale | None, One(sale.Details)],
    progress: Annotated[OrderProgress | None, One(sale.Progress)],
    entries: Annotated[list[Entry], Many(by="order_id")],
    buyer: Annotated[Buyer | None, Lookup(via="details.buyer_id")],
) -> Summary:
    return Summary(
        status=progress.status if progress else None,
        buyer_name=buyer.name if buyer else None,
        entries=",".join(sorted(entry.what for entry in entries)),
    )


if redis_url := os.environ.get("ORDERLOOM_CHAOS_REDIS"):
    app.sink(summaries, Redis(redis_url))
