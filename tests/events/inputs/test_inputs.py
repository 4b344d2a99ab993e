import asyncio
import json
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Event, Invalid, Message, Misconfigured, One, Personal, Unavailable
from orderloom.events.producers.inputs.delivery import Delivery
from orderloom.events.producers.inputs.topics import access_of
from orderloom.roles.node import running_node
from orderloom.settings import Settings
from orderloom.testing import harness
from tests.events.helpers import changes, everything
from tests.events.inputs.helpers import caught_up, dead_letters, running, states, statuses
from tests.support.waiting import eventually

MAX_LAG = 3


class Payment(BaseModel):
    amount: Decimal


class Parcel(BaseModel):
    status: str


def read(message: Message) -> Event | None:
    body = json.loads(message.value)
    return Event(type="Paid.v1", key=body["id"], version=body["seq"], data=body)


def payments(url, function=read, **options):
    app = App()
    app.source("payment", types=["Paid.v1"])(Payment)
    app.source("parcel", types=["Shipped.v1"])(Parcel)
    app.input("payments", url=url, **{"topics": ["payments"], "types": ["Paid.v1"]} | options)(
        function
    )

    @app.view(max_lag=MAX_LAG)
    def paid(payment: Annotated[Payment, One()]) -> Payment:
        return payment

    @app.view(max_lag=60)
    def shipped(parcel: Annotated[Parcel, One()]) -> Parcel:
        return parcel

    return app


async def pay(broker, id, seq=1, topic="payments"):
    await broker.send(topic, json.dumps({"id": id, "seq": seq, "amount": "1.50"}), id)


async def ship(app):
    await app.publish(Parcel(status="sent"), type="Shipped.v1", key="p", version=1)


@pytest.mark.slow
async def test_an_input_starts_with_the_oldest_message_left_and_copies_each_once(
    theirs, database_url
):
    seen = []

    def note(message):
        seen.append(message)
        return [] if message.headers.get("skip") else [read(message)]

    await pay(theirs, "purged")
    await theirs.purge("payments")
    await pay(theirs, "a")
    await pay(theirs, "b", topic="others")
    await theirs.send("beats", "{}")
    await theirs.send("payments", "not json", headers={"skip": "yes"})
    app = payments(theirs.url, note, topics=["payments", "others"], direct=True)
    for later in "cd":
        async with running(app, database_url) as runtime:
            await pay(theirs, later)
            await caught_up(runtime)
            events = await changes(runtime.log)
    assert sorted(each.key for each in events) == list("abcd")
    assert {each.topic for each in seen} == {"payments", "others"} and len(seen) == 5
    assert {each.time for each in events} <= {each.time for each in seen}


async def test_a_message_that_cannot_be_read_is_a_dead_letter_that_new_code_mends(
    theirs, database_url
):
    await theirs.send("payments", '{"id": "a", "amount": 2, "email": "ann@example.com"}')
    await pay(theirs, "b")
    async with running(payments(theirs.url, direct=True), database_url) as runtime:
        await caught_up(runtime)
        [letter] = await dead_letters(runtime)
        assert (letter.subscription, (await states(runtime)).keys()) == ("payments", {"b"})
        assert "raised KeyError at test_inputs.py" in letter.cause
        assert not (await runtime.subscriptions.dead_letters.retry(letter.id)).mended
        stored = await runtime.db.fetchval(
            "SELECT d::text FROM orderloom.subscription_dead_letters AS d"
        )
        assert "ann@" not in stored, "an erasure could not tell whose it is"

    def mended(message):
        return Event(type="Paid.v1", key=message.json()["id"], version=0, data=Payment(amount=2))

    async with payments(theirs.url, mended).connect(database_url=database_url) as runtime:
        assert (await runtime.subscriptions.dead_letters.retry(letter.id)).mended
        assert (await states(runtime))["a"] == {"amount": "2"} and not await dead_letters(runtime)


@pytest.mark.slow
async def test_a_letter_whose_message_is_gone_says_so_once_it_is_retried(their_nats, database_url):
    await their_nats.send("payments", "not json")
    async with running(payments(their_nats.url, direct=True), database_url) as runtime:
        await caught_up(runtime)
        [letter] = await dead_letters(runtime)
        await their_nats.purge("payments")
        retried = await runtime.subscriptions.dead_letters.retry(letter.id)
        [letter] = await dead_letters(runtime)
    assert "no longer has this message" in letter.cause and letter.cause == retried.cause


