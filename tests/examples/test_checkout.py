import asyncio
from decimal import Decimal
from types import SimpleNamespace

import pytest

from examples.checkout.app import Basket, app, checkout
from examples.checkout.standins import Gateway, Warehouse, create_services
from orderloom.testing import harness
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.support.waiting import eventually


@pytest.fixture
async def world(postgres, monkeypatch):
    with listen("127.0.0.1", 0) as listener:
        monkeypatch.setenv("SERVICES_URL", url_of(listener))
        async with harness(app, server_url=postgres) as engine, engine.client() as shop:
            gateway, warehouse = Gateway(shop), Warehouse()
            services = create_services(gateway, warehouse)
            async with serving(services, listener):
                yield SimpleNamespace(engine=engine, gateway=gateway, warehouse=warehouse)
                gateway.unblocked.set()


async def buy(card, sku="MUG-1"):
    order = await checkout.submit(Basket(sku=sku, amount="9.50", card=card))
    return await app.get(order.id, wait=60)


def secret_of(order):
    return order.steps[0].result["client_secret"]


async def test_the_card_and_the_warehouse_decide_the_outcome(world):
    paid, declined, sold_out = await buy("ok"), await buy("declined"), await buy("ok", "sold_out")

    assert paid.status == "COMPLETE" and paid.steps[1].skipped
    assert (declined.status, declined.failure.message) == ("FAILED", "card declined")
    assert (sold_out.status, sold_out.failure.message) == ("FAILED", "sold out")
    assert world.gateway.money_kept == Decimal("9.50")
    assert list(world.warehouse.parcels.values()) == [paid.id]


@pytest.mark.slow
async def test_a_challenge_is_passed_failed_or_abandoned(world):
    passed, failed, abandoned = orders = [await buy("challenge") for _ in range(3)]
    assert [order.waiting_for for order in orders] == ["charge_event"] * 3
    assert not world.warehouse.parcels

    await world.gateway.answer_challenge(secret_of(passed))
    await world.gateway.answer_challenge(secret_of(failed), passed=False)
    await world.engine.advance(16 * 60)

    assert (await app.get(passed.id)).status == "COMPLETE"
    assert (await app.get(failed.id)).failure.message == "the card's challenge failed"
    assert (await app.get(abandoned.id)).failure.reason == "timeout"
    statuses = [charge["status"] for charge in world.gateway.charges.values()]
    assert statuses == ["succeeded", "voided", "voided"]
    assert list(world.warehouse.parcels.values()) == [passed.id]


@pytest.mark.slow
async def test_no_money_is_kept_after_a_timeout_whenever_the_charge_lands(world):
    early, late = await asyncio.gather(buy("slow_answer"), buy("slow_request"))
    assert [(each.status, each.failure.reason) for each in (early, late)] == [
        ("FAILED", "timeout")
    ] * 2

    world.gateway.unblocked.set()
    await eventually(lambda: world.gateway.barred)

    charges = [(each["order_id"], each["status"]) for each in world.gateway.charges.values()]
    assert charges == [(early.id, "voided")]
    assert world.gateway.money_kept == 0


@pytest.mark.slow
async def test_a_rate_limit_spends_no_attempts(world):
    world.warehouse.per_second = 0
    buying = asyncio.gather(*(buy("ok") for _ in range(3)))
    await eventually(lambda: world.warehouse.turned_away >= 6)
    world.warehouse.per_second = 3
    orders = await buying

    assert [(order.status, order.steps[2].attempts) for order in orders] == [("COMPLETE", 1)] * 3
    assert sorted(world.warehouse.parcels.values()) == sorted(order.id for order in orders)
