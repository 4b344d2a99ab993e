from datetime import UTC, datetime
from decimal import Decimal

import pytest

from orderloom import ImportFile, OrderProgress
from orderloom.importing.submitting import Import
from orderloom.shop import Cart, app, checkout, order_history
from orderloom.shop.payments import Payment
from orderloom.shop.reading.files import read_csv
from orderloom.shop.shipping import Shipment
from tests.shop.carts import cart, line
from tests.support.needs import outside_data
from tests.support.waiting import eventually

HISTORY = "/api/views/order_history/rows"


@pytest.mark.slow
async def test_a_real_customers_orders_are_joined_and_follow_a_rename(shop, api):
    file = ImportFile(outside_data("online_retail", "2010-12-01.csv"), currency="GBP")
    await Import(shop.runtime.db, shop.runtime.orders, checkout).submit(read_csv(file))
    await shop.run_until_idle()
    query = {"customer_id": "17850", "sort": "-placed_at"}

    rows = (await api.get(HISTORY, params=query)).json()["items"]

    assert len(rows) == 10
    assert [row["placed_at"] for row in rows] == sorted(
        (r["placed_at"] for r in rows), reverse=True
    )
    assert {(r["payment_status"], r["shipment_status"], r["complete"]) for r in rows} == {
        ("captured", "created", True)
    }
    assert (rows[-1]["reference"], rows[-1]["total"]) == ("536365", "139.12")
    assert len(rows[-1]["lines"]) == 7 and rows[-1]["lines"][0]["unit_price"] == "2.55"

    for name in ("First Name", "Second Name"):
        saved = await api.put("/api/customers/17850", json={"name": name, "address": "1 Road"})
        page = await read_after(api, saved, HISTORY, **query)
        assert [row["customer_name"] for row in page["items"]] == [name] * 10


async def read_after(api, write, path, **query):
    """A query waits only 2 s for its token, which a loaded machine can outlast."""

    async def fresh():
        token = write.json()["read_token"]
        answer = (await api.get(path, params=query | {"read_token": token})).json()
        return answer.get("fresh") and answer

    return await eventually(fresh)


@pytest.mark.slow
async def test_each_outcome_shows_as_complete(shop, api):
    declined = await checkout.submit(cart(payment_method="test_decline"))
    unserved = await checkout.submit(cart(ship_to={"name": "Guest", "country": "ZZ"}))
    shipped = await checkout.submit(cart())
    await shop.run_until_idle()
    tracked = await api.post(
        f"/api/orders/{shipped.id}/tracking", json={"status": "in_transit", "location": "Leeds"}
    )

    rows = {row["key"]: row for row in (await read_after(api, tracked, HISTORY))["items"]}

    fields = ("status", "payment_status", "shipment_status", "shipment_location", "complete")
    assert [[rows[o.id][name] for name in fields] for o in (declined, unserved, shipped)] == [
        ["FAILED", "declined", None, None, True],
        ["FAILED", "refunded", None, None, True],
        ["COMPLETE", "captured", "in_transit", "Leeds", True],
    ]
    assert rows[unserved.id]["customer_name"] == "Guest"
    assert all(row["placed_at"] for row in rows.values())


@pytest.mark.parametrize(
    ("status", "failed_at", "payment", "shipment"),
    [
        ("IN_PROGRESS", None, "captured", "created"),
        ("COMPLETE", None, None, "created"),
        ("COMPLETE", None, "captured", None),
        ("FAILED", "post_processing", None, None),
        ("FAILED", "post_processing", "captured", None),
        ("FAILED", "post_processing", "refunded", "created"),
    ],
)
def test_a_row_that_still_lacks_an_event_is_not_complete(status, failed_at, payment, shipment):
    row = order_history(
        Cart(**cart(placed_at=datetime(2024, 1, 1, tzinfo=UTC))),
        OrderProgress(status=status, failure=failed_at and {"step": failed_at, "reason": "error"}),
        None,
        payment and Payment(status=payment, amount=Decimal("9.50"), currency="GBP"),
        shipment and Shipment(status=shipment),
    )
    assert not row.complete


@pytest.mark.slow
async def test_search_finds_an_order_by_reference_customer_or_product(shop, api):
    await api.put("/api/customers/c-7", json={"name": "Zoë Müller", "address": "Weg 1"})
    wanted = await checkout.submit(
        cart(line("CAF-1", name="Cafetière"), reference="#1001", customer_id="c-7")
    )
    await checkout.submit(cart(line(name="Mug"), reference="#1002", ship_to={"name": "Other"}))
    await shop.run_until_idle()

    for words in ("#1001", "1001", "zoe MULLER", "c-7", "cafetiere", "caf-1", "müller CAFETIÈRE"):
        found = (await app.rows("order_search", q=words)).items
        assert [row["key"] for row in found] == [wanted.id], words


@pytest.mark.slow
async def test_the_exports_agree_with_the_events(shop, api):
    await api.put("/api/customers/c", json={"name": "Zoë", "address": "Weg 1"})
    await api.put("/api/stock/MUG", json={"available": 5})
    shop.fail("post_processing", times=1)
    for _ in range(3):
        order = await checkout.submit(cart(customer_id="c"))
        await shop.run_until_idle()
    await api.post(f"/api/orders/{order.id}/tracking", json={"status": "out", "location": "Köln"})
    await shop.run_until_idle()

    for sample in (None, 2):
        report = await shop.runtime.views.reconcile("order_history", sample=sample)
        assert report.examples == []
        assert len(report.sources) == 5 and all(each.checked for each in report.sources)
    exported = app.sources.export_named("stock", shop.runtime.settings).events(shop.db)
    assert [(e.key, e.version, e.data) async for e in exported] == [("MUG", 5, '{"available": 3}')]
