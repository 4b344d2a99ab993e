"""What an order keeps beside its details, and the orders that hang on it."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import App, Context, Personal, Reject, RetryPolicy
from orderloom.orders.client.rerun import rerun_within
from orderloom.testing import harness
from tests.erasure.helpers import erase, found_in_dump
from tests.support.waiting import eventually
from tests.views.books import Books


class Basket(BaseModel):
    buyer: str | None = None
    address: Annotated[str | None, Personal(of="buyer")] = None


class Parcel(BaseModel):
    label: Annotated[str | None, Personal()] = None


async def test_a_person_whom_an_amendment_took_out_is_erased_from_the_earlier_details(postgres):
    app = App()
    flow = app.flow("order", details=Basket)

    @flow.step
    async def hand_over(ctx: Context[Basket]) -> None:
        ctx.amend(Basket(buyer="bob", address="Dorsetshire"))

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        await flow.submit(Basket(buyer="ada", address="Marylebone"))
        await engine.run_until_idle()
        assert await books.db.fetchval("SELECT count(*) FROM orderloom.order_revisions") == 1

        assert (await erase(books, person="ada")).orders == 1
        assert await found_in_dump(books, "Marylebone", "Dorsetshire") == {"Dorsetshire"}


@pytest.mark.slow
@pytest.mark.parametrize("whom", [{"person": "ada"}, {"order_id": "first"}])
async def test_children_reruns_and_tracebacks_go_with_their_order(postgres, whom):
    app = App()
    flow, shipment = app.flow("order", details=Basket), app.flow("shipment", details=Parcel)

    @shipment.step(retry=RetryPolicy(attempts=1))
    async def post(ctx: Context[Parcel]) -> None:
        raise LookupError(f"no such street as {ctx.details.label}")

    @flow.children(shipment, on_failure="continue")
    def parcels(ctx: Context[Basket]) -> dict[str, Parcel]:
        return {"1": Parcel(label=f"Label for {ctx.details.address}")}

    @flow.step
    async def refuse(ctx: Context[Basket]) -> None:
        raise Reject("nothing was shipped")

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        await flow.submit(Basket(buyer="ada", address="Marylebone"), id="first")
        await flow.submit(Basket(buyer="bob", address="Dorsetshire"))
        await engine.run_until_idle()
        await engine.runtime.orders.rerun("first", actor="test")
        await engine.run_until_idle()
        traced = "SELECT count(traceback) FROM orderloom.audit"
        assert await books.db.fetchval(traced) == 3

        assert (await erase(books, **whom)).orders == 4
        assert await found_in_dump(books, "Marylebone", "Dorsetshire") == {"Dorsetshire"}
        assert await books.db.fetchval(traced) == 1


@pytest.mark.slow
async def test_an_erasure_waits_for_a_rerun_that_holds_the_order_and_takes_it_along(postgres):
    app = App()
    flow = app.flow("order", details=Basket)
    flow.step(name="charge")(lambda ctx: None)
    waits = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))"

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        engine.fail("charge")
        await flow.submit(Basket(buyer="ada", address="Marylebone"), id="first")
        await engine.run_until_idle()

        async with books.db.transaction() as db:
            await db.execute("SELECT FROM orderloom.orders FOR UPDATE")
            erasing = asyncio.create_task(erase(books, person="ada"))
            await eventually(lambda: books.db.fetchval(waits, db.get_server_pid()))
            await db.execute("SET LOCAL lock_timeout = '100ms'")
            await rerun_within(db, app.flows, "first", actor="test", reason=None)
        await erasing
        await engine.run_until_idle()

        async def is_gone():
            return not await found_in_dump(books, "Marylebone")

        await eventually(is_gone)


async def test_signal_keys_and_the_marked_fields_of_unclaimed_signals_go(postgres):
    app = App()
    flow = app.flow("order", details=Basket)
    paid = flow.signal("paid", Basket, key=lambda ctx: f"Key of {ctx.details.address}")

    @flow.step(signal=paid)
    async def confirm(ctx: Context[Basket]) -> None: ...

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        await flow.submit(Basket(buyer="ada", address="Marylebone"))
        await paid.send(Basket(), key="Key of Marylebone", idempotency_key="To Marylebone")
        await paid.send(Basket(buyer="ada", address="Ockham"), key="1", idempotency_key="Ockham 1")
        await paid.send(Basket(buyer="adam", address="Dorsetshire"), key="2")
        await engine.run_until_idle()

        await erase(books, person="ada")
        words = "Marylebone", "Ockham", "Dorsetshire"
        assert await found_in_dump(books, *words) == {"Dorsetshire"}


@pytest.mark.parametrize("whom", ["17850", "ada@example.com"])
async def test_an_unclaimed_signal_loses_a_personal_key_and_can_still_be_claimed(postgres, whom):
    app = App()
    flow, other = app.flow("order", details=Basket), app.flow("invoice", details=Parcel)
    paid = other.signal("paid", Parcel, key=lambda ctx: ctx.details.label)

    @flow.step
    async def ship(ctx: Context[Basket]) -> None: ...

    @other.step(signal=paid)
    async def confirm(ctx: Context[Parcel]) -> None: ...

    @app.find_by_email
    async def customers_at(db, email):
        return ["17850"]

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        address = "Ada@example.com" if whom == "17850" else None
        await flow.submit(Basket(buyer="17850", address=address))
        for key in ("17850", "customer:17850", "ADA@example.com", "178501", "bob@example.com"):
            await paid.send(Parcel(), key=key, idempotency_key=f"paid by {key}")
        await engine.run_until_idle()

        await erase(books, person=whom)
        keys = [key for (key,) in await books.db.fetch("SELECT key FROM orderloom.kept_signals")]
        assert {k for k in keys if not k.startswith("erased-")} == {"178501", "bob@example.com"}
        assert await found_in_dump(books, "ADA@example.com") == set()

        await paid.send(Parcel(), key="17850", idempotency_key="paid by 17850")
        assert await books.db.fetchval("SELECT count(*) FROM orderloom.kept_signals") == 5
        invoice = await other.submit(Parcel(label="17850"))
        await engine.run_until_idle()
        assert (await app.get(invoice.id)).status == "COMPLETE"
        repeat = await paid.send(Parcel(), key="17850", idempotency_key="paid by 17850")
        assert repeat.id == invoice.id


async def test_a_childs_failure_goes_from_a_parent_that_is_not_the_persons(postgres):
    app = App()
    batch, gift = app.flow("batch", details=Parcel), app.flow("gift", details=Basket)
    addresses = {"ada": "Marylebone", "bob": "Dorsetshire"}

    @gift.step
    async def post(ctx: Context[Basket]) -> None:
        raise Reject(f"no such street as {ctx.details.address}")

    @batch.children(gift, on_failure="continue", expose=True)
    def gifts(ctx: Context[Parcel]) -> dict[str, Basket]:
        return {name: Basket(buyer=name, address=address) for name, address in addresses.items()}

    async with harness(app, server_url=postgres) as engine:
        books = Books(engine.runtime)
        await batch.submit(Parcel(), id="batch")
        await engine.run_until_idle()

        await erase(books, person="ada")
        assert await found_in_dump(books, *addresses.values()) == {"Dorsetshire"}
        children = gifts.result_type.validate_python((await app.get("batch")).steps[0].result)
        messages = [child.failure.message for child in children.values()]
        assert messages == [None, "no such street as Dorsetshire"]
