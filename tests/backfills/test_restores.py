"""Orderloom's own database, or its log, goes back. Nobody gives a command."""

import asyncio
import shutil
import subprocess
from contextlib import AsyncExitStack
from typing import Annotated

import pytest
from pydantic import BaseModel
from redis import asyncio as redis

from orderloom import App, Entity, Event, One, Personal
from orderloom.db.embedded import binaries
from orderloom.sinks import Redis
from tests.events.inputs.helpers import caught_up
from tests.sinks.app import erase, json_rows, redis_rows, until_done
from tests.support import needs
from tests.support.brokers import nats_server
from tests.support.stores import running_redis
from tests.support.waiting import eventually
from tests.views.books import connected

pytestmark = pytest.mark.slow

ROLES = "dispatcher", "processor", "relay", "projector"


class Cart(BaseModel):
    customer_id: str
    email: Annotated[str | None, Personal(of="customer_id")]


class Paid(BaseModel):
    pass


class Row(BaseModel):
    status: str
    email: str | None


def make_app(cache_url=None):
    app = App()
    order = app.flow("order", details=Cart)
    paid = order.signal("paid", Paid)

    @order.step(signal=paid)
    async def pay(ctx):
        pass

    @app.view()
    def orders(
        cart: Annotated[order.Details, One()], progress: Annotated[order.Progress, One()]
    ) -> Row:
        return Row(status=progress.status, email=cart.email)

    if cache_url:
        app.sink("orders", Redis(cache_url))
    return app, order


def dump(url):
    return subprocess.check_output([next(binaries.installed()).folder / "pg_dump", url])


@pytest.fixture
def restore(new_database):
    async def run(backup):
        url = await new_database(empty=True)
        psql = [next(binaries.installed()).folder / "psql", "-v", "ON_ERROR_STOP=1", url]
        await asyncio.to_thread(subprocess.run, psql, input=backup, check=True, capture_output=True)
        return url

    return run


@pytest.mark.parametrize("log", ["nats", "its own"])
@pytest.mark.parametrize("views_apart", [False, True])
async def test_views_and_sinks_come_to_equal_a_restored_database(
    database_url, new_database, restore, tmp_path, log, views_apart
):
    async def equals(wanted):
        assert {key: row["status"] for key, row in (await books.rows("orders")).items()} == wanted
        assert await redis_rows(cache, "orders") == await json_rows(books, "orders")
        return (await app.rows("orders")).fresh

    async with AsyncExitStack() as stack:
        enter, settings = stack.enter_async_context, {}
        if log == "nats":
            settings["broker_url"] = (await enter(nats_server(tmp_path))).url
        if views_apart:
            settings["read_database_url"] = await new_database()
        server = await enter(running_redis(needs.program("redis-server"), tmp_path / "redis"))
        cache = await enter(redis.Redis.from_url(server.url, decode_responses=True))
        app, order = make_app(server.url)

        async with connected(app, database_url, **settings) as books, books.running(*ROLES):
            kept = await order.submit(Cart(customer_id="ann", email="ann@example.com"))
            await app.get(kept.id, wait=30)
            await eventually(lambda: equals({kept.id: "IN_PROGRESS"}))
            backup = await asyncio.to_thread(dump, database_url)
            lost = [
                await order.submit(Cart(customer_id="ann", email="ann@example.com")) for _ in "12"
            ]
            for each in (kept, *lost):
                await app.signal(each.id, "paid", {})
            await eventually(lambda: equals({each.id: "COMPLETE" for each in (kept, *lost)}))

        restored = await restore(backup)
        async with (
            connected(app, restored, node_timeout=3, **settings) as books,
            books.running(*ROLES),
        ):
            await app.cancel(kept.id)
            await eventually(lambda: equals({kept.id: "FAILED"}), timeout=60)
            await until_done(await erase(books, "ann"))
            assert "ann@example.com" not in str(await redis_rows(cache, "orders"))


class Price(BaseModel):
    amount: int


def priced(*, export=True):
    app = App()
    app.source("price", types=["Priced.v1"])(Price)

    @app.view()
    def prices(price: Annotated[Price, One()]) -> Price:
        return price

    async def table(db):
        for key, version, amount in await db.fetch("TABLE public.prices"):
            yield Entity(key, version, {"amount": amount})

    if export:
        app.export(Price)(table)
    return app


async def price(app, key):
    async with app.transaction() as db:
        await db.execute("INSERT INTO public.prices VALUES ($1, 1, 5)", key)
        await app.publish(Price(amount=5), type="Priced.v1", key=key, version=1, db=db)


