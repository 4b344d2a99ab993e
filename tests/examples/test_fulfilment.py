import json
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest

from examples.fulfilment import standins
from examples.fulfilment.app import app, order, signature_of
from orderloom.testing import harness

MUG = {"sku": "north/MUG", "quantity": 2, "price": "9.50"}
TEA = {"sku": "south/TEA", "quantity": 1, "price": "4.00"}
VASE = {"sku": "market/VASE", "quantity": 1, "price": "20.00"}
SOAKED = {"sku": "flooded/RUG", "quantity": 1, "price": "30.00"}


@pytest.fixture
async def shop(postgres, monkeypatch):
    # Else a test that moves the clock past the first of a month would meet their orders.
    monkeypatch.delitem(standins.SUBSCRIBERS, "subscriber")
    services = standins.Services()
    async with harness(app, server_url=postgres, deps=services) as engine, engine.client() as http:
        yield SimpleNamespace(engine=engine, http=http, **vars(services))


async def buy(shop, *lines, customer="c1", **options):
    cart = {"customer_id": customer, "address": "1 Mill Lane", "lines": lines}
    await order.submit(cart, id="o", **options)
    await shop.engine.run_until_idle()


async def webhook(shop, status="succeeded", *, body=None, signature=None):
    body = body or json.dumps({"payment_id": "pay-o", "status": status}).encode()
    headers = {"Signature": signature or signature_of(body), "Authorization": ""}
    return (await shop.http.post("/webhooks/gateway", content=body, headers=headers)).status_code


@pytest.mark.slow
async def test_an_order_is_edited_split_partly_refunded_and_reviewed(shop):
    await buy(shop, MUG, TEA, SOAKED)
    assert await webhook(shop) == 202
    await shop.engine.advance(timedelta(minutes=20))
    edit = "/api/orders/o/signals/edit"
    assert (await shop.http.post(edit, json={"address": ""})).status_code == 422
    assert (await shop.http.post(edit, json={"address": "2 Dock Road"})).status_code == 202
    await shop.engine.run_until_idle()
    assert (await app.rows("my_orders", customer_id="c1")).items[0]["address"] == "2 Dock Road"
    assert not shop.carrier.parcels

    await shop.engine.advance(timedelta(minutes=11))
    assert sorted(shop.carrier.parcels.values()) == [
        ("north", "2 Dock Road"),
        ("south", "2 Dock Road"),
    ]
    assert shop.gateway.money_kept == Decimal("23.00")
    children = (await shop.http.get("/api/orders?parent=o")).json()["items"]
    assert sorted(child["status"] for child in children) == ["COMPLETE", "COMPLETE", "FAILED"]
    assert (await shop.http.post(edit, json={"address": "3 Late Street"})).status_code == 409
    assert (await shop.http.post("/api/orders/o/cancel")).status_code == 409

    await shop.engine.advance(timedelta(days=13))
    assert not shop.mailer.sent
    await shop.engine.advance(timedelta(days=1))
    assert list(shop.mailer.sent.values()) == ["c1"]
    assert (await app.get("o")).status == "COMPLETE"


async def test_the_webhook_comes_early_twice_and_malformed(shop):
    assert await webhook(shop, signature="forged") == 401
    for body in (b"{", b'{"payment_id": "pay-o"}', b'{"payment_id": "", "status": "failed"}'):
        assert await webhook(shop, body=body) == 422
    assert [await webhook(shop), await webhook(shop)] == [202, 202]
    await buy(shop, MUG)
    assert await webhook(shop) == 202
    assert (await app.get("o")).current_step == "grace"
    assert [each.action for each in await shop.engine.audit("o")].count("signalled") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("customer", "line", "news", "step"),
    [
        ("suspect", MUG, None, "screen"),
        ("c1", MUG, None, "confirm"),
        ("c1", MUG, "failed", "confirm"),
        ("c1", SOAKED, "succeeded", "settle"),
    ],
)
async def test_an_order_that_fails_keeps_no_money_and_no_stock(shop, customer, line, news, step):
    await buy(shop, line, customer=customer)
    if news:
        await webhook(shop, news)
    await shop.engine.advance(timedelta(minutes=31))
    failed = await app.get("o")
    assert (failed.status, failed.failure.step) == ("FAILED", step)
    assert (shop.gateway.money_kept, shop.stock.reserved) == (0, {})


@pytest.mark.slow
async def test_sellers_are_asked_in_turn_until_one_accepts(shop):
    async def reply(signal, **body):
        path = f"/api/orders/{shop.sellers.offers[-1][1]}/signals/{signal}"
        assert (await shop.http.post(path, json=body)).status_code == 202
        await shop.engine.run_until_idle()

    await buy(shop, VASE)
    await webhook(shop)
    await shop.engine.advance(timedelta(hours=5))
    assert [each.parent_key for each in (await app.list_orders(late=True)).items] == ["ada"]
    await shop.engine.advance(timedelta(hours=20))
    await reply("declined", reason="sold out")
    await reply("accepted")
    assert [seller for seller, _ in shop.sellers.offers] == ["ada", "bob", "cleo"]
    assert shop.sellers.called_off == [offer for _, offer in shop.sellers.offers[:2]]
    assert (await app.get("o")).current_step == "ask_for_review"


@pytest.mark.slow
async def test_the_carrier_is_polled_for_a_week(shop):
    shop.carrier.slow = True
    await buy(shop, MUG)
    await webhook(shop)
    await shop.engine.advance(timedelta(days=4))
    (parcel,) = (await app.list_orders(parent="o")).items
    assert (parcel.current_step, parcel.late, parcel.needs_attention) == ("track", True, False)
    await shop.engine.advance(timedelta(days=4))
    assert (await app.get(parcel.id)).needs_attention


@pytest.mark.slow
async def test_a_pre_order_does_nothing_until_its_day(shop):
    await buy(shop, MUG, start_at=await shop.engine.now() + timedelta(days=20))
    await shop.engine.advance(timedelta(days=19))
    assert (await app.get("o")).status == "SCHEDULED"
    await shop.engine.advance(timedelta(days=1, minutes=1))
    assert (await app.get("o")).waiting_for == "paid"


@pytest.mark.slow
async def test_a_subscriber_gets_one_order_each_month(shop):
    standins.SUBSCRIBERS["subscriber"] = "1 Mill Lane"
    start = await shop.engine.now()
    await shop.engine.advance(timedelta(days=93))
    end = await shop.engine.now()
    days = (start.replace(hour=6, minute=0, second=0) + timedelta(n) for n in range(95))
    firsts = [day.date() for day in days if day.day == 1 and start < day <= end]
    orders = (await app.list_orders(flow="order")).items
    assert sorted(each.created_at.date() for each in orders) == firsts
    assert len(firsts) >= 3
