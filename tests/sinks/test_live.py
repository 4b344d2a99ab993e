import asyncio
import random
import socket
import string
from contextlib import AsyncExitStack

import pytest

from orderloom.views.sinks import channel, live
from orderloom.web import streaming
from orderloom.web.keys import Keys
from tests.sinks.app import bearer, following, gone, json_rows, listening, make_app, note
from tests.support.processes import API_KEY
from tests.support.waiting import eventually
from tests.views.books import connected, serving


@pytest.fixture
async def books(database_url):
    async with serving(make_app(versions=(1,)), database_url) as books:
        yield books


@pytest.fixture
async def client(books):
    async with listening(books.runtime.app) as client:
        yield client


@pytest.mark.slow
async def test_one_reader_cannot_take_everybodys_streams(books, client):
    token_of = books.runtime.app.reader_token

    async def status_for(token):
        async with client.stream("GET", "/api/views/notes/changes", headers=bearer(token)) as got:
            return got.status_code

    async def ada_is_served():
        return await status_for(await token_of("ada")) == 200

    async with AsyncExitStack() as adas:
        for number in range(20):
            token = await token_of("ada", ttl=100 + number)
            await adas.enter_async_context(following(client, token))
        assert await status_for(await token_of("ada")) == 503
        assert await status_for(await token_of("bob")) == await status_for(API_KEY) == 200
    await eventually(ada_is_served)


async def test_one_reader_cannot_take_everybodys_downloads(books, client, monkeypatch):
    async def unfinished(*_):
        yield b"key\r\n"
        await asyncio.Event().wait()

    monkeypatch.setattr(type(books.views.reader), "csv", unfinished)
    statuses = []
    async with AsyncExitStack() as downloads:
        for owner in ("ada", "ada", "ada", "bob"):
            headers = bearer(await books.runtime.app.reader_token(owner))
            download = client.stream("GET", "/api/views/notes/rows.csv", headers=headers)
            statuses.append((await downloads.enter_async_context(download)).status_code)
    assert statuses == [200, 200, 503, 200]


@pytest.mark.slow
async def test_each_owner_hears_of_its_own_rows_and_of_those_that_leave_it(books, client):
    await books.send(note("before", "old"))
    ada, bob = [await books.runtime.app.reader_token(owner) for owner in ("ada", "bob")]
    async with (
        following(client) as everyones,
        following(client, key="b") as one_row,
        following(client, ada) as adas,
        following(client, bob) as bobs,
    ):
        await books.send(note("a", "mine"), note("b", "secret", "bob"), note("g", "secret", None))
        await eventually(lambda: adas.rows and bobs.rows)
        await books.send(note("a", "secret", "bob", version=2), gone("b", 2))
        await books.send(note("last", "mine"))
        await eventually(lambda: "last" in adas.rows and "last" in everyones.rows)
        await eventually(lambda: bobs.rows.keys() == {"a"} and len(one_row.events) == 2)
    seen = [(each["key"], each["row"] and each["row"]["text"]) for each in adas.of_kind("change")]
    assert seen == [("a", "mine"), ("a", None), ("last", "mine")]
    assert everyones.rows == {
        k: row for k, row in (await json_rows(books)).items() if k != "before"
    }


@pytest.mark.slow
async def test_a_client_that_reconnects_misses_no_change(books, client):
    ada = await books.runtime.app.reader_token("ada")
    await books.send(note("a"), note("b"), note("kept"), note("bobs", "", "bob"))
    async with following(client, ada, after="0-0") as first:
        await eventually(lambda: first.last_id != "0-0")
    assert first.rows.keys() == {"a", "b", "kept"}
    await books.send(gone("a", 2), note("b", "secret", "bob", version=2), gone("bobs", 2))
    await books.send(*(note(f"n{n}") for n in range(700)))
    async with following(client, ada, after=first.last_id) as second:
        await eventually(lambda: len(second.events) == 702)
    assert not second.of_kind("reset")
    assert {each["key"] for each in second.of_kind("change") if not each["row"]} == {"a", "b"}
    wrong = await client.get("/api/views/notes/changes", headers={"Last-Event-ID": "x"})
    assert wrong.status_code == 422


