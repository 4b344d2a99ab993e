import asyncio
from collections import Counter
from decimal import Decimal
from random import Random

import pytest

from orderloom.shop import app, checkout
from tests.shop.carts import cart, line

STEPS = ["scheduling", "pre_processing", "processing", "post_processing"]


async def place(details):
    return await app.get((await checkout.submit(details)).id, wait=100)


async def available(api, sku):
    return (await api.get(f"/api/stock/{sku}")).json()["available"]


async def money_kept(shop):
    return await shop.db.fetchval("SELECT coalesce(sum(amount), 0) FROM shop.ledger")


async def test_an_order_takes_stock_and_money_and_ships(shop, api):
    await api.put("/api/stock/MUG", json={"available": 5})
    to = {"name": "Test Buyer", "address": "1 Test Road", "city": "Leeds", "country": "GB"}

    order = await place(cart(line(quantity=2), line("UNTRACKED"), line(), ship_to=to))

    assert order.status == "COMPLETE"
    assert [step.name for step in order.steps] == STEPS
    assert await available(api, "MUG") == 2
    assert await money_kept(shop) == Decimal("38.00")
    assert await shop.db.fetchval("SELECT address FROM shop.shipments") == "1 Test Road, Leeds"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "step", "message"),
    [
        ({"customer_id": "barred"}, "scheduling", "the customer is blocked"),
        ({"lines": [line("JAR"), line(), line(quantity=5)]}, STEPS[1], "not enough stock of MUG"),
        ({"payment_method": "test_decline"}, "processing", "card declined"),
        ({"ship_to": {"country": "ZZ"}}, "post_processing", "cannot ship to ZZ"),
    ],
)
async def test_a_failed_order_leaves_nothing_behind(shop, api, flaw, step, message):
    for sku in ("MUG", "JAR"):
        await api.put(f"/api/stock/{sku}", json={"available": 5})
    await api.put("/api/customers/barred", json={"name": "B", "address": "", "blocked": True})

    order = await place(cart(line(quantity=2), line("JAR"), customer_id="c") | flaw)

    assert (order.status, order.failure.step, order.failure.message) == ("FAILED", step, message)
    assert [await available(api, sku) for sku in ("MUG", "JAR")] == [5, 5]
    assert await money_kept(shop) == 0
    for table in ("shipments", "reservations", "customer_orders"):
        assert await shop.db.fetchval(f"SELECT count(*) FROM shop.{table}") == 0
    trail = await shop.audit(order.id)
    undone = [entry.step for entry in trail if entry.status == "ROLLBACKED"]
    assert undone == STEPS[STEPS.index(step) :: -1]


@pytest.mark.slow
async def test_a_race_for_the_last_items_sells_exactly_those(processes):
    web, _ = await asyncio.gather(
        processes.serve("web,dispatcher,processor"), processes.serve("processor")
    )
    skus, random = ["A", "B", "C", "D"], Random(1)
    async with web.client() as api, app.connect(database_url=processes.settings["database_url"]):
        for sku in skus:
            await api.put(f"/api/stock/{sku}", json={"available": 10})

        orders = await asyncio.gather(
            *(place(cart(*map(line, random.sample(skus, 4)))) for _ in range(200))
        )

        assert [await available(api, sku) for sku in skus] == [0] * 4
        outcomes = Counter(order.failure and order.failure.reason for order in orders)
        assert outcomes == {None: 10, "rejected": 190}
        # A deadlock would be retried, and show only here.
        db = (await app.runtime()).db
        assert not await db.fetch("SELECT FROM orderloom.audit WHERE entries::text ~ 'postponed'")


@pytest.mark.slow
async def test_undos_in_a_race_give_back_only_their_own(shop, api):
    skus, random = ["A", "B", "C"], Random(2)
    for sku in skus:
        await api.put(f"/api/stock/{sku}", json={"available": 40})
    carts = [
        cart(
            *(line(sku, random.randint(1, 3)) for sku in random.sample(skus, 2)),
            payment_method=random.choice(["card", "test_decline"]),
        )
        for _ in range(80)
    ]

    orders = await asyncio.gather(*map(place, carts))

    sold = Counter()
    for order in orders:
        if order.status == "COMPLETE":
            sold.update({each["sku"]: each["quantity"] for each in order.details["lines"]})
    assert sold and {order.failure and order.failure.reason for order in orders} == {
        None,
        "rejected",
    }
    assert all(step.attempts <= 1 >= step.undo_attempts for o in orders for step in o.steps)
    assert {sku: await available(api, sku) + sold[sku] for sku in skus} == dict.fromkeys(skus, 40)
