import json

import pytest

from orderloom import Unavailable
from orderloom.settings import Settings
from orderloom.sinks import Redis
from tests.sinks.app import gone, json_rows, make_app, note, reaches, redis_rows, sink_status
from tests.support import needs
from tests.support.stores import RedisServer, running_redis
from tests.support.waiting import eventually
from tests.views.books import connected, customer, serving

NAME = "notes.redis"


@pytest.fixture
async def books(database_url, redis_server):
    app = make_app()
    app.sink("notes", Redis(redis_server.url))
    async with serving(app, database_url) as books:
        await books.send(*(note(f"n{n}", "mug", price="0.10") for n in range(10)), note("a:b *"))
        yield books


async def becomes_equal(books, cache):
    async def equal():
        assert await redis_rows(cache) == await json_rows(books)
        return True

    await eventually(equal, timeout=60)


@pytest.mark.slow
async def test_a_key_holds_what_the_api_gives_and_no_loss_goes_unnoticed(
    books, cache, redis_server
):
    async with books.client() as client:
        row = (await client.get("/api/views/notes/rows/n1")).json()["row"]
    assert json.loads(await cache.get("notes:n1")) == row and row["price"] == "0.10"

    await cache.set("notebook", "not ours")
    await cache.save()
    await books.send(gone("n1", 2), note("n2", "pot", version=2))
    assert await redis_rows(cache) == await json_rows(books)
    redis_server.kill()
    await reaches(books, NAME, "failing")
    await redis_server.start()
    await cache.connection_pool.disconnect()
    await becomes_equal(books, cache)
    assert await cache.get("notebook") == "not ours"

    await cache.delete(*await cache.keys("notes:*"))
    await becomes_equal(books, cache)


@pytest.mark.parametrize("write", [("SET", "notes:7", "data"), ("HSET", "notes:7", "a", "b")])
async def test_a_prefix_that_holds_somebody_elses_keys_is_not_taken_over(
    database_url, redis_server, cache, write
):
    await cache.execute_command(*write)
    await cache.set("notes:old", '{"key": "old"}')
    app = make_app()
    app.sink("notes", Redis(redis_server.url))
    async with serving(app, database_url) as books:
        await books.publish(note("n1", "mug"))
        await reaches(books, NAME, "failing")
        assert "prefix=" in (await sink_status(books, NAME)).model_dump_json()

        assert await cache.delete("notes:7") == 1
        await reaches(books, NAME, "following")
        await becomes_equal(books, cache)


@pytest.mark.slow
async def test_a_key_has_the_very_text_of_the_api(books, cache):
    prices = ["10000", "1E+4", "0.00000001", "0.00000000", "-1.50", "1" * 40, None]
    times = ["0001-01-01T00:00:00Z", "2026-01-05T09:30:00.12+02:00", "9999-12-31T23:59:59Z", None]
    text, more = 'Zoë "\\ \n\x1f\u2028 🎁', {"large": 10**30, "": "x"}
    await books.send(
        *(
            note(f"p{n}", text, price=price, at=times[n % 4], sizes=["1.10"], more=more)
            for n, price in enumerate(prices)
        )
    )

    async def compare():
        async with books.client() as client:
            for key in (f"p{n}" for n in range(len(prices))):
                answer = await client.get(f"/api/views/notes/rows/{key}")
                assert f'"row":{await cache.get(f"notes:{key}")}}}' in answer.text
        return True

    await compare()
    await cache.flushall()
    await books.views.sinks.refill(NAME)
    await eventually(compare, timeout=60)


async def test_a_finding_stands_until_it_is_mended(books, cache):
    await cache.set("notes:n1", "{")
    await cache.delete("notes:n2")
    await cache.set("notes:stray", "{}")

    async def check(**options):
        report = await books.views.reconcile("notes", **options)
        [drift] = [each for each in report.sources if each.source == f"sink {NAME}"]
        return (drift.altered, drift.missing, drift.extra), report.repaired

    assert await check(sample=None) == ((1, 1, 1), 0)
    assert await check(sample=1) == ((1, 1, 1), 0)
    assert (await sink_status(books, NAME)).drift == 3
    assert await check(sample=1, repair=True) == ((1, 1, 1), 3)
    assert await redis_rows(cache) == await json_rows(books)
    assert (await sink_status(books, NAME)).drift == 0


