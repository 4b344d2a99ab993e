"""A small app for the tests: notes that belong to customers, in two versions of one view."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import httpx
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from orderloom import App, Lookup, One, Personal
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.support.processes import API_KEY
from tests.support.waiting import eventually
from tests.views.books import event


class Part(BaseModel):
    sku: str
    price: Decimal


class Note(BaseModel):
    customer_id: str | None = None
    text: str = ""
    price: Decimal | None = None
    at: datetime | None = None
    tags: list[str] = []
    sizes: list[Decimal] | None = None
    parts: list[Part] = []
    more: dict[str, int | str] = {}


class Customer(BaseModel):
    name: Annotated[str | None, Personal()]


class Row(Note):
    name: str | None


class LoudRow(Row):
    loud: str


def make_app(*, versions=(1,), **options):
    """Version 2 has one more field, and no row for a draft."""
    app = App()
    app.source("note", types=["Note.v1"])(Note)
    app.source("customer", types=["CustomerChanged.v1"])(Customer)
    ItsCustomer = Annotated[Customer | None, Lookup(via="note.customer_id")]

    def notes(note: Annotated[Note, One()], customer: ItsCustomer) -> Row:
        return Row(**dict(note), name=customer and customer.name)

    def loud(note: Annotated[Note, One()], customer: ItsCustomer) -> LoudRow | None:
        row = LoudRow(**dict(notes(note, customer)), loud=note.text.upper())
        return None if note.text == "draft" else row

    defaults = {
        "owner": "customer_id",
        "search": ["text", "name", "tags"],
        "indexes": ["-at", "customer_id"],
    }
    for version in versions:
        define = app.view(name="notes", version=version, **defaults | options)
        define(notes if version == 1 else loud)
    return app


def note(key, text="", customer_id="ada", version=1, **more):
    return event("Note.v1", key, version, {"text": text, "customer_id": customer_id, **more})


def gone(key, version):
    return event("Note.v1", key, version, None)


async def json_rows(books, view="notes"):
    """As the API and the stores write them."""
    return to_jsonable_python(await books.rows(view))


async def keys_of(books, **query):
    return list(await books.rows("notes", **query))


async def sink_status(books, name):
    return next(each for each in await books.views.sinks.statuses() if each.name == name)


async def reaches(books, name, state):
    async def reached():
        status = await sink_status(books, name)
        return status.state == state and status

    return await eventually(reached, timeout=60)


async def erase(books, person):
    """Ask for it, and return how to get its report."""
    async with books.client() as client:
        answer = await client.post("/api/erasures", json={"person": person})
    assert answer.is_success, answer.text

    async def report():
        async with books.client() as client:
            return (await client.get(f"/api/erasures/{answer.json()['id']}")).json()

    return report


async def until_done(report):
    async def done():
        return (await report())["state"] == "done"

    await eventually(done, timeout=90)


async def redis_rows(cache, view="notes"):
    keys = await cache.keys(f"{view}:*")
    values = await cache.mget(keys) if keys else []
    return {
        k.removeprefix(f"{view}:"): json.loads(v) for k, v in zip(keys, values, strict=True) if v
    }


async def opensearch_rows(opensearch, alias="notes"):
    answer = await opensearch.client.get(f"/{alias}/_search", params={"size": 10_000})
    assert answer.is_success, answer.text
    return {hit["_id"]: hit["_source"] for hit in answer.json()["hits"]["hits"]}


@asynccontextmanager
async def listening(app):
    """A client of the app over a real socket, since httpx's own transport cannot stream."""
    with listen("127.0.0.1", 0) as listener:
        async with (
            serving(app.asgi(), listener),
            httpx.AsyncClient(
                base_url=url_of(listener),
                headers=bearer(API_KEY),
                timeout=60,
                trust_env=False,
                limits=httpx.Limits(max_connections=None),
            ) as client,
        ):
            yield client


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Changes:
    """What has come over one stream."""

    def __init__(self):
        self.events = []
        self.rows = {}
        self.last_id = None
        self.ended = False

    async def read(self, answer):
        fields = {}
        async for line in answer.aiter_lines():
            if line:
                name, _, fields[name] = line.partition(": ")
                continue
            self.last_id = fields.get("id", self.last_id)
            if "data" in fields:
                self._take(fields.get("event", "change"), json.loads(fields["data"]))
            fields = {}
        self.ended = True

    def of_kind(self, kind):
        return [data for each, data in self.events if each == kind]

    def _take(self, kind, data):
        self.events.append((kind, data))
        if kind == "reset":
            self.rows.clear()
        elif kind == "change" and data["row"]:
            self.rows[data["key"]] = data["row"]
        elif kind == "change":
            self.rows.pop(data["key"], None)


@asynccontextmanager
async def following(client, token=API_KEY, after=None, **params):
    headers = bearer(token) | ({"Last-Event-ID": after} if after else {})
    path, changes = "/api/views/notes/changes", Changes()
    async with client.stream("GET", path, headers=headers, params=params) as answer:
        assert answer.status_code == 200, await answer.aread()
        reading = asyncio.create_task(changes.read(answer))
        try:
            await eventually(lambda: changes.last_id)
            yield changes
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
