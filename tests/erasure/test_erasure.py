import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from orderloom import App, Context, One, Personal, Reject
from orderloom.erasure import eraser
from orderloom.erasure.places import Places
from orderloom.events.envelope import Event
from orderloom.events.log.protocol import Record
from orderloom.shop import app as shop_app
from orderloom.shop import checkout
from orderloom.testing import harness
from tests.erasure.helpers import erase, found_in_dump
from tests.shop.carts import cart
from tests.support.waiting import eventually
from tests.views.books import (
    Books,
    Customer,
    connected,
    customer,
    event,
    export,
    invoice,
    make_app,
    serving,
)


@pytest.mark.slow
async def test_an_erased_customer_is_in_no_dump_whatever_comes_back(postgres, tmp_path):
    ada = {"name": "Augusta Lovelace", "address": "12 Marylebone Mews", "email": "byron@a.example"}
    hers = ("Augusta", "Lovelace", "Marylebone", "byron@", "Babbage", "Dorsetshire", "Ockham")
    async with harness(shop_app, server_url=postgres) as shop, shop.client() as api:
        books = Books(shop.runtime)
        await api.put("/api/customers/17850", json=ada)
        await api.put("/api/customers/178", json={"name": "Grace Hopper", "address": "Arlington"})
        ship_to = {"name": "Charles Babbage", "address": "1 Dorsetshire Street"}
        orders = [
            await checkout.submit(cart(customer_id="17850", **more))
            for more in ({"ship_to": ship_to}, {"payment_method": "test_decline"})
        ]
        await checkout.submit(cart(customer_id="178", ship_to={"name": "Howard Aiken"}))
        await shop.run_until_idle()
        tracking = {"status": "delivered", "location": "Ockham Park"}
        await api.post(f"/api/orders/{orders[0].id}/tracking", json=tracking)
        await shop.run_until_idle()
        await books.send(
            event("CustomerChanged.v7", "17850", 7, {"fullName": ada["name"]}),
            event("CustomerChanged.v1", "17850", 8, ada | {"blocked": "perhaps"}),
        )
        await books.views.rebuilds.run("order_search")
        sources = shop_app.views.newest("order_history").sources
        snapshots = [await export(books, source, tmp_path) for source in sources]
        history = await books.db.fetch(
            "SELECT event_type, entity_key, entity_version, payload, event_time, source, event_id "
            "FROM orderloom.log"
        )
        assert await found_in_dump(books, *hers) == set(hers)

        accepted = await api.post("/api/erasures", json={"person": "17850"})
        assert accepted.status_code == 202

        async def finished():
            report = (await api.get(f"/api/erasures/{accepted.json()['id']}")).json()
            return report["state"] == "done" and report

        report = await eventually(finished)
        assert report["orders"] == 2 and all(step["done"] for step in report["steps"])
        assert [step["view"] for step in report["steps"]].count("order_search") == 2
        assert await found_in_dump(books, *hers) == set()

        await books.send(*(Event(*row) for row in history))
        for files in ((), snapshots):
            assert (await books.views.rebuilds.run("order_history", files)).difference.identical
            await books.views.promote("order_history")
        for letter in await books.letters():
            assert not (await books.dead_letters.retry(letter.id)).mended
        assert (await books.views.reconcile("order_history", sample=None, repair=True)).drift == 0

        async def nothing_is_left():
            return not await found_in_dump(books, *hers)

        await eventually(nothing_is_left)
        assert await found_in_dump(books, "Hopper", "Aiken") == {"Hopper", "Aiken"}
        rows = await books.rows("order_history", customer_id="17850")
        assert [(row["customer_name"], str(row["total"])) for row in rows.values()] == [
            (None, "9.50")
        ] * 2
        assert (await api.get(f"/api/orders/{orders[0].id}")).json()["status"] == "COMPLETE"


