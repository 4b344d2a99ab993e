"""Shipping: an old service that cannot be changed. It knows nothing of Orderloom or of events."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import asyncpg
from fastapi import Body, FastAPI, HTTPException

TABLE = "CREATE TABLE IF NOT EXISTS parcel (ord_ref text PRIMARY KEY, dest text, st char(1))"


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as api.state.db:
        await api.state.db.execute(TABLE)
        yield


api = FastAPI(lifespan=lifespan)


@api.put("/parcels/{reference:path}")
async def send(reference: str, country: Annotated[str, Body(embed=True)]) -> None:
    if country == "ZZ":
        raise HTTPException(409, "nothing ships to ZZ")
    await api.state.db.execute(
        "INSERT INTO parcel VALUES ($1, $2, 'S') ON CONFLICT DO NOTHING", reference, country
    )


@api.delete("/parcels/{reference:path}")
async def cancel(reference: str) -> None:
    await api.state.db.execute(
        "INSERT INTO parcel VALUES ($1, NULL, 'X') ON CONFLICT (ord_ref) DO UPDATE SET st = 'X'",
        reference,
    )
