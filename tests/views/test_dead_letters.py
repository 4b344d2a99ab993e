import json
import secrets
import time
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, field_validator

from orderloom import App, One
from orderloom.cluster.loops import in_background
from orderloom.events.envelope import Event, Unreadable
from orderloom.views.projection.arrivals import Arrivals
from tests.views.books import (
    APP,
    Customer,
    Invoice,
    connected,
    customer,
    event,
    invoice,
    make_app,
    payment,
    serving,
)


async def test_an_event_that_cannot_be_read_is_a_dead_letter_and_all_else_flows(database_url):
    bad = {
        "total: Input should be a valid decimal": invoice("a", total="plenty"),
        "over the limit of 512 KiB": invoice("b", note="x" * 600_000),
        "does not know this version": event("InvoiceIssued.v9", "c", 1, {}),
        "no entity version": event("InvoiceIssued.v1", "d", None, {"total": 1}),
        "Invalid JSON": Event("InvoiceIssued.v1", "e", 1, "{", None, "tests", "e"),
        "invoice_id: cannot be a row's key": payment("f", "x" * 513),
    }
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("before"), *bad.values(), *bad.values(), invoice("after"))
        assert list(await books.rows()) == ["after", "before"]
        letters = {letter.event_id: letter for letter in await books.letters()}
        assert len(letters) == (await books.status()).dead_letters == len(bad)
        for cause, sent in bad.items():
            letter = letters[sent.id]
            assert cause in letter.cause and "plenty" not in letter.cause
            assert (letter.view, letter.kind, letter.event_type) == ("balances", "event", sent.type)
            assert (letter.entity_key, letter.superseded) == (sent.key, False)


async def test_a_row_that_cannot_be_stored_is_a_dead_letter_alone(database_url):
    bad = [
        invoice("nul", note="a\0b"),
        invoice("long", customer_id=secrets.token_hex(6000)),
        invoice("huge", total="1e200000"),
    ]
    async with serving(make_app(), database_url) as books:
        await books.send(*(invoice(f"i{n}") for n in range(20)), *bad)
        await books.send(customer("ada", "Ada"))
        assert [row["customer_name"] for row in (await books.rows()).values()] == ["Ada"] * 20
        letters = await books.letters()
        assert {(each.row_key, each.event_id) for each in letters} == {(e.key, e.id) for e in bad}
        assert all("cannot be stored" in letter.cause for letter in letters)
        await books.send(*(invoice(each.key, version=2) for each in bad))
        assert len(await books.rows()) == 23 and await books.letters() == []


async def test_a_row_whose_function_raises_is_retried_after_a_fix(database_url):
    def fail_on_13(invoice, customer):
        if invoice.total == 13:
            raise ValueError(f"unlucky for {customer.name.upper()}")

    async with serving(make_app(before_row=fail_on_13), database_url) as books:
        await books.send(customer("ada", "Ada Lovelace"), invoice("i1", total=13), invoice("i2"))
        [letter] = await books.letters()
        assert (letter.kind, letter.row_key, letter.attempts) == ("row", "i1", 3)
        assert letter.cause.startswith("ValueError in fail_on_13")
        assert letter.cause.endswith("unlucky for … …")
        assert not (await books.dead_letters.retry(letter.id)).mended
        [again] = await books.letters()
        assert (again.id, again.event_id, again.attempts) == (letter.id, letter.event_id, 6)
    async with connected(make_app(), database_url) as books, books.client() as client:
        answer = await client.post(f"/api/dead-letters/{letter.id}/retry")
        assert answer.json() == {"id": letter.id, "mended": True, "cause": None}
        assert (await books.rows())["i1"]["due"] == 13
        assert (await client.get("/api/dead-letters")).json() == {"items": [], "next_cursor": None}


async def test_a_function_that_outlasts_its_transaction_stalls_nothing(database_url):
    app = make_app(before_row=lambda bill, _: bill.note and time.sleep(0.4))
    async with connected(app, database_url, node_timeout=0.3) as books:
        await books.views.prepare()
        async with in_background(books.views.project("test")):
            await books.send(invoice("slow", note="slow"), invoice("quick"))
        [letter] = await books.letters()
        assert letter.row_key == "slow" and "took over" in letter.cause
        assert list(await books.rows()) == ["quick"]


async def test_a_function_that_fails_once_leaves_no_dead_letter(database_url):
    faults = [SystemExit(), OSError()]

    def flaky(*_):
        if faults:
            raise faults.pop()

    async with serving(make_app(before_row=flaky), database_url) as books:
        await books.send(invoice("i1"))
        assert list(await books.rows()) == ["i1"] and await books.letters() == []