@pytest.mark.slow
async def test_a_guests_order_is_erased_by_the_command_alone(database_url, processes):
    async with shop_app.connect(database_url=database_url) as runtime:
        books = Books(runtime)
        async with books.running("dispatcher", "processor", "relay", "projector"):
            # The guest's order has the same id as a customer, who must not be touched.
            guests = cart(reference="#1001", ship_to={"name": "Mary Somerville"})
            await checkout.submit(guests, id="42")
            await checkout.submit(cart(customer_id="42", ship_to={"name": "Emmy Noether"}), id="43")
            for order_id in ("42", "43"):
                await shop_app.get(order_id, wait=60)
            await books.settle()
        await books.publish(
            event("checkout.Details.v1", "42", 1, cart(ship_to={"name": "Fairfax"}))
        )

        refused = await processes.run("erase", "Mary Somerville")
        assert refused.returncode == 1 and "Nobody was found" in refused.stderr
        done = await processes.run("erase", "--order", "#1001", "--json")
        assert json.loads(done.stdout)["state"] == "done", done.stderr
        assert await found_in_dump(books, "Somerville", "Fairfax", "Noether") == {"Noether"}
        assert len(await books.rows("order_search")) == 2


@pytest.mark.slow
async def test_other_spellings_stray_fields_and_what_comes_afterwards_are_erased_too(postgres):
    ada = "0b5f8c1e-7a52-4c1d-9e0a-3d6f1b2c4e5a"
    async with harness(shop_app, server_url=postgres) as shop, shop.client() as api:
        books, erasures = Books(shop.runtime), shop.runtime.erasures
        await api.put(f"/api/customers/{ada}", json={"name": "Lovelace", "address": "Mews"})
        await checkout.submit(cart(customer_id=f"{ada.upper()} ", ship_to={"name": "Padded"}))
        await checkout.submit(cart(customer_id=ada), id="hers")
        await shop.run_until_idle()
        await books.send(
            event("CustomerChanged.v1", ada, 5, {"phone": "Undeclared", "blocked": False}),
            event("CustomerChanged.v1", "bob", 1, {"phone": "Babbage"}),
            event("checkout.Details.v1", "x", 1, cart(customer_id=ada, ship_to="Misshapen")),
            event("ShipmentChanged.v1", "y", 1, {"customer_id": ada, "locaton": "Misspelt"}),
        )
        words = "Lovelace", "Padded", "Undeclared", "Misshapen", "Misspelt", "Babbage"
        assert await found_in_dump(books, *words) == set(words)
        hashed = "SELECT fingerprint FROM orderloom.order_details WHERE details::text ~ 'Padded'"
        words += (await books.db.fetchval(hashed),)
        report = await erase(books, person=f" {ada}\n")
        assert report.orders == 2 and await found_in_dump(books, *words) == {"Babbage"}

        async def is_gone(word):
            done = (await erasures.get(report.id)).state == "done"
            return done and not await found_in_dump(books, word)

        tracking = {"status": "delivered", "location": "Ockham"}
        assert (await api.post("/api/orders/hers/tracking", json=tracking)).is_success
        await eventually(lambda: is_gone("Ockham"))
        late = await checkout.submit(cart(customer_id=ada, ship_to={"name": "Somerville"}))
        await shop.run_until_idle()
        await eventually(lambda: is_gone("Somerville"))
        assert (await shop_app.get(late.id)).status == "COMPLETE"


async def test_an_order_that_is_placed_during_a_pass_is_erased_too(database_url, monkeypatch):
    app, blank_events = App(), Places.blank_events
    gifts = app.flow("gifts", details=Gift)

    @gifts.step
    async def wrap(ctx: Context[Gift]) -> None: ...

    async def place_and_blank(*arguments, **options):
        await gifts.submit(Gift(buyer="s", card="Sofya"), id="a")
        await blank_events(*arguments, **options)

    monkeypatch.setattr(Places, "blank_events", place_and_blank)
    async with connected(app, database_url) as books:
        assert (await erase(books, "waiting", person="s", even_if_unknown=True)).waiting_for == [
            "a"
        ]


class Gift(BaseModel):
    buyer: str
    card: Annotated[str | None, Personal(of="buyer")] = None
    recipient: str | None = None
    address: Annotated[str | None, Personal(of="recipient")] = None


