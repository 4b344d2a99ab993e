"""One flow for each adapter, whose step and undo write to a ledger.

In a process with STOP_AT=point and STOP_WITH=signal, the process sends itself that signal once an
order of every flow has come to that point.
"""

import asyncio
import os
import signal
import threading
import time
from contextlib import nullcontext
from functools import partial

import django
from django.conf import settings
from django.db import models
from pydantic import BaseModel
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from orderloom import App, Reject, RetryPolicy
from orderloom.db.address import parameters_of
from orderloom.db.lending.loan import Loan
from orderloom.django import Django
from orderloom.sqlalchemy import SQLAlchemy

APP = "tests.orms.app:app"
TABLE = "CREATE TABLE ledger (id serial PRIMARY KEY, order_id text, entry text)"
POINTS = ["before the write", "after the write", "before the save", "after the save", "committed"]
ONCE = RetryPolicy(attempts=1)

URL = os.environ.get("ORM_URL") or os.environ.get("ORDERLOOM_DATABASE_URL", "postgresql:///none")
where = parameters_of(URL)
if not settings.configured:
    database = {name.upper().removeprefix("DB"): value for name, value in where.items()}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"} | database}
    )
    django.setup()
Session = sessionmaker(create_engine(URL.replace("postgresql:", "postgresql+psycopg:")))
AsyncSession = async_sessionmaker(
    create_async_engine(URL.replace("postgresql:", "postgresql+asyncpg:"))
)


class Base(DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "ledger"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[str]
    entry: Mapped[str]


class DjangoEntry(models.Model):
    order_id = models.TextField()
    entry = models.TextField()

    class Meta:
        app_label = "tests"
        db_table = "ledger"


class Sale(BaseModel):
    sql: str = ""
    """What the step runs after its write."""
    fail: str = ""
    """The step that rejects the order."""


app = App()
arrived, passed = [], threading.Event()


def must_wait_at(point):
    if os.environ.get("STOP_AT") != point or passed.is_set():
        return False
    arrived.append(point)
    if len(arrived) == len(FLOWS + SHARING):
        os.kill(os.getpid(), signal.Signals[os.environ["STOP_WITH"]])
        passed.set()
    return True


def pass_blocking(point):
    if must_wait_at(point):
        passed.wait()


async def pass_awaiting(point):
    if must_wait_at(point):
        while not passed.is_set():
            await asyncio.sleep(0.01)


def surround(method, before, after):
    async def surrounded(*arguments):
        await pass_awaiting(before)
        answer = await method(*arguments)
        await pass_awaiting(after)
        return answer

    return surrounded


if os.environ.get("STOP_AT"):
    Loan.call = surround(Loan.call, "before the save", "after the save")
    for kind in Loan.__subclasses__():
        kind.commit = surround(kind.commit, None, "committed")


async def through_asyncpg(ctx, entry, sql):
    await ctx.db.execute("INSERT INTO ledger VALUES (DEFAULT, $1, $2)", ctx.order_id, entry)
    if sql:
        await ctx.db.execute(sql)


async def through_async_session(ctx, entry, sql):
    ctx.db.add(Entry(order_id=ctx.order_id, entry=entry))
    await ctx.db.flush()
    if sql:
        await ctx.db.execute(text(sql))


def through_session(ctx, entry, sql):
    ctx.db.add(Entry(order_id=ctx.order_id, entry=entry))
    if sql:
        ctx.db.flush()
        ctx.db.execute(text(sql))


def through_django(ctx, entry, sql):
    DjangoEntry.objects.create(order_id=ctx.order_id, entry=entry)
    if sql:
        with ctx.db.cursor() as cursor:
            cursor.execute(sql)


def define(name, transactional, write, *, shares):
    """If it `shares` its commit, that is with a step before it."""

    def finish(ctx):
        if ctx.details.fail == "book":
            raise Reject("no")
        return time.time()

    def book(ctx) -> float:
        pass_blocking("before the write")
        write(ctx, "booked", ctx.details.sql)
        pass_blocking("after the write")
        return finish(ctx)

    async def book_awaited(ctx) -> float:
        await pass_awaiting("before the write")
        await write(ctx, "booked", ctx.details.sql)
        await pass_awaiting("after the write")
        return finish(ctx)

    async def ship(ctx):
        if ctx.details.fail == "ship":
            raise Reject("no")

    def note(entry):
        async def awaited(ctx):
            await write(ctx, entry, "")

        return awaited if is_async else lambda ctx: write(ctx, entry, "")

    flow, is_async = app.flow(name, details=Sale), asyncio.iscoroutinefunction(write)
    add = partial(flow.step, transactional=transactional, retry=ONCE, timeout=20)
    with flow.one_transaction() if shares else nullcontext():
        if shares:
            add(name="open")(note("opened")).undo(note("closed"))
        add(name="book")(book_awaited if is_async else book).undo(note("unbooked"))
    flow.step(ship)
    return flow


ADAPTERS = {
    "asyncpg": (True, through_asyncpg),
    "async_session": (SQLAlchemy(AsyncSession), through_async_session),
    "session": (SQLAlchemy(Session), through_session),
    "django": (Django(), through_django),
}
FLOWS = [define(name, *way, shares=False) for name, way in ADAPTERS.items()]
SHARING = [define(f"sharing_{name}", *way, shares=True) for name, way in ADAPTERS.items()]


async def ledger(db, order_id):
    rows = await db.fetch("SELECT entry FROM ledger WHERE order_id = $1 ORDER BY id", order_id)
    return [row["entry"] for row in rows]
