"""A small app for the tests: invoices with their payments and their customer."""

import asyncio
import itertools
import json
import os
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from orderloom import App, Entity, Lookup, Many, One, Personal
from orderloom.events.envelope import Event
from orderloom.events.sources.snapshots import write_snapshot
from orderloom.roles.node import running_node
from tests.support.api import api_client
from tests.support.northwind import view_rows
from tests.support.processes import API_KEY
from tests.support.waiting import eventually

APP = "tests.views.books:app"

_ids = itertools.count()


class Invoice(BaseModel):
    customer_id: str | None = None
    total: Decimal
    note: str | None = None


class Payment(BaseModel):
    invoice_id: str
    amount: Decimal


class Customer(BaseModel):
    name: Annotated[str | None, Personal()]


class Balance(BaseModel):
    customer_id: str | None
    customer_name: str | None
    note: str | None
    due: Decimal | None
    paid: list[Decimal]
    complete: bool


class CountedBalance(Balance):
    payments: int


def make_app(*, versions=(1,), before_row=None, truth=None, committing=None):
    """`before_row(invoice, customer)` may raise. `truth` is what exports yield, by model."""
    app = App()
    app.source("invoice", types=["InvoiceIssued.v1"])(Invoice)
    app.source("payment", types=["PaymentCaptured.v1", "PaymentRefunded.v1"])(Payment)
    app.source("customer", types=["CustomerChanged.v1"])(Customer)
    options = {
        "name": "balances",
        "indexes": [("customer_id", "-due"), "due"],
        "search": ["customer_name", "note"],
    }

    def balances(
        invoice: Annotated[Invoice | None, One()],
        payments: Annotated[list[Payment], Many(by="invoice_id")],
        customer: Annotated[Customer | None, Lookup(via="invoice.customer_id")],
    ) -> Balance | None:
        if before_row:
            before_row(invoice, customer)
        paid = [payment.amount for payment in payments]
        return Balance(
            customer_id=invoice and invoice.customer_id,
            customer_name=customer and customer.name,
            note=invoice and invoice.note,
            due=invoice and invoice.total - sum(paid),
            paid=paid,
            complete=bool(invoice and customer),
        )

    def counted(
        invoice: Annotated[Invoice | None, One()],
        payments: Annotated[list[Payment], Many(by="invoice_id")],
        customer: Annotated[Customer | None, Lookup(via="invoice.customer_id")],
    ) -> CountedBalance | None:
        return CountedBalance(**dict(balances(invoice, payments, customer)), payments=len(payments))

    for version in versions:
        app.view(version=version, **options)(balances if version == 1 else counted)
    for model, entities in (truth or {}).items():
        _export(app, model, entities, committing or asyncio.Lock())
    return app


def _export(app, model, entities, committing):
    @app.export(model)
    async def export():
        async with committing:
            snapshot = list(entities.items())
        for key, (version, data) in snapshot:
            yield Entity(key, version, data)


def __getattr__(name):
    """`app`, for a process of its own, with the versions that BOOKS_VERSIONS names."""
    if name != "app":
        raise AttributeError(name)
    return make_app(versions=json.loads(os.environ.get("BOOKS_VERSIONS", "[1]")))


def event(event_type, key, version, data):
    text = None if data is None else json.dumps(data)
    return Event(event_type, key, version, text, datetime.now(UTC), "tests", str(next(_ids)))


def invoice(key, version=1, total=100, customer_id="ada", **more):
    data = {"customer_id": customer_id, "total": str(total), **more}
    return event("InvoiceIssued.v1", key, version, data)


def payment(key, invoice_id, version=1, amount=10):
    data = {"invoice_id": invoice_id, "amount": str(amount)}
    return event("PaymentCaptured.v1", key, version, data)


def customer(key, name, version=1):
    return event("CustomerChanged.v1", key, version, {"name": name})


class Books:
    """An app, connected."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.views = runtime.views
        self.dead_letters = runtime.subscriptions.dead_letters
        self.db = runtime.read_db

    def running(self, *roles):
        return running_node(self.runtime, roles or ["relay", "projector"])

    async def send(self, *events):
        """Put them on the log, and wait until they have been applied."""
        await self.runtime.log.append(events)
        await self.settle()

    async def publish(self, *events):
        """Write them to the outbox."""
        await self.runtime.db.execute(
            "INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload) "
            "SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::jsonb[])",
            *zip(*((e.type, e.key, e.version, e.data) for e in events), strict=True),
        )

    async def settle(self):
        async def settled():
            waiting = await self.runtime.db.fetchval("SELECT count(*) FROM orderloom.outbox")
            return not waiting and await self.views.caught_up()

        await eventually(settled, timeout=90, every=0.01)

    async def rows(self, view="balances", **query):
        return {row["key"]: row for row in await view_rows(self.runtime, view, **query)}

    async def status(self, view="balances"):
        return await self.views.status(view)

    async def letters(self):
        return (await self.dead_letters.page(limit=500)).items

    def client(self):
        return api_client(self.runtime.app)


@asynccontextmanager
async def connected(app, database_url, **settings):
    async with app.connect(database_url=database_url, api_key=API_KEY, **settings) as runtime:
        # Before the test fills its exports, which would otherwise be backfilled or not by chance.
        await runtime.backfills.declare()
        yield Books(runtime)


@asynccontextmanager
async def serving(app, database_url, **settings):
    async with connected(app, database_url, **settings) as books, books.running():
        yield books


class Producer:
    """The services' own tables, which exports read, with a way to change them and say so."""

    def __init__(self):
        self.truth = {Invoice: {}, Payment: {}, Customer: {}}
        self.committing = asyncio.Lock()

    def change(self, *events):
        """Returns the events, for the test to publish or to lose."""
        models = {model.__name__: model for model in self.truth}
        for each in events:
            model = next(models[name] for name in models if each.type.startswith(name))
            self.truth[model][each.key] = each.version, each.data
        return events


async def export(books, source, folder):
    runtime, path = books.runtime, folder / f"{source}.jsonl"
    entities = runtime.app.sources.export_named(source, runtime.settings)
    chunks = write_snapshot(entities, runtime.db, runtime.log)
    path.write_bytes(b"".join([chunk async for chunk in chunks]))
    return path