@pytest.fixture
async def shop(db):
    await db.execute("CREATE TABLE public.prices (key text, version int, amount int)")
    return db.url


async def test_events_that_a_restored_log_has_lost_unread_are_published_again(
    shop, new_database, restore
):
    app, log = priced(), await new_database()
    async with connected(app, shop, broker_url=log) as books:
        await books.runtime.backfills.declare()
        await books.runtime.new_relay().drain()
        backup = dump(log)
        await price(app, "lost")
        await books.runtime.new_relay().drain()
    async with connected(app, shop, broker_url=await restore(backup)) as books, books.running():
        # This takes the lost one's position, so the log is as long as it was.
        await price(app, "later")

        async def has_both():
            return (await books.rows("prices")).keys() == {"lost", "later"}

        await eventually(has_both)


async def test_events_that_a_restored_broker_has_lost_unread_are_published_again(shop, tmp_path):
    app, store, backup = priced(), tmp_path / "nats/jetstream", tmp_path / "backup"

    async def relay(key):
        async with connected(app, shop, broker_url=server.url) as books:
            await price(app, key)
            await books.runtime.new_relay().drain()
        await asyncio.sleep(0.5)
        server.kill()

    async with nats_server(tmp_path) as server:
        await relay("kept")
        shutil.copytree(store, backup)
        await server.start()
        await relay("lost")
        shutil.rmtree(store)
        backup.rename(store)
        await server.start()
        async with connected(app, shop, broker_url=server.url) as books, books.running():

            async def has_both():
                return (await books.rows("prices")).keys() == {"kept", "lost"}

            await eventually(has_both)


@pytest.mark.parametrize("has_export", [False, True])
async def test_an_input_whose_events_a_restored_broker_has_lost_unread_is_not_whole_until_mended(
    database_url,
    their_nats,
    tmp_path,
    has_export,
):
    app, folder, table = priced(export=False), tmp_path / "ours", []
    store, backup = folder / "nats/jetstream", folder / "backup"
    if has_export:
        app.export(Price)(lambda: [Entity(key, 1, {"amount": 5}) for key in table])

    @app.input("shop", url=their_nats.url, topics=["payments"], types=["Priced.v1"], direct=True)
    def read(message):
        return Event(type="Priced.v1", key=message.value, version=1, data={"amount": 5})

    async def relay(key):
        async with connected(app, database_url, broker_url=server.url) as books:
            table.append(key)
            await their_nats.send("payments", key)
            async with books.running("relay"):
                await caught_up(books.runtime)
            await books.runtime.new_relay().drain()
        await asyncio.sleep(0.5)
        server.kill()

    async def rows_while(stale_because):
        page = await app.rows("prices")
        return page.stale_because == stale_because and {row["key"] for row in page.items}

    folder.mkdir()
    async with nats_server(folder) as server:
        await relay("kept")
        shutil.copytree(store, backup)
        await server.start()
        await relay("lost")
        shutil.rmtree(store)
        backup.rename(store)
        await server.start()
        async with connected(app, database_url, broker_url=server.url) as books, books.running():
            if not has_export:
                assert await eventually(lambda: rows_while("not_whole")) == {"kept"}
                [status] = await books.runtime.backfills.statuses()
                assert "orderloom inputs rewind shop" in status.remedy
                await books.runtime.inputs.rewind("shop")
            assert await eventually(lambda: rows_while(None)) == {"kept", "lost"}


async def test_a_source_without_an_export_is_not_whole_after_a_restore(shop, new_database, restore):
    app, log = priced(export=False), await new_database()
    async with connected(app, shop, broker_url=log) as books, books.running():
        await price(app, "kept")
        await books.settle()
        backup = await asyncio.to_thread(dump, shop)
        await price(app, "lost")
        await books.settle()
    async with (
        connected(app, await restore(backup), broker_url=log, node_timeout=2) as books,
        books.running(),
    ):

        async def is_not_whole():
            return (await app.rows("prices")).stale_because == "not_whole"

        await eventually(is_not_whole)


async def test_a_copy_does_not_overrule_a_database_that_still_publishes(
    shop, new_database, restore, caplog
):
    app, log = priced(), await new_database()
    async with connected(app, shop, broker_url=log) as books, books.running():
        await price(app, "a")
        await books.settle()
        copy = await restore(await asyncio.to_thread(dump, shop))
        async with connected(priced(), copy, broker_url=log) as other:
            await other.runtime.new_relay().drain()
            assert await other.runtime.backfills.jobs.latest() == {}
    errors = [str(vars(each)) for each in caplog.records if each.levelname == "ERROR"]
    assert any("DELETE FROM orderloom.producer" in each for each in errors)