@pytest.mark.slow
async def test_after_a_promotion_every_row_comes_anew(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(note("a", "mug"), note("d", "draft"))
    app = make_app(versions=(1, 2))
    async with serving(app, database_url) as books, listening(app) as client:
        await books.settle()
        async with following(client, after="0-0") as changes:
            await eventually(lambda: changes.rows.keys() == {"a", "d"})
            await books.views.promote("notes")
            await books.send(note("b", "pot"))
            await eventually(lambda: changes.rows.keys() == {"a", "b"})
        assert changes.rows == await json_rows(books)


@pytest.mark.slow
async def test_a_stream_ends_with_its_token_or_its_key(books, client, monkeypatch):
    monkeypatch.setattr(live, "HEARTBEAT", 0.1)
    keys = Keys(books.runtime.db, None)
    key = await keys.create("service")
    async with following(client, key.key) as by_key:
        await keys.revoke(key.id)
        async with following(
            client, await books.runtime.app.reader_token("ada", ttl=2)
        ) as by_token:
            await eventually(lambda: by_key.ended and by_token.ended)


@pytest.mark.slow
async def test_a_stream_says_when_its_view_is_behind(database_url):
    app = make_app(max_lag=2)
    async with (
        connected(app, database_url) as books,
        listening(app) as client,
        following(client, freshness="true") as changes,
    ):
        async with books.running():
            await eventually(lambda: changes.of_kind("freshness")[-1]["fresh"])
        await eventually(lambda: not changes.of_kind("freshness")[-1]["fresh"])


@pytest.mark.slow
async def test_streams_share_one_feed(books, client, monkeypatch):
    tokens = [await books.runtime.app.reader_token(f"c{n}") for n in range(60)]
    reads, read = [], channel.Feed.changes
    monkeypatch.setattr(channel.Feed, "changes", lambda *given: reads.append(1) or read(*given))
    async with AsyncExitStack() as stack:
        opening = (stack.enter_async_context(following(client, token)) for token in tokens)
        streams = await asyncio.gather(*opening)
        await books.send(*(note(f"n{n}", "", f"c{n}") for n in range(60)))
        await eventually(lambda: all(each.rows for each in streams))
    assert [list(each.rows) for each in streams] == [[f"n{n}"] for n in range(60)]
    assert len(reads) < 5


@pytest.mark.slow
async def test_a_client_that_does_not_read_is_dropped_and_the_others_go_on(
    books, client, monkeypatch
):
    monkeypatch.setattr(streaming.Events, "patience", 3)
    monkeypatch.setattr(live, "HEARTBEAT", 0.1)
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect((client.base_url.host, client.base_url.port))
        headers = f"Host: test\r\nAuthorization: Bearer {API_KEY}"
        stalled.sendall(f"GET /api/views/notes/changes HTTP/1.1\r\n{headers}\r\n\r\n".encode())

        def listeners():
            notes = books.views.live._channels.get("notes")
            return len(list(notes._everyone())) if notes else 0

        async with following(client, key="n19") as healthy:
            await eventually(lambda: listeners() == 2)
            await books.send(*(note(f"n{n}", more={"x": "x" * 400_000}) for n in range(20)))
            await eventually(lambda: healthy.rows and listeners() == 1)
            assert not healthy.ended


@pytest.mark.slow
async def test_streams_that_break_at_random_end_with_exactly_their_owners_rows(
    books, client, monkeypatch
):
    monkeypatch.setattr(channel, "_BATCH", 7)
    monkeypatch.setattr(channel, "_MOST_WAITING", 5)
    owners, held = ["ada", "bob"], {}

    async def read(owner):
        token = await books.runtime.app.reader_token(owner) if owner else API_KEY
        chance, rows, after = random.Random(str(owner)), held.setdefault(owner, {}), "0-0"
        while True:
            async with following(client, token, after) as changes:
                await asyncio.sleep(chance.random() / 3)
            after = changes.last_id
            for kind, change in changes.events:
                if kind == "reset":
                    rows.clear()
                elif row := change["row"]:
                    assert owner in (None, row["customer_id"])
                    assert int(row["text"]) >= int(rows.get(row["key"], row)["text"])
                    rows[row["key"]] = row
                else:
                    rows.pop(change["key"], None)

    async def all_are_right():
        rows = await json_rows(books)
        for owner, own in held.items():
            assert own == {k: row for k, row in rows.items() if owner in (None, row["customer_id"])}
        return True

    chance = random.Random(1)
    async with asyncio.TaskGroup() as group:
        readers = [group.create_task(read(owner)) for owner in (None, *owners)]
        for version in range(1, 40):
            events = [
                note(key, str(version), chance.choice([*owners, None]), version)
                if chance.random() < 0.8
                else gone(key, version)
                for key in chance.sample(string.ascii_letters, 15)
            ]
            await books.send(*events)
        await eventually(all_are_right, timeout=60)
        for reader in readers:
            reader.cancel()
