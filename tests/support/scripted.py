"""An app for real processes. An order's details script its steps, which record their own effects.

A script maps "run b" or "undo b" to a verb below. Files in the working folder open gates.
"""

import asyncio
import os
import signal
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import asyncpg
from pydantic import BaseModel

from orderloom import App, Reject, RetryPolicy

APP = "tests.support.scripted:app"
TABLE = """
CREATE TABLE effects (
    id bigserial, order_id text, work text, step text, moment text, fence bigint, pid integer
)"""
RETRY = RetryPolicy(attempts=2, first_delay=0.05, max_delay=0.2)
UNSTORABLE = {
    "nul": "a\0b",
    "surrogate": "a\ud800b",
    "nan": {"deep": [float("nan")]},
    "huge": "x" * 10_000_000,
    "object": object(),
}


class Script(BaseModel):
    do: dict[str, str] = {}


@asynccontextmanager
async def lifespan():
    url = os.environ["ORDERLOOM_DATABASE_URL"]
    async with asyncpg.create_pool(url, min_size=0, max_size=4) as pool:
        yield pool, asyncio.get_running_loop()


app = App(lifespan=lifespan)


async def record(ctx, db, work, step, moment):
    values = ctx.order_id, work, step, moment, ctx.fence, os.getpid()
    await db.execute("INSERT INTO effects VALUES (DEFAULT, $1, $2, $3, $4, $5, $6)", *values)


def die_once(ctx, work, step):
    with suppress(FileExistsError):
        Path(f"died-{ctx.order_id}-{work}-{step}").touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)


async def act(verb):
    match verb.split():
        case ["reject"]:
            raise Reject("scripted")
        case ["fail", "until", gate] if not Path(gate).exists():
            raise RuntimeError("scripted")
        case ["wait", gate]:
            while not Path(gate).exists():
                await asyncio.sleep(0.01)
        case ["sleep", seconds]:
            await asyncio.sleep(float(seconds))
        case ["return", what]:
            return UNSTORABLE[what]
        case ["raise", what]:
            raise RuntimeError(UNSTORABLE[what])
        case ["reject", what]:
            raise Reject(UNSTORABLE[what])
        case ["block"]:
            time.sleep(1000)
        case ["spin"]:
            while True:
                pass
        case ["deaf"]:
            while True:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(1000)
        case ["exit"]:
            sys.exit(3)
        case ["cancelled"]:
            raise asyncio.CancelledError
        case ["die"]:
            os.kill(os.getpid(), signal.SIGKILL)
    return None


def scripted(work, step, *, transactional=False, thread=False):
    async def perform(ctx):
        pool, _ = ctx.deps
        verb = ctx.details.do.get(f"{work} {step}", "")
        if verb == "die before":
            die_once(ctx, work, step)
        await record(ctx, pool, work, step, "began")
        result = await act(verb)
        await record(ctx, ctx.db if transactional else pool, work, step, "done")
        if verb == "die after":
            die_once(ctx, work, step)
        return result

    def perform_in_thread(ctx):
        return asyncio.run_coroutine_threadsafe(perform(ctx), ctx.deps[1]).result()

    return perform_in_thread if thread else perform


def add_step(flow, name, *, thread=False, **options):
    kind = {"thread": thread, "transactional": options.get("transactional", False)}
    step = flow.step(name=name, retry=RETRY, **options)(scripted("run", name, **kind))
    step.undo(retry=RETRY)(scripted("undo", name, **kind))


saga = app.flow("saga", details=Script)
add_step(saga, "a")
add_step(saga, "b", thread=True)
add_step(saga, "c", transactional=True)
add_step(saga, "d")

hasty = app.flow("hasty", details=Script)
add_step(hasty, "a", timeout=1.5)

paying = app.flow("paying", details=Script)
add_step(paying, "a")
add_step(paying, "confirm", signal="paid", signal_timeout=1.5)

shipping = app.flow("shipping", details=Script)
add_step(shipping, "a")
add_step(shipping, "ship", pivot=True)
add_step(shipping, "notify")