async def test_an_unknown_version_is_retried_once_its_upcaster_is_deployed(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(
            *(event("InvoiceIssued.v2", key, 1, {"cents": 250}) for key in ("i1", "i2")),
            invoice("i2", version=2),
        )
        letters = await books.letters()
        assert {each.entity_key: each.superseded for each in letters} == {"i1": False, "i2": True}
        assert not (await books.dead_letters.retry(letters[0].id)).mended
    fixed = make_app()
    fixed.upcast(Invoice, "InvoiceIssued.v2")(lambda data: {"total": data["cents"] / 100})
    async with connected(fixed, database_url) as books:
        assert all([(await books.dead_letters.retry(each.id)).mended for each in letters])
        dues = {key: row["due"] for key, row in (await books.rows()).items()}
        assert dues == {"i1": Decimal("2.5"), "i2": 100} and await books.letters() == []


async def test_a_view_whose_every_row_fails_holds_up_no_other(database_url):
    app = make_app()

    @app.view
    def broken(person: Annotated[Customer, One()]) -> Customer:
        return "not a row"

    async with serving(app, database_url) as books:
        await books.send(customer("ada", "Ada"), invoice("i1"))
        assert (await books.rows())["i1"]["complete"]
        [letter] = await books.letters()
        assert letter.view == "broken" and "returned str, not Customer" in letter.cause


async def test_a_model_that_changes_its_values_at_each_reading_is_refused(database_url):
    app = App()

    @app.source("price", types=["Price"])
    class Price(BaseModel):
        amount: float

        @field_validator("amount")
        @classmethod
        def from_cents(cls, cents):
            return cents / 100

    @app.view
    def prices(price: Annotated[Price, One()]) -> Price:
        return price

    async with serving(app, database_url) as books:
        await books.send(event("Price", "a", 1, {"amount": 250}))
        [letter] = await books.letters()
        assert "does not read back what it writes" in letter.cause
        assert await books.rows("prices") == {}


async def test_a_message_that_is_no_event_is_a_dead_letter_without_its_body(database_url):
    async with connected(make_app(), database_url) as books:
        generation = await books.views.registry.live("balances")
        arrivals = Arrivals(
            books.views.registry.require_code(generation), books.runtime.app.sources
        )
        arrivals.take_records([(2, 7, Unreadable("type is missing", b"Ada Lovelace"))])
        async with books.views.writers.open(generation) as writer:
            await writer.apply(arrivals)
        [letter] = await books.letters()
        assert letter.cause == "Position 7 of partition 2: type is missing"
        payloads = "SELECT payload FROM orderloom.subscription_dead_letters"
        assert await books.db.fetchval(payloads) is None
        assert "discard" in (await books.dead_letters.retry(letter.id)).cause


async def test_dead_letters_are_paged_and_discarded_over_http(database_url):
    async with serving(make_app(), database_url) as books, books.client() as client:
        await books.send(*(invoice(f"i{n}", total="bad") for n in range(3)))
        first = (await client.get("/api/dead-letters?limit=2&view=balances")).json()
        rest = (await client.get(f"/api/dead-letters?cursor={first['next_cursor']}")).json()
        assert [each["entity_key"] for each in first["items"] + rest["items"]] == ["i2", "i1", "i0"]
        path = f"/api/dead-letters/{rest['items'][0]['id']}/discard"
        assert [(await client.post(path)).status_code for _ in range(2)] == [200, 404]
        [view] = (await client.get("/api/views")).json()["items"]
        assert (view["name"], view["version"], view["dead_letters"]) == ("balances", 1, 2)
        for path in ("/api/views", "/api/nodes", "/api/personal-data"):
            assert (await client.get(path, params={"limit": 500})).status_code == 200
            assert (await client.get(path, params={"limit": 501})).status_code == 422
        for query in ("cursor=x", "view=", "other=1"):
            assert (await client.get(f"/api/dead-letters?{query}")).status_code == 422


@pytest.mark.slow
async def test_dead_letters_on_the_command_line(database_url, processes):
    async with serving(make_app(before_row=lambda *_: 1 / 0), database_url) as books:
        await books.send(invoice("i1"), invoice("i2", total="bad"))
        # The retry of this older letter builds the row, which clears the newer letter.
        await books.send(invoice("i3", version=2, total="bad"))
        await books.send(invoice("i3"))
        mended = invoice("i3", total=5).data
        await books.db.execute(
            "UPDATE orderloom.subscription_dead_letters SET payload = $1 "
            "WHERE kind = 'event' AND entity_key = 'i3'",
            mended,
        )
    wrong = await processes.run("dead-letters", "discard", "1", "2", "99", app=APP)
    assert wrong.returncode == 1 and "no dead letter 99" in wrong.stderr
    listed = await processes.run("dead-letters", "list", app=APP)
    assert "row i1, after InvoiceIssued.v1 i1 at version 1" in listed.stdout
    retried = await processes.run("dead-letters", "retry", app=APP)
    assert retried.returncode == 1 and "Mended 2 of 3" in retried.stdout
    discarded = await processes.run("dead-letters", "discard", "--all", "--json", app=APP)
    assert [each["entity_key"] for each in json.loads(discarded.stdout)["items"]] == ["i2"]