@pytest.mark.slow
async def test_an_unfinished_order_finishes_with_its_details_and_is_blanked_then(postgres):
    app, seen, hooked = App(), [], []
    gifts = app.flow("gifts", details=Gift)

    @gifts.step(expose=True)
    async def look_up(ctx: Context[Gift]) -> str:
        return "Kovalevskaya"

    @gifts.step(signal="paid")
    async def refuse(ctx: Context[Gift]) -> None:
        seen.append(ctx.details.card)
        raise Reject("no credit for Kovalevskaya")

    @app.view
    def cards(gift: Annotated[Gift, One(gifts.Details)]) -> Gift:
        return gift

    @app.on_erase
    async def note(db, erasure):
        hooked.append(erasure)

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        await gifts.submit(Gift(buyer="s", card="Sofya", recipient="k", address="Berlin"), id="a")
        await gifts.submit(Gift(buyer="s"), id="b")
        await app.cancel("b")
        await engine.run_until_idle()
        report = await erase(books, "waiting", person="s")
        assert (report.waiting_for, hooked) == (["a"], [])
        assert {step.place for step in report.steps if not step.done} == {"orders", "app"}
        assert (await books.rows("cards"))["a"]["card"] is None

        await app.signal("a", "paid", {"payer": "Korvin-Krukovskaya"})

        async def done():
            return (await books.runtime.erasures.get(report.id)).state == "done"

        await eventually(done)
        assert seen == ["Sofya"] and [(e.person, e.order_ids) for e in hooked] == [
            ("s", ("a", "b"))
        ]
        assert await found_in_dump(books, "Sofya", "Kovalevskaya", "Korvin", "Berlin") == {"Berlin"}
        order = await app.get("a")
        assert (order.failure.reason, order.failure.message) == ("rejected", None)


@pytest.mark.slow
async def test_generations_without_code_and_rows_that_fail_to_build_are_blanked(database_url):
    def fail_on_13(invoice, customer):
        if invoice.total == 13:
            raise ValueError(customer.name)

    async with serving(make_app(), database_url) as books:
        await books.send(
            *(customer(key, name) for key, name in (("ada", "Lovelace"), ("bob", "Babbage"))),
            *(invoice(key) for key in ("i1", "i2")),
            invoice("i3", customer_id="bob"),
        )
    async with serving(make_app(versions=(2,), before_row=fail_on_13), database_url) as books:
        await books.settle()
        await books.views.promote("balances")
        await books.send(invoice("i2", version=2, total=13))
        await erase(books, person="ada")
        assert await found_in_dump(books, "Lovelace", "Babbage") == {"Babbage"}
        assert list(await books.rows()) == ["i1", "i3"]
    async with serving(make_app(), database_url) as books:
        await books.settle()
        await books.views.rollback("balances")
        names = [row["customer_name"] for row in (await books.rows()).values()]
        assert names == [None, None, "Babbage"]


@pytest.mark.slow
async def test_old_shapes_of_events_and_a_new_read_database_are_blanked_too(new_database):
    app, main = make_app(), await new_database()
    app.upcast(Customer, "CustomerChanged.v0")(
        lambda data: data | {"name": f"{data['first']} {data['last']}"}
    )
    old = event("CustomerChanged.v0", "é", 1, {"first": "Émilie", "last": "Chatelet"})
    async with serving(app, main, read_database_url=await new_database()) as books:
        anothers = event("CustomerChanged.v9", "bob", 1, {"initial": "é"})
        await books.send(old, anothers, invoice("i1", customer_id="é"))
        await erase(books, person="é")
        logged = (
            "SELECT event_type, payload FROM orderloom.log WHERE position < 2 ORDER BY position"
        )
        assert list(map(tuple, await books.runtime.db.fetch(logged))) == [
            ("CustomerChanged.v1", '{"name":null}'),
            (anothers.type, anothers.data),
        ]
        assert await found_in_dump(books, "milie", "Chatelet") == set()
    async with connected(app, main, read_database_url=await new_database()) as books:
        await books.runtime.log.append([customer("é", "Breteuil", version=2)])
        async with books.running():
            await books.settle()
            row = (await books.rows())["i1"]
            assert (row["customer_name"], row["complete"]) == (None, True)


