"""An erasure in one deployment, and what becomes of it in another on the same log."""

import json
from contextlib import asynccontextmanager
from typing import Annotated

import nats
import pytest
from pydantic import BaseModel

from orderloom import App, One, Personal
from orderloom.events.subscriptions.progress import Position, subscribe
from orderloom.shop import app as shop_app
from orderloom.shop import checkout, customers
from tests.erasure.helpers import erase, found_in_dump
from tests.shop.carts import cart
from tests.support.brokers import broker_settings
from tests.support.waiting import eventually
from tests.views.books import connected, event

HERS = ("byron@", "Lovelace", "Ockham")


class Contact(BaseModel):
    email: Annotated[str | None, Personal()] = None


class Delivery(BaseModel):
    """Only the shop can tell whose order this is."""

    location: Annotated[str | None, Personal()] = None
    order_id: str


def make_mailer():
    app = App()
    app.source("contact", types=["CustomerChanged.v1"])(Contact)
    app.source("delivery", types=["Delivered.v1"])(Delivery)
    app.erased = []

    @app.view
    def contacts(contact: Annotated[Contact, One()]) -> Contact:
        return contact

    @app.view
    def deliveries(delivery: Annotated[Delivery, One()]) -> Delivery:
        return delivery

    @app.on_erase
    async def note(db, erasure):
        app.erased.append(erasure)

    return app


@pytest.fixture
async def two(request, new_database, tmp_path):
    """Opens the shop, which has a customer with an order, and a mailer with a read database."""
    kind = getattr(request, "param", "postgres")
    shop_url, mailer_url, read_url = [await new_database() for _ in range(3)]
    async with (
        broker_settings(kind, tmp_path) as broker,
        connected(shop_app, shop_url, service_name="shop", **broker) as shop,
    ):
        mailer_app = make_mailer()

        @asynccontextmanager
        async def mailer():
            log = broker or {"broker_url": shop_url}
            async with connected(mailer_app, mailer_url, read_database_url=read_url, **log) as it:
                yield it

        async with shop.running("dispatcher", "processor", "relay", "projector"):
            async with shop_app.transaction() as db:
                ada = customers.Customer(name="Lovelace", email="byron@a.example")
                await customers.save(db, "ada", ada)
                await customers.save(db, "bob", customers.Customer(email="babbage@a.example"))
            await checkout.submit(cart(customer_id="ada"), id="hers")
            await shop_app.get("hers", wait=60)
            delivered = {"order_id": "hers", "location": "Ockham"}
            await shop.publish(event("Delivered.v1", "d1", 1, delivered))
            await shop.settle()
        async with mailer() as it, it.running():
            await it.settle()
            following = await subscribe(it.runtime.db, "erasure", "erasures")

            async def has_read_all():
                return (await Position.of(it.runtime.db, following)).caught_up

            await eventually(has_read_all, timeout=60)
            assert await found_in_dump(it, *HERS) == {"byron@", "Ockham"}
        yield shop, mailer, mailer_app.erased


def has_done(deployment, count):
    async def check():
        reports = (await deployment.runtime.erasures.page()).items
        return [each.state for each in reports] == ["done"] * count and reports

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    "two",
    ["postgres", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("nats", "kafka"))],
    indirect=True,
)
async def test_a_deployment_that_was_down_applies_an_erasure_once_and_follows_the_next(two):
    shop, mailer, erased = two
    report = await erase(shop, person="ada")
    assert report.steps[-1].model_dump(include={"place", "done"}) == {
        "place": "other services",
        "done": True,
    }

    async with mailer() as it, it.running():
        [heard] = await eventually(has_done(it, 1), timeout=60)
        listed = await it.runtime.subscriptions.statuses()
        assert [each.name for each in listed if each.kind == "erasure"] == ["erasures"]
        assert (heard.person, heard.orders, heard.actor) == ("ada", 1, "the service shop")
        assert await found_in_dump(it, *HERS, "babbage@") == {"babbage@"}
        assert await found_in_dump(shop, *HERS, "babbage@") == {"babbage@"}

    async with mailer() as it, it.running():
        await erase(shop, person="bob")
        await eventually(has_done(it, 2), timeout=60)
        assert [(each.person, each.order_ids) for each in erased] == [
            ("ada", ("hers",)),
            ("bob", ()),
        ]
        # A broker still has the values, and a rebuild must not bring them back.
        await it.views.rebuilds.run("contacts")
        assert await found_in_dump(it, *HERS, "babbage@") == set()


