"""Inputs that have missed something, read their topics again, or wait."""

import json
from typing import Annotated

import nats
import pytest
from pydantic import BaseModel

from orderloom import App, Entity, Event, Key, Many, Misconfigured, One, Personal, Unavailable
from tests.backfills.stock import staleness
from tests.events.inputs.conftest import ForeignNats
from tests.events.inputs.helpers import caught_up, change, dead_letters, statuses
from tests.sinks.app import erase, until_done
from tests.support.brokers import NEW_NATS, nats_server
from tests.support.waiting import eventually
from tests.views.books import serving

pytestmark = pytest.mark.slow


class Line(BaseModel):
    n: int
    email: Annotated[str | None, Personal()] = None


class Buyer(BaseModel):
    lines: int


def read(message):
    body = message.json()
    return Event(type="Line.v1", key=body["id"], version=body["seq"], data=body)


def make_app(url, function=read, topic="payments", *, debezium=False, **options):
    app = App()
    app.source("line", types=["Line.v1"], **options)(Line)
    if debezium:
        app.debezium(Line, url=url, topic=topic, key="id", direct=True)(dict)
    else:
        app.input("line", url=url, topics=[topic], types=["Line.v1"], direct=True)(function)

    @app.view()
    def lines(line: Annotated[Line, One()]) -> Line:
        return line

    return app


async def send(broker, id, seq=1, topic="payments", **more):
    await broker.send(topic, json.dumps({"id": id, "seq": seq, "n": seq, **more}), id)


async def numbers(books):
    await caught_up(books.runtime)
    await books.settle()
    return {key: row["n"] for key, row in (await books.rows("lines")).items()}


async def becomes(books, reason):
    async def is_so():
        return (await books.views.rows("lines")).stale_because == reason

    await eventually(is_so)


def test_an_input_must_name_its_types():
    with pytest.raises(Misconfigured, match="types="):
        App().input("lines", url="nats://127.0.0.1", topics=["lines"])


async def test_a_rewind_replaces_every_row_and_reacts_only_to_new_messages(theirs, database_url):
    def doubling(message):
        body = message.json()
        return Event(type="Line.v1", key=body["id"], version=body["seq"], data={"n": 2 * body["n"]})

    for id in "abcdefgh":
        await send(theirs, id, 1), await send(theirs, id, 2)
    reacted, apps = [], [make_app(theirs.url), make_app(theirs.url, doubling)]
    for app in apps:

        @app.on(Line)
        async def notice(ctx):
            reacted.append(ctx.key)

    async with serving(apps[0], database_url) as books:
        await numbers(books)
        await eventually(lambda: len(reacted) == 16)
    await send(theirs, "a", 3)
    async with apps[1].connect(database_url=database_url) as runtime:
        await runtime.inputs.rewind("line")
        assert not (await runtime.backfills.statuses())[0].whole
    async with serving(apps[1], database_url) as books:
        assert await numbers(books) == dict.fromkeys("bcdefgh", 4) | {"a": 6}
        await becomes(books, None)
        await eventually(lambda: reacted[16:] == ["a"])


@pytest.mark.parametrize("partial", [False, True])
async def test_a_topic_whose_start_is_gone_is_whole_only_as_a_partial_source(
    theirs, database_url, partial
):
    await send(theirs, "a")
    await theirs.purge("payments")
    await send(theirs, "b")
    async with serving(make_app(theirs.url, partial=partial), database_url) as books:
        assert await numbers(books) == {"b": 1}
        assert await staleness(books, "lines") == (None if partial else "not_whole")


async def test_one_backfill_mends_the_purge_of_a_subject_under_a_wildcard(their_nats, database_url):
    app, table = make_app(their_nats.url, topic="shop.*"), []
    app.export(Line)(lambda: [Entity(key, 1, {"n": 1}) for key in table])
    await send(their_nats, "a", topic="shop.east")
    async with serving(app, database_url) as books:
        await numbers(books)
    await send(their_nats, "b", topic="shop.west")
    await send(their_nats, "c", topic="shop.east")
    await their_nats.js.purge_stream("theirs", subject="shop.west")
    async with serving(app, database_url) as books:
        await becomes(books, "not_whole")

        async def has_stopped():
            return (await statuses(books.runtime))["line"].stopped

        await eventually(has_stopped)
        table += "abc"
        await app.backfill(Line)
        await send(their_nats, "d", topic="shop.east")
        assert (await numbers(books)).keys() == set("abcd")
        await becomes(books, None)


