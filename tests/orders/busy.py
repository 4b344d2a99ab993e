"""An app for real processes on a busy day. Its steps write what they do to a file."""

import asyncio
import json
import os
import threading
import time
from pathlib import Path

from pydantic import BaseModel

from orderloom import App, RetryPolicy

APP = "tests.orders.busy:app"
TIMEOUT = 2
KEYS = 250
ONCE = RetryPolicy(attempts=1, first_delay=0.01, max_delay=0.01)


class Job(BaseModel):
    who: str = ""
    seconds: float = 0
    gate: str = ""
    """A file that the step waits for."""


def note(ctx, moment):
    entry = {
        "id": ctx.order_id,
        "who": ctx.details.who,
        "moment": moment,
        "at": time.time(),
        "pid": os.getpid(),
        "fence": ctx.fence,
    }
    with Path("record").open("a") as record:
        record.write(json.dumps(entry) + "\n")


def read_record(folder, moment=None):
    path = folder / "record"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if moment in (None, entry["moment"])]


async def work(ctx):
    note(ctx, "began")
    await asyncio.sleep(ctx.details.seconds)
    while ctx.details.gate and not Path(ctx.details.gate).exists():
        await asyncio.sleep(0.02)
    note(ctx, "ended")


async def hang(ctx):
    note(ctx, "began")
    await asyncio.Event().wait()


def hang_in_thread(ctx):
    note(ctx, "began")
    threading.Event().wait()


app = App()

plain = app.flow("plain", details=Job, fair_by=lambda job: job.who)
plain.step(work)

hanging = app.flow("hanging", details=Job)
hanging.step(timeout=TIMEOUT, retry=ONCE)(hang).undo(timeout=TIMEOUT, retry=ONCE)(hang)

threads = app.flow("threads", details=Job)
threads.step(timeout=0.3)(hang_in_thread)

paced = app.flow("paced", details=Job)
paced.step(limit=app.limit("erp", per_second=5))(work)

brisk = app.flow("brisk", details=Job)
brisk.step(limit=app.limit("carrier", per_second=10))(work)

paying = app.flow("paying", details=Job)
paying.step(limit=app.limit("payment", at_once=1, key=lambda ctx: ctx.details.who))(work)

ticking = app.flow("ticking", details=Job)
ticking.step(work)

if os.environ.get("WITH_SCHEDULE"):

    @app.schedule(ticking, cron="* * * * * *")
    def each_second(tick):
        return {key: Job(who=f"{tick.timestamp():.0f} {key}") for key in range(KEYS)}