async def test_an_id_that_a_validator_respells_is_erased_from_the_log(database_url):
    app = App()

    @app.source("review", types=["Reviewed.v1"])
    class Review(BaseModel):
        author: Annotated[str, AfterValidator(str.lower)]
        text: Annotated[str | None, Personal(of="author")]

    async with connected(app, database_url) as books:
        await books.runtime.log.append(
            [event("Reviewed.v1", who, 1, {"author": who, "text": "x"}) for who in ("ADA", "ADAM")]
        )
        await erase(books, person="ada")
        logged = await books.db.fetch(
            "SELECT payload FROM orderloom.log WHERE position < 2 ORDER BY position"
        )
        assert [json.loads(row[0])["text"] for row in logged] == [None, "x"]


async def test_a_hook_that_publishes_a_placeholder_does_not_reopen_for_ever(database_url):
    app, calls, published = make_app(versions=()), [], []

    @app.on_erase
    async def hook(db, erasure):
        calls.append(erasure)
        published.append(Record(0, len(calls), customer("ada", "(erased)", len(calls))))

    async with connected(app, database_url) as books:
        await erase(books, person="ada", even_if_unknown=True)
        for _ in range(10):
            await books.runtime.erasures.follower.take(published[-1:])
            await books.runtime.erasures.work()
        [report] = (await books.runtime.erasures.page()).items
        assert (len(calls), report.state) == (6, "waiting")


async def test_the_last_of_many_late_values_still_leaves_the_apps_tables(database_url):
    app, table = make_app(versions=()), {}
    app.on_erase(lambda db, erasure: table.clear())

    async with connected(app, database_url) as books:
        await erase(books, person="ada", even_if_unknown=True)
        for version in range(1, 9):
            table["ada"] = "Lovelace"
            late = Record(0, version, customer("ada", "Lovelace", version))
            await books.runtime.erasures.follower.take([late])
            await books.runtime.erasures.work()
        [report] = (await books.runtime.erasures.page()).items
        assert (table, report.state, report.finished_at) == ({"ada": "Lovelace"}, "waiting", None)
        assert report.next_pass_at > report.requested_at
        await books.db.execute(
            "UPDATE orderloom.erasures SET repeat_at = repeat_at - '61 s'::interval"
        )
        await books.runtime.erasures.work()
        [report] = (await books.runtime.erasures.page()).items
        assert (table, report.state) == ({}, "done")


async def test_a_hook_that_fails_is_reported_and_tried_again(database_url, monkeypatch, caplog):
    monkeypatch.setattr(eraser, "PAUSE_AFTER_ERROR", 0)
    app, faults = make_app(), [KeyError("Lovelace")]

    @app.on_erase
    async def hook(db, erasure):
        if faults:
            raise faults.pop()

    async with connected(app, database_url) as books:
        report = await erase(books, "failed", person="ada", even_if_unknown=True)
        assert report.error.endswith("raised KeyError") and "Lovelace" not in caplog.text
        assert [step.place for step in report.steps if not step.done] == ["app"]
        await books.runtime.erasures.work()
        [report] = (await books.runtime.erasures.page()).items
        assert (report.state, report.error, report.actor) == ("done", None, "test")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({}, 422),
        ({"person": ""}, 422),
        ({"person": " "}, 422),
        ({"person": "a", "order_id": "b"}, 422),
        ({"order_id": "unknown"}, 404),
        ({"person": "1785"}, 404),
        ({"person": "Augusta Lovelace"}, 404),
        ({"person": "nobody@example.com"}, 404),
        ({"person": "an order"}, 404),
    ],
)
async def test_a_bad_request_erases_nobody(database_url, body, status):
    async with connected(shop_app, database_url) as books, books.client() as client:
        await client.put("/api/customers/17850", json={"name": "Augusta Lovelace", "address": "A"})
        await checkout.submit(cart(customer_id="17850"), id="an order")
        assert (await client.post("/api/erasures", json=body)).status_code == status
        assert (await client.get("/api/erasures")).json()["items"] == []
        assert await books.db.fetchval("SELECT count(*) FROM orderloom.erased") == 0


async def test_a_reference_that_two_orders_have_erases_neither(database_url):
    async with connected(shop_app, database_url) as books, books.client() as client:
        for order_id in "ab":
            await checkout.submit(cart(reference="1001"), id=order_id)
        refused = await client.post("/api/erasures", json={"order_id": "1001"})
        assert refused.status_code == 409 and "a, b." in refused.text
