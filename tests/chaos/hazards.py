"""Users' code that does harm: a view and a reaction that kill their process, and a locked table."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import Annotated

import asyncpg
from pydantic import BaseModel

from orderloom import Entity, One, RetryPolicy, Unavailable
from tests.support.waiting import persist

HAZARD_TABLES = """
CREATE TABLE hazards (key text PRIMARY KEY, kills text);
CREATE TABLE receipts (key text);
CREATE TABLE archive (order_id text);
"""
HAZARD_FAULTS = ["poison view", "poison reaction", "lock table"]
BYSTANDERS = 10
FILINGS = 100


class Hazard(BaseModel):
    kills: str


class Filing(BaseModel):
    pass


def _meet(hazard, place):
    if hazard.kills == place:
        os.kill(os.getpid(), signal.SIGKILL)


def define(app):
    app.source("hazard", types=["Hazard.v1"])(Hazard)

    @app.export(Hazard)
    async def all_hazards(db):
        for key, kills in await db.fetch("SELECT key, kills FROM hazards"):
            yield Entity(key, 1, Hazard(kills=kills))

    @app.view
    def hazards(hazard: Annotated[Hazard, One()]) -> Hazard:
        _meet(hazard, "view")
        return hazard

    @app.on(Hazard, transactional=True)
    async def acknowledge(ctx):
        _meet(ctx.state, "reaction")
        await ctx.db.execute("INSERT INTO receipts VALUES ($1)", ctx.key)

    filing = app.flow("filing", details=Filing)
    patient = RetryPolicy(attempts=100_000, first_delay=0.1, max_delay=0.5)

    @filing.step(transactional=True, timeout=5, retry=patient)
    async def file(ctx):
        await ctx.db.execute("INSERT INTO archive VALUES ($1)", ctx.order_id)

    return filing


async def poison(app, place):
    """One event that kills, among others that do not."""

    async def publish():
        async with app.transaction() as db:
            for number in range(BYSTANDERS + 1):
                key, kills = f"{place}-{number}", place if number == BYSTANDERS // 2 else "nothing"
                new = "INSERT INTO hazards VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
                if await db.fetchval(new, key, kills):
                    await app.publish(
                        Hazard(kills=kills), type="Hazard.v1", key=key, version=1, db=db
                    )

    await persist(publish)


async def lock_the_archive(db, filing, meanwhile):
    """Many orders wait for the table, until `meanwhile` has seen that others go on."""
    with suppress(Unavailable, asyncpg.PostgresError):
        async with db.transaction() as connection:
            await connection.execute("LOCK TABLE archive")
            for number in range(FILINGS):
                await persist(lambda number=number: filing.submit({}, id=f"filing-{number}"))
            await asyncio.sleep(2)
            await meanwhile()


async def are_dealt_with(runtime):
    """Whether the reaction has come to the end of every hazard."""
    waiting = """
        SELECT count(*) FROM hazards
        WHERE kills <> 'reaction' AND key NOT IN (SELECT key FROM receipts)
    """
    poisons = await runtime.db.fetchval("SELECT count(*) FROM hazards WHERE kills <> 'nothing'")
    return not await runtime.db.fetchval(waiting) and len(await _blamed(runtime.db)) >= poisons


async def _blamed(db):
    letters = "SELECT coalesce(row_key, entity_key, '?') FROM orderloom.subscription_dead_letters"
    return sorted(key for (key,) in await db.fetch(letters))


async def find_hazard_violations(db):
    async def column(statement):
        return sorted(value for (value,) in await db.fetch(statement))

    async def hazards_except(place):
        return await column(f"SELECT key FROM hazards WHERE kills <> '{place}'")

    rules = {
        "dead letters": (await _blamed(db), await hazards_except("nothing")),
        "rows of hazards": (
            await column("SELECT key FROM orderloom_views.hazards"),
            await hazards_except("view"),
        ),
        "receipts": (await column("SELECT key FROM receipts"), await hazards_except("reaction")),
        "filings in the archive": (
            await column("SELECT order_id FROM archive"),
            await column("SELECT id FROM orderloom.orders WHERE flow = 'filing'"),
        ),
    }
    return [
        f"the {what} are {found}, and should be {expected}"
        for what, (found, expected) in rules.items()
        if found != expected
    ]