@pytest.mark.slow
async def test_a_letter_that_is_retried_after_an_erasure_brings_no_value_back(
    their_nats, database_url
):
    class Person(BaseModel):
        name: Annotated[str | None, Personal()]

    app, versions = App(), {"first": 1}
    app.source("person", types=["Named.v1"])(Person)

    @app.input("people", url=their_nats.url, topics=["others"], types=["Named.v1"], direct=True)
    def people(message):
        version = versions[message.value.decode()]
        return Event(type="Named.v1", key="7", version=version, data={"name": "Zelda"})

    @app.view()
    def names(person: Annotated[Person, One()]) -> Person:
        return person

    async def is_blank(count):
        events, rows = await everything(runtime.log), (await app.rows("names")).items
        named = [each for each in events if each.type == "Named.v1"]
        return len(named) == count and rows and "Zelda" not in repr([named, rows])

    for value in ("first", "second"):
        await their_nats.send("others", value)
    async with running(app, database_url, ["relay", "projector"]) as runtime:
        await caught_up(runtime)
        await runtime.erasures.request(person="7", actor="test", even_if_unknown=True)
        await eventually(lambda: is_blank(1))
        versions["second"] = 2
        [letter] = await dead_letters(runtime)
        assert (await runtime.subscriptions.dead_letters.retry(letter.id)).mended
        await eventually(lambda: is_blank(2))


@pytest.mark.parametrize("loss", ["purge", "remake"])
@pytest.mark.slow
async def test_lost_messages_stop_an_input_until_it_is_resumed(theirs, database_url, loss):
    app = payments(theirs.url, direct=True)
    await pay(theirs, "a")
    async with running(app, database_url) as runtime:
        await caught_up(runtime)
    await pay(theirs, "a", 2)
    await getattr(theirs, loss)("payments")
    for seq in range(3):
        await pay(theirs, "b", seq)

    async def stopped():
        return (await statuses(runtime))["payments"].stopped

    async with running(app, database_url) as runtime:
        cause = await eventually(stopped)
        assert cause.startswith("The topic payments") and "inputs resume payments" in cause
        assert (await states(runtime)).keys() == {"a"}
        await runtime.inputs.resume("payments")
        await caught_up(runtime)
        assert (await states(runtime)).keys() == {"a", "b"}


@pytest.mark.parametrize("unread", [False, True])
@pytest.mark.slow
async def test_a_purge_of_one_subject_stops_only_an_input_that_had_not_read_it(
    their_nats, database_url, unread
):
    app = payments(their_nats.url, direct=True)
    await their_nats.send("others", "first")
    await pay(their_nats, "a")
    async with running(app, database_url) as runtime:
        await caught_up(runtime)
    if unread:
        await pay(their_nats, "b")
    await their_nats.js.purge_stream("theirs", subject="payments")
    await pay(their_nats, "c")

    async def outcome():
        return (await statuses(runtime))["payments"].stopped or "c" in await states(runtime)

    async with running(app, database_url) as runtime:
        assert ("has lost" in str(await eventually(outcome))) == unread


@pytest.mark.parametrize("later", [[], ["c"]])
@pytest.mark.slow
async def test_a_purge_of_one_subject_stops_an_input_that_is_busy_meanwhile(
    their_nats, database_url, later, monkeypatch
):
    publish = Delivery.publish

    async def slowly(delivery, translation):
        if [each.key for each in translation.events] == ["a"]:
            # Long enough for the request for the next batch to run out.
            await asyncio.sleep(2)
            await pay(their_nats, "b")
            await their_nats.js.purge_stream("theirs", subject="payments")
            for id in later:
                await pay(their_nats, id)
        await publish(delivery, translation)

    async def outcome():
        found = (await statuses(runtime)).get("payments")
        return found and (found.stopped or "b" in await states(runtime))

    monkeypatch.setattr(Delivery, "publish", slowly)
    await their_nats.send("others", "first")
    await pay(their_nats, "a")
    async with running(payments(their_nats.url, direct=True), database_url) as runtime:
        found = await eventually(outcome, timeout=20)
        assert found is True or "has lost" in found


@pytest.mark.slow
async def test_a_quiet_subject_outlives_the_retention_of_its_neighbours(their_nats, database_url):
    app = payments(their_nats.url, direct=True)
    await pay(their_nats, "a")
    async with running(app, database_url) as runtime:
        for _ in range(3):
            await their_nats.send("others", "x")
        await caught_up(runtime)
        await their_nats.purge("others")
        await pay(their_nats, "b")
        await caught_up(runtime)
        assert (await states(runtime)).keys() == {"a", "b"}


@pytest.mark.slow
async def test_only_its_views_go_stale_when_the_heartbeats_stop(theirs, database_url):
    app = payments(theirs.url, heartbeat="beats")

    async def fresh_with_a_beat():
        await theirs.send("beats", "{}")
        return (await app.rows("paid")).fresh

    async def stale():
        return not (await app.rows("paid")).fresh

    async def others_are_past_it():
        page = await app.rows("shipped")
        return page.as_of and page.as_of > stopped_at

    await pay(theirs, "a")
    async with running(app, database_url, ["relay", "projector"]) as runtime:
        await ship(app)
        await eventually(fresh_with_a_beat, every=0.3)
        stopped_at = await runtime.db.now()
        await eventually(stale)
        await eventually(others_are_past_it)
        page = await app.rows("paid")
        assert page.as_of <= stopped_at and len(page.items) == 1


@pytest.mark.slow
async def test_without_a_sign_of_life_its_views_have_no_as_of(their_nats, database_url):
    app = payments(their_nats.url)

    async def settled():
        return (await app.rows("shipped")).fresh and (await app.rows("paid")).items

    await pay(their_nats, "a")
    async with running(app, database_url, ["relay", "projector"]):
        await ship(app)
        await eventually(settled)
        page = await app.rows("paid")
        assert (page.as_of, page.fresh) == (None, False)


