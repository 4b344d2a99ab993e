import asyncio
import threading
import time
from decimal import Decimal

import pytest

from orderloom import Conflict
from orderloom.sinks import Redis
from orderloom.testing import harness
from tests.sinks.app import (
    Note,
    erase,
    gone,
    make_app,
    note,
    reaches,
    sink_status,
    until_done,
)
from tests.support.processes import API_KEY
from tests.support.waiting import eventually
from tests.views.books import connected, customer, serving

NAME = "notes.warehouse"


class Warehouse:
    """Refuses everything while `down`, and any batch that has a text in `poison`."""

    def __init__(self, app):
        self.app, self.rows, self.versions = app, {}, {}
        self.down, self.poison, self.went_back = False, set(), False

        @app.sink("notes")
        async def warehouse(changes):
            if self.down:
                raise ConnectionError("no route")
            for change in changes:
                if change.row and change.row["text"] in self.poison:
                    raise ValueError(f"cannot take {change.row['name']}")
            for change in changes:
                same = self.rows.get(change.key) == change.row
                self.went_back |= change.version < self.versions.get(change.key, 0) + (not same)
                self.versions[change.key] = change.version
                self.rows[change.key] = change.row

    @property
    def held(self):
        assert not self.went_back
        return {key: row for key, row in self.rows.items() if row}