@pytest.mark.parametrize("topic", ["shop.east", "shop.*"])
async def test_a_message_that_expires_unread_by_its_own_ttl_is_a_loss(
    topic, database_url, tmp_path
):
    async with (
        nats_server(tmp_path, name=NEW_NATS) as server,
        await nats.connect(server.url) as client,
    ):
        theirs, app = ForeignNats(server, client), make_app(server.url, topic=topic)
        await theirs.js.add_stream(name="theirs", subjects=["shop.>"], allow_msg_ttl=True)
        await send(theirs, "a", topic="shop.east")
        async with serving(app, database_url) as books:
            await numbers(books)
            await becomes(books, None)
        body = json.dumps({"id": "b", "seq": 1, "n": 1})
        await theirs.send("shop.east", body, headers={"Nats-TTL": "1s"})
        await send(theirs, "c", topic="shop.east")

        async def has_expired():
            return (await theirs.js.stream_info("theirs")).state.messages == 2

        await eventually(has_expired)
        async with serving(app, database_url) as books:
            await becomes(books, "not_whole")


async def test_a_burst_on_a_stream_that_keeps_one_message_a_subject_is_no_loss(
    their_nats, database_url
):
    await their_nats.js.add_stream(name="latest", subjects=["kv.>"], max_msgs_per_subject=1)
    app = make_app(their_nats.url, topic="kv.>")
    for first in (1, 21, 41):
        for seq in range(first, first + 20):
            await send(their_nats, "a", seq, "kv.a")
        async with serving(app, database_url) as books:
            assert await numbers(books) == {"a": first + 19}
            await becomes(books, None)


async def test_a_function_that_raises_unavailable_has_its_message_tried_again(
    their_nats, database_url
):
    away = True

    def looking_up(message):
        if away and message.json()["id"] == "b":
            raise Unavailable("the catalogue is away")
        return read(message)

    async def has_only_the_first():
        return (await books.rows("lines")).keys() == {"a"}

    for id in "abc":
        await send(their_nats, id)
    async with serving(make_app(their_nats.url, looking_up), database_url) as books:
        await eventually(has_only_the_first)
        assert not (await books.views.rows("lines")).fresh
        away = False
        assert (await numbers(books)).keys() == set("abc")
        assert await dead_letters(books.runtime) == []


async def test_a_view_counts_the_dead_letters_of_its_input(their_nats, database_url):
    for _ in range(3):
        await their_nats.send("payments", "{}")
    async with serving(make_app(their_nats.url), database_url) as books:
        await numbers(books)
        assert (await books.status("lines")).dead_letters == 3


async def test_an_erasure_owns_up_to_the_topic_and_leaves_no_row_key(their_nats, database_url):
    app = make_app(their_nats.url)

    @app.view()
    def buyers(
        email: Annotated[str, Key()], lines: Annotated[list[Line], Many(by="email")]
    ) -> Buyer:
        return Buyer(lines=len(lines))

    @app.sink("buyers")
    def copy(changes):
        pass

    async with serving(app, database_url) as books:
        await numbers(books)
        await send(their_nats, "ann", email="ann@example.com")
        await numbers(books)
        noted = "SELECT count(*) FROM orderloom.view_changes WHERE key = 'ann@example.com'"
        assert await books.db.fetchval(noted) == 1
        await until_done(report := await erase(books, "ann"))
        assert (await report())["broker_keeps_a_copy"]
        assert await books.db.fetchval(noted) == 0


async def test_a_snapshot_of_one_routed_partition_deletes_only_its_rows(theirs, database_url):
    async def snapshot(lsn, table, *ids):
        for id in ids:
            place = "last" if id == ids[-1] else "first" if id == ids[0] else "true"
            row = change("r", lsn, {"id": id, "n": lsn}, snapshot=place, schema="s", table=table)
            await theirs.send("payments", row, id)

    await snapshot(10, "east", *"abc")
    await snapshot(10, "west", *"xyz")
    await snapshot(20, "east", *"ab")
    async with serving(make_app(theirs.url, debezium=True), database_url) as books:
        assert await numbers(books) == {"a": 20, "b": 20, "x": 10, "y": 10, "z": 10}