@pytest.mark.slow
async def test_views_wait_for_an_input_that_has_never_run_until_it_is_removed(
    their_nats, database_url
):
    app = payments(their_nats.url, direct=True, types=["Paid.v1"])

    async def fresh(view):
        return (await app.rows(view)).fresh

    async with (
        running(app, database_url, ["projector"]),
        App().connect(database_url=database_url) as bare,
        running_node(bare, ["relay"]),
    ):
        await eventually(lambda: fresh("shipped"))
        assert (await app.rows("paid")).as_of is None
        await bare.inputs.drop("payments")
        await eventually(lambda: fresh("paid"))


@pytest.mark.slow
async def test_a_function_that_never_returns_costs_only_its_message(their_nats, database_url):
    def looping(message):
        while b"loop" in message.value:
            pass
        return read(message)

    for id in ("loop", "b"):
        await pay(their_nats, id)
    app = payments(their_nats.url, looping, direct=True)
    async with running(app, database_url, node_timeout=2) as runtime:
        await caught_up(runtime)
        [letter] = await dead_letters(runtime)
        assert "was stopped" in letter.cause and (await states(runtime)).keys() == {"b"}


async def test_the_harness_delivers_messages_and_names_what_is_wrong_with_an_event(postgres):
    def as_told(message):
        return Event(
            **{"type": "Paid.v1", "key": 7, "version": 1, "data": {"amount": 2}} | message.json()
        )

    async with harness(
        payments("kafka://127.0.0.1", as_told, direct=True), server_url=postgres
    ) as engine:
        await engine.deliver("payments", {})
        page = await engine.app.rows("paid")
        assert page.fresh and [row["key"] for row in page.model_dump()["items"]] == ["7"]
        for wrong, named in [
            ({"type": "orderloom.Erased.v1"}, "written by Orderloom"),
            ({"type": "checkout.Progress.v1"}, "written by Orderloom"),
            ({"version": "1"}, "version"),
            ({"key": "a\0"}, "key"),
            ({"time": "now"}, "time"),
            ({"data": [1]}, "data"),
            ({"data": {"text": "x" * 600_000}}, "over the limit"),
        ]:
            with pytest.raises(Invalid, match=named):
                await engine.deliver("payments", wrong)


@pytest.mark.parametrize(
    ("log", "url", "login", "expected"),
    [
        (None, "nats://b", None, ("env", "secret", True)),
        ("nats://a", "nats://a:4222", None, ("env", "secret", True)),
        ("nats://a", "nats://b", None, (None, None, False)),
        (None, "nats://u:p@b", None, ("u", "p", True)),
        ("nats://a", "nats://a", {"user": "u", "password": "p"}, ("u", "p", False)),
    ],
)
def test_the_logs_login_goes_to_no_other_broker(log, url, login, expected):
    settings = Settings(
        broker_url=log, broker_user="env", broker_password="secret", broker_tls=True
    )
    access = access_of(payments(url, login=login).producers.inputs["payments"], settings)
    assert (access.user, access.password, access.tls) == expected


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"url": "amqp://u:s3cret@b"}, "must start with"),
        ({"topics": "payments"}, "as lists"),
        ({"heartbeat": "beats", "direct": True}, "either"),
        ({"login": {"pass": "s3cret"}}, "pass"),
    ],
)
def test_a_wrong_declaration_is_refused_without_its_secret(options, remedy):
    with pytest.raises(Misconfigured, match=remedy) as refusal:
        payments(**{"url": "nats://b"} | options)
    assert "s3cret" not in str(refusal.value)


async def test_a_function_may_yield_its_events_unless_it_is_async(postgres):
    def both(message):
        for key in "ab":
            yield Event(type="Paid.v1", key=key, version=1, data={"amount": 2})

    async def awaiting(message):
        yield

    async with harness(payments("nats://127.0.0.1", both), server_url=postgres) as engine:
        await engine.deliver("payments", {})
        assert (await engine.app.count("paid")).count == 2
    with pytest.raises(Misconfigured, match="input payments"):
        payments("nats://127.0.0.1", awaiting)


@pytest.mark.slow
async def test_waiting_within_the_first_batch_keeps_its_place_in_every_partition(
    their_kafka, database_url
):
    tries = []

    def slow_to_start(message):
        tries.append(message.position)
        if message.position == 2 and len(tries) < 30:
            raise Unavailable("the catalogue is away")
        return read(message)

    def send_to_each(name):
        for partition in range(4):
            body = json.dumps({"id": f"{name}{partition}", "seq": 1, "amount": "1"})
            their_kafka.cluster.send("payments", body, partition=partition)

    send_to_each("expired")
    await their_kafka.purge("payments")
    send_to_each("a")
    send_to_each("b")
    app = payments(their_kafka.url, slow_to_start, direct=True)
    async with running(app, database_url) as runtime:
        await caught_up(runtime)
        assert (await states(runtime)).keys() == {f"{n}{p}" for n in "ab" for p in range(4)}
