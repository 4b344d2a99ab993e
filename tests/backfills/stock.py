"""A small app for the tests: the stock of other services, whose tables its export reads."""

import asyncio
import itertools
import json
import os
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Count, Entity, One, Personal, Sum
from orderloom.events.envelope import Event
from tests.support.waiting import eventually

APP = "tests.backfills.stock:app"

_ids = itertools.count()


class Item(BaseModel):
    n: int
    shelf: str = "a"
    keeper: Annotated[str | None, Personal()] = None


class Shelf(BaseModel):
    items: int
    total: int


class Service:
    """Another team's table, with a way to change it that gives the event to send, or to lose."""

    def __init__(self, name="stock"):
        self.name = name
        self.table = {}
        self.midway = None
        """Awaited when an export has given half of its snapshot."""
        self.answering = asyncio.Event()
        self.answering.set()

    def put(self, key, n, **more):
        version = self.table.get(key, (0, None))[0] + 1
        self.table[key] = version, None if n is None else {"n": n, **more}
        return self.event(key)

    def delete(self, key):
        return self.put(key, None)

    def event(self, key):
        version, data = self.table[key]
        text, now = data and json.dumps(data), datetime.now(UTC)
        return Event("Stocked.v1", key, version, text, now, self.name, str(next(_ids)))

    @property
    def numbers(self):
        return {key: data["n"] for key, (_, data) in self.table.items() if data}

    async def export(self, keys=None):
        await self.answering.wait()
        rows = [(key, *row) for key, row in self.table.items() if row[1]]
        for place, row in enumerate(rows):
            if place == len(rows) // 2 and keys is None and self.midway:
                await self.midway()
            yield Entity(*row)


def make_app(service=None, views=("items", "shelves"), **options):
    app = App()
    app.source("item", types=["Stocked.v1"], **options)(Item)

    def items(item: Annotated[Item, One()]) -> Item:
        return item

    def again(item: Annotated[Item, One()]) -> Item:
        return item

    def shelves(
        items: Annotated[int, Count(Item, by="shelf")],
        total: Annotated[int, Sum(Item, "n", by="shelf")],
    ) -> Shelf:
        return Shelf(items=items, total=total)

    for function in (items, again, shelves):
        if function.__name__ in views:
            app.view(function)
    if service:
        app.export(Item)(service.export)
    return app


async def numbers(books, view="items"):
    return {key: row["n"] for key, row in (await books.rows(view)).items()}


async def settled(books):
    """Wait until the backfills have ended, and the views have them and no doubts."""

    async def is_idle():
        return "item" in await books.runtime.backfills.herald.states() and (
            not await books.runtime.backfills.jobs.is_busy()
        )

    await eventually(is_idle)
    await books.settle()


async def staleness(books, view="items"):
    """Why its answers are not fresh, once lag is not the reason."""

    async def reason():
        page = await books.views.rows(view)
        assert page.fresh == (page.stale_because is None)
        return page.stale_because != "lag" and [page.stale_because]

    await books.settle()
    return (await eventually(reason))[0]


def __getattr__(name):
    """`app`, for a process of its own. Its export reads the table `stock` at STOCK_URL."""
    if name != "app":
        raise AttributeError(name)
    app = make_app()

    @app.export(Item, database_url=os.environ["STOCK_URL"])
    async def stock(db):
        async for key, n in db.cursor("SELECT key, n FROM stock ORDER BY n"):
            # A test holds this lock to keep an export in the middle.
            if n == 3000:
                await db.execute("SELECT pg_advisory_xact_lock(1)")
            yield Entity(key, None, {"n": n})

    return app