async def test_a_writer_that_has_been_replaced_cannot_put_a_row_back(redis_server, cache):
    server = Redis(redis_server.url)
    async with server.connect("v", Settings()) as old, server.connect("v", Settings()) as new:
        await old.begin(None, None, 1, fence=1, deployment="d")
        await old.write({"a": {"key": "a"}}, 1)
        assert await new.resume(old.mark, fence=2)
        await new.write({"a": None}, 2)
        with pytest.raises(Unavailable):
            await old.write({"a": {"key": "a"}}, 1)
    assert await cache.keys("v:*") == []


@pytest.fixture
async def other_server(tmp_path):
    async with running_redis(needs.program("redis-server"), tmp_path / "other") as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("new", ["prefix", "database", "server"])
async def test_a_move_does_not_take_the_old_keys_out_of_an_erasures_reach(
    database_url, redis_server, other_server, cache, new
):
    moves = {
        "prefix": {"prefix": "other:"},
        "database": {"url": f"{redis_server.url}/1"},
        "server": {"url": other_server.url},
    }

    def app_with(url=redis_server.url, **options):
        app = make_app()
        app.sink("notes", Redis(url, **options))
        return app

    async with serving(app_with(), database_url) as books:
        await books.send(customer("ada", "Lovelace"), note("a"))
    async with serving(app_with(**moves[new]), database_url) as books:
        since = await books.db.now()
        await books.send(customer("ada", None, version=2))
        assert await books.views.sinks.lacking(since, patience=0.5) == [NAME]
        assert "another name=" in (await reaches(books, NAME, "failing")).error
    respelt = f"{redis_server.url}/0?socket_timeout=20"
    async with serving(app_with(respelt), database_url) as books:
        await becomes_equal(books, cache)


@pytest.mark.slow
async def test_another_deployments_rows_are_not_written_over(database_url, redis_server, cache):
    app = make_app()
    app.sink("notes", Redis(redis_server.url))
    async with serving(app, database_url) as books:
        await books.send(note("a", "theirs"))
        theirs = await json_rows(books)
    async with connected(app, database_url) as books:
        await books.db.execute("UPDATE orderloom.sink_deployment SET id = 'another'")
        await books.views.sinks.refill(NAME)
        async with books.running():
            await books.publish(gone("a", 2), note("b", "ours"))
            error = (await reaches(books, NAME, "failing")).error
            assert await redis_rows(cache) == theirs

            assert "delete the key orderloom.sink.notes." in error
            await cache.delete("orderloom.sink.notes")
            await becomes_equal(books, cache)


@pytest.mark.slow
async def test_the_login_and_tls_come_from_settings(
    database_url, tmp_path, certificate, capfd, caplog
):
    cert, key = certificate
    server = RedisServer(needs.program("redis-server"), tmp_path, "--requirepass", "right-secret")
    server.use_tls(cert, key)
    app = make_app()
    app.sink("notes", Redis(server.url))
    try:
        await server.start()
        for settings, cause in (
            ({"redis_password": "right-secret"}, "certificate"),
            ({"redis_password": "wrong-secret", "redis_ca_file": cert}, "refuses the login"),
        ):
            async with serving(app, database_url, **settings) as books:

                async def explained(cause=cause, books=books):
                    return cause in ((await sink_status(books, NAME)).error or "")

                await eventually(explained)
        right = {"redis_password": "right-secret", "redis_ca_file": cert}
        async with serving(app, database_url, **right) as books:
            await reaches(books, NAME, "following")
    finally:
        server.kill()
    assert "-secret" not in "".join([*capfd.readouterr(), *(str(vars(r)) for r in caplog.records)])