@pytest.mark.slow
async def test_the_shop_finds_the_orders_of_one_whom_the_mailer_erases_and_tells_it(two):
    shop, mailer, _ = two
    async with mailer() as it, it.running(), shop.running():
        await erase(it, person="ada")

        async def is_gone():
            return not (await found_in_dump(it, *HERS) or await found_in_dump(shop, *HERS))

        await eventually(is_gone, timeout=60)
        await eventually(has_done(it, 1))
        await eventually(has_done(shop, 1))


@pytest.mark.slow
async def test_a_deployment_leaves_on_the_log_what_only_others_declare(two):
    shop, mailer, _ = two
    await erase(shop, person="ada")
    async with mailer() as it, it.running():
        await eventually(has_done(it, 1), timeout=60)
    logged = "SELECT payload FROM orderloom.log WHERE entity_key = 'ada'"
    assert json.loads(await shop.db.fetchval(logged))["blocked"] is False


@pytest.mark.slow
async def test_the_deployment_that_is_asked_leaves_what_others_need_and_nothing_else(two):
    shop, mailer, _ = two
    customer = {"name": "Lovelace", "blocked": True, "nickname": "Enchantress"}
    await shop.runtime.log.append([event("CustomerChanged.v1", "ada", 9, customer)])
    async with mailer() as it:
        await erase(it, person="ada")

    logged = "SELECT payload FROM orderloom.log WHERE entity_key = 'ada' AND entity_version = 9"
    assert json.loads(await shop.db.fetchval(logged)) == {"name": None, "blocked": True}


@pytest.mark.slow
async def test_a_version_that_only_another_deployment_reads_stays_readable_for_it(two):
    shop, _, _ = two
    behind = App()
    behind.source("delivery", types=["Delivered.v2"])(Delivery)
    async with connected(behind, shop.runtime.db.url) as it:
        await erase(it, order_id="hers")

    logged = "SELECT payload FROM orderloom.log WHERE entity_key = 'd1'"
    assert json.loads(await shop.db.fetchval(logged)) == {"order_id": "hers", "location": None}


@pytest.mark.slow
@pytest.mark.parametrize("two", ["nats"], indirect=True)
async def test_a_deployment_that_missed_part_of_the_log_asks_for_the_erasures_again(two):
    shop, mailer, _ = two
    await erase(shop, person="ada")
    async with await nats.connect(shop.runtime.settings.broker_url.get_secret_value()) as client:
        await client.jetstream().purge_stream("orderloom")

    async with mailer() as it, it.running(), shop.running():
        await eventually(has_done(it, 1), timeout=60)
        assert await found_in_dump(it, *HERS) == set()
        # Each asks at most once, and then the log comes to rest.
        await erase(shop, person="bob")
        await eventually(has_done(it, 2), timeout=60)
        bounds = await shop.runtime.log.bounds()
        assert bounds.end[0] - bounds.start[0] < 10


@pytest.mark.slow
async def test_an_erasure_of_the_previous_release_is_passed_on_unless_it_is_a_name(two):
    shop, mailer, _ = two
    for person in ("ada", "Charles Babbage"):
        await shop.db.execute("INSERT INTO orderloom.erased VALUES ($1, 'person')", person)
        await shop.db.execute(
            "INSERT INTO orderloom.erasures (person, plain_person, actor, finished_at) "
            "VALUES ($1, $1, 'test', now())",
            person,
        )
    await shop.runtime.erasures.work()
    async with mailer() as it, it.running():
        await eventually(has_done(it, 1), timeout=60)
        assert await found_in_dump(it, *HERS, "Charles") == set()


@pytest.mark.parametrize("two", [pytest.param("nats", marks=pytest.mark.slow)], indirect=True)
async def test_on_a_broker_too_a_later_order_opens_the_erasure_again(two):
    shop, _, _ = two
    await erase(shop, person="ada")
    async with shop.running("dispatcher", "processor", "relay", "projector"):
        await checkout.submit(cart(customer_id="ada", ship_to={"name": "Somerville"}), id="later")
        await shop_app.get("later", wait=60)

        async def is_gone():
            return not await found_in_dump(shop, "Somerville")

        await eventually(is_gone, timeout=60)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres", "nats"])
async def test_a_producer_with_no_view_finds_a_person_on_the_log(kind, database_url, tmp_path):
    app = App()
    app.source("contact", types=["CustomerChanged.v1"])(Contact)
    async with (
        broker_settings(kind, tmp_path) as broker,
        connected(app, database_url, **broker) as producer,
        producer.client() as api,
    ):
        await producer.runtime.log.append([event("CustomerChanged.v1", "ada", 1, {"email": "a"})])
        for person, status in (("ad", 404), ("ada", 202)):
            assert (await api.post("/api/erasures", json={"person": person})).status_code == status
