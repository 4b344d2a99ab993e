"""The app's own functions for erasure are run under the same rules as all others."""

import asyncio
import threading
import time

import pytest

from orderloom import Conflict, Misconfigured
from orderloom.erasure import eraser
from tests.erasure.helpers import erase
from tests.support.waiting import eventually
from tests.views.books import connected, make_app


async def waits(db):
    await db.execute("SELECT pg_sleep(600)")


async def blocks(db):
    time.sleep(600)


async def exits(db):
    raise SystemExit


@pytest.mark.parametrize(
    ("fault", "words"),
    [(waits, "ORDERLOOM_ERASE_TIMEOUT"), (blocks, "blocked the event loop"), (exits, "SystemExit")],
)
async def test_one_that_does_not_return_is_rolled_back_and_holds_up_nobody_else(
    database_url, fault, words
):
    app = make_app()

    @app.on_erase
    async def forget(db, erasure):
        await db.execute("INSERT INTO forgotten VALUES ($1)", erasure.person)
        if erasure.person == "ada":
            await fault(db)

    async with connected(app, database_url, erase_timeout=0.5) as books:
        await books.db.execute("CREATE TABLE forgotten (person text)")
        first = await app.erase("ada", even_if_unknown=True)
        await erase(books, person="grace", even_if_unknown=True)
        report = await app.get_erasure(first.id)
        assert report.state == "failed" and words in report.error
        assert await books.db.fetchval("SELECT array_agg(person) FROM forgotten") == ["grace"]


async def test_a_plain_one_that_hangs_is_not_called_again_until_it_ends(database_url, monkeypatch):
    monkeypatch.setattr(eraser, "PAUSE_AFTER_ERROR", 0)
    app, freed, calls = make_app(), threading.Event(), []

    @app.on_erase
    def forget(db, erasure):
        calls.append(erasure)
        freed.wait()

    async with connected(app, database_url, erase_timeout=0.3) as books:

        async def next_pass():
            await books.runtime.erasures.work()
            return await app.get_erasure(first.id)

        async def is_done():
            return (await next_pass()).state == "done"

        try:
            first = await erase(books, "failed", person="ada", even_if_unknown=True)
            assert "still runs" in (await next_pass()).error and len(calls) == 1
        finally:
            freed.set()
        await eventually(is_done)


async def test_finders_that_hang_leave_the_pool_to_others_and_erase_nobody(database_url):
    app, began, freed = make_app(), asyncio.Event(), asyncio.Event()

    @app.find_by_email
    async def find(db, email):
        began.set()
        await freed.wait()
        return []

    async with connected(app, database_url, pool_size=2, erase_timeout=0.5) as books:
        requests = [asyncio.create_task(app.erase("a@example.com")) for _ in range(3)]
        await began.wait()
        assert await books.db.fetchval("SELECT 1") and not any(each.done() for each in requests)
        for request in requests:
            with pytest.raises(Conflict, match=r"find_by_email took over 0.5 s"):
                await request
        assert not (await books.runtime.erasures.page()).items


@pytest.mark.parametrize("method", ["fetch", "fetchval"])
async def test_a_finder_that_returns_rows_or_one_id_erases_nobody(database_url, method):
    app = make_app()
    app.find_by_email(lambda db, email: getattr(db, method)("SELECT '11' AS id"))
    async with connected(app, database_url) as books:
        with pytest.raises(Conflict, match="must return a list of ids"):
            await app.erase("a@example.com")
        assert not (await books.runtime.erasures.page()).items


def test_a_generator_is_refused_since_it_would_erase_nothing():
    async def forget(db, erasure):
        yield

    with pytest.raises(Misconfigured, match="would never run"):
        make_app().on_erase(forget)


async def test_a_command_tries_again_only_the_failed_erasures_of_its_own_person(
    database_url, monkeypatch
):
    monkeypatch.setattr(eraser, "PAUSE_AFTER_ERROR", 0)
    app, told = make_app(), []
    app.on_erase(lambda db, erasure: told.append(erasure.person) or 1 / 0)
    async with connected(app, database_url) as books:
        for person in ("ada", "grace"):
            await erase(books, "failed", person=person, even_if_unknown=True)
        told.clear()
        await books.runtime.erasures.work([(await app.erase("ada")).id])
        assert told == ["ada", "ada"]