@pytest.mark.slow
async def test_a_new_sink_is_given_every_row_and_then_each_change(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(*(note(f"n{n}", price="1.50") for n in range(1200)))
        assert not await books.db.fetchval("SELECT count(*) FROM orderloom.view_changes")
    warehouse = Warehouse(make_app())
    async with serving(warehouse.app, database_url) as books:
        await books.settle()
        assert len(warehouse.held) == 1200 and warehouse.held["n1"]["price"] == Decimal("1.50")
        await books.send(gone("n1", 2), note("n2", "new", version=2), customer("ada", "Ada"))
        assert warehouse.held == await books.rows("notes") and warehouse.rows["n1"] is None

        async def is_fresh():
            return (await sink_status(books, NAME)).fresh

        await eventually(is_fresh)
        warehouse.rows.clear()
        warehouse.versions.clear()
        await books.views.sinks.refill(NAME)
        await books.settle()
        assert len(warehouse.held) == 1199


async def test_promotion_and_rollback_reach_a_function_with_rising_versions(database_url):
    async with serving(Warehouse(make_app()).app, database_url) as books:
        await books.send(note("a", "mug"), note("d", "draft"))
    warehouse = Warehouse(make_app(versions=(1, 2)))
    async with serving(warehouse.app, database_url) as books:
        await books.send(note("b", "pot"))
        await books.views.promote("notes")
        assert warehouse.rows["d"] is None and warehouse.held["a"]["loud"] == "MUG"
        await books.views.rollback("notes")
        assert warehouse.held == await books.rows("notes") and "d" in warehouse.held


@pytest.mark.slow
async def test_an_outage_makes_no_dead_letter_and_holds_up_nothing_else(database_url):
    warehouse, others, hanging = Warehouse(make_app()), {}, asyncio.Event()

    @warehouse.app.sink("notes", name="other")
    def blocking(changes):
        others.update({change.key: change.row for change in changes})

    @warehouse.app.sink("notes", timeout=0.05)
    async def slow(changes):
        await hanging.wait()

    async with serving(warehouse.app, database_url) as books:
        await books.send(note("a", "first"))
        warehouse.down = True
        for version in range(2, 6):
            await books.send(*(note(key, str(version), version=version) for key in "abc"))
        assert others == await books.rows("notes")
        status = await reaches(books, NAME, "failing")
        assert "ConnectionError" in status.error and not status.fresh and not status.dead_letters
        assert "took over" in (await reaches(books, "notes.slow", "failing")).error
        assert await books.db.fetchval("SELECT count(*) FROM orderloom.view_changes") == 3
        async with books.client() as client:
            metrics = (await client.get("/metrics")).text
        assert f'orderloom_sink_failing{{sink="{NAME}"}} 1' in metrics
        async with books.client() as client:
            await client.post("/console/sign-in", data={"key": API_KEY})
            for page in ("/console", "/console/sinks"):
                assert f"The sink {NAME} is failing" in (await client.get(page)).text
        warehouse.down = False
        await reaches(books, NAME, "following")
        assert warehouse.held == others


@pytest.mark.slow
async def test_a_row_that_is_refused_is_a_dead_letter_and_holds_up_its_erasure(database_url):
    warehouse = Warehouse(make_app())
    async with serving(warehouse.app, database_url) as books, books.client() as client:
        await books.send(customer("ada", "Lovelace"), note("a", "bad"), note("b", "fine", "bob"))
        warehouse.poison = {"bad"}
        await books.send(note("a", "bad", version=2, price=1))
        await books.send(note("c", "fine", "bob"))
        [letter] = (await client.get("/api/dead-letters")).json()["items"]
        assert (letter["subscription"], letter["row_key"]) == (NAME, "a")
        assert "ValueError" in letter["cause"] and "Lovelace" not in letter["cause"]
        assert warehouse.held.keys() == {"a", "b", "c"}
        retry = f"/api/dead-letters/{letter['id']}/retry"
        assert not (await client.post(retry)).json()["mended"]

        report = await erase(books, "ada")

        async def is_named():
            return NAME in str(await report())

        await eventually(is_named)
        assert (await report())["state"] != "done" and warehouse.held["a"]["name"] == "Lovelace"
        warehouse.poison = set()
        await until_done(report)
        assert warehouse.held["a"]["name"] is None
        assert not (await sink_status(books, NAME)).dead_letters


async def test_an_older_dead_letter_holds_up_an_erasure_if_the_function_ever_took_its_row(
    database_url,
):
    warehouse = Warehouse(make_app())
    warehouse.poison = {"bad"}
    async with serving(warehouse.app, database_url) as books:

        async def lacking():
            return await books.views.sinks.lacking(since=await books.db.now())

        await books.send(customer("ada", "Lovelace"), note("a"), note("b", "fine", "bob"))
        await books.send(note("never", "bad", "bob"))
        assert (await sink_status(books, NAME)).dead_letters == 1 and await lacking() == []
        # Erasing Ada would now change no row.
        await books.send(note("a", "bad", "bob", version=2))
        assert warehouse.held["a"]["name"] == "Lovelace" and await lacking() == [NAME]
        await books.send(note("a", "fine", "bob", version=3))
        assert await lacking() == []


@pytest.mark.slow
async def test_a_command_feeds_a_sink_itself_and_a_removed_one_is_waited_for(database_url):
    warehouse = Warehouse(make_app())
    async with serving(warehouse.app, database_url) as books:
        await books.send(note("a", "old"))
    async with serving(make_app(), database_url) as books:
        since = await books.db.now()
        await books.send(note("a", "new", version=2))
        assert await books.views.sinks.lacking(since, patience=0.1) == [NAME]
    async with connected(warehouse.app, database_url) as books:
        assert await books.views.sinks.lacking(since, patience=60) == []
        assert warehouse.held["a"]["text"] == "new"
        with pytest.raises(Conflict, match="still deployed"):
            await books.views.sinks.drop(NAME)
    async with connected(make_app(), database_url) as books, books.client() as client:
        [listed] = (await client.get("/api/sinks")).json()["items"]
        assert (listed["name"], listed["target"]) == (NAME, None)
        assert (await client.post(f"/api/sinks/{NAME}/drop")).status_code == 204
        assert await books.views.sinks.statuses() == []


@pytest.mark.slow
async def test_the_harness_runs_functions_and_leaves_servers_alone(
    postgres, redis_server, cache, recwarn
):
    warehouse = Warehouse(make_app())
    warehouse.app.sink("notes", Redis(redis_server.url))
    await cache.set("notes:real", "data")
    for external, keys in (
        ({}, ["notes:real"]),
        ({"external_sinks": False}, ["notes:real"]),
        ({"external_sinks": True}, ["notes:a"]),
    ):
        recwarn.clear()
        if external.get("external_sinks"):
            await cache.delete("notes:real")  # A sink refuses to start over keys of others.
        async with harness(warehouse.app, server_url=postgres, **external) as engine:
            await engine.app.publish(Note(text="mug"), type="Note.v1", key="a", version=1)
            await engine.run_until_idle()
            assert warehouse.held.keys() == {"a"} and await cache.keys("notes:*") == keys
        told = [each.filename for each in recwarn if "sinks notes.redis," in str(each.message)]
        assert told == ([] if external else [__file__])


@pytest.mark.slow
async def test_a_function_that_spins_or_hangs_takes_nothing_down(database_url):
    app, released, calls = make_app(), threading.Event(), []

    @app.sink("notes", timeout=0.3)
    async def spins(changes):
        while not released.is_set():
            pass

    @app.sink("notes", timeout=0.05)
    def hangs(changes):
        calls.append(changes)
        released.wait()

    @app.sink("notes")
    async def cancels(changes):
        raise asyncio.CancelledError

    async with serving(app, database_url) as books:
        await books.send(note("a"), note("b"))
        assert "plain def" in (await reaches(books, "notes.spins", "failing")).error
        assert "CancelledError" in (await reaches(books, "notes.cancels", "failing")).error
        await reaches(books, "notes.hangs", "failing")
        assert len(calls) == 1
        released.set()
        await reaches(books, "notes.spins", "following")


@pytest.mark.slow
async def test_a_plain_function_too_slow_for_a_whole_batch_gets_smaller_ones(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(*(note(f"n{n}") for n in range(600)))
    app, written = make_app(), []

    @app.sink("notes", timeout=0.1)
    def warehouse(changes):
        time.sleep(0.005 * len(changes))
        written.extend(change.key for change in changes)

    async with serving(app, database_url) as books:
        await eventually(lambda: len(set(written)) == 600, 60)
        assert not (await reaches(books, NAME, "following")).dead_letters
    assert len(written) < 900
