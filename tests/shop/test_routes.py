import json

import pytest

from orderloom.shop import checkout
from tests.shop.carts import cart, line


@pytest.mark.slow
async def test_customers_and_stock_are_written_and_read(shop, api):
    saved = await api.put("/api/customers/eu%2F7", json={"name": "Zoë", "address": "1 Road"})
    stocked = await api.put("/api/stock/MUG%2FBLUE", json={"available": 3})
    await checkout.submit(cart(customer_id="eu/7"))
    await shop.run_until_idle()

    assert saved.json()["read_token"] and stocked.json()["read_token"]
    customer = (await api.get("/api/customers/eu%2F7")).json()
    assert (customer["id"], customer["name"], customer["orders"]) == ("eu/7", "Zoë", 1)
    assert (await api.get("/api/stock/MUG/BLUE")).json() == {"sku": "MUG/BLUE", "available": 3}


async def test_wrong_requests_name_their_cause(shop, api):
    failed = await checkout.submit(cart(payment_method="test_decline"))
    await shop.run_until_idle()
    tracking = {"status": "in_transit", "location": "Leeds"}

    for method, path, body, status, named in [
        ("PUT", "/api/stock/MUG", {"available": -1}, 422, "available"),
        ("PUT", "/api/stock/MUG", {"available": 10**30}, 422, "available"),
        ("PUT", f"/api/stock/{'x' * 200}", {"available": 1}, 422, "sku"),
        ("PUT", "/api/customers/", {"name": "A", "address": ""}, 422, "id"),
        ("PUT", "/api/customers/1", {"name": "A"}, 422, "address"),
        ("PUT", "/api/customers/1", {"name": "A\0", "address": ""}, 422, "name"),
        ("PUT", "/api/customers/1", {"name": "A", "address": "", "bloked": True}, 422, "bloked"),
        ("GET", "/api/stock/MUG", None, 404, "not tracked"),
        ("GET", "/api/customers/1", None, 404, "no such customer"),
        ("POST", "/api/orders/nothing/tracking", tracking, 404, "no order"),
        ("POST", f"/api/orders/{failed.id}/tracking", tracking, 409, "no shipment"),
    ]:
        response = await api.request(method, path, json=body)
        assert (response.status_code, named in response.text) == (status, True), response.text


@pytest.mark.parametrize(
    ("sent", "price"),
    [
        ("1.004999999999999999", "1.004999999999999999"),
        ("123456789012345.678", "123456789012345.678"),
        ("2.5499999999999998", "2.55"),
    ],
)
async def test_a_price_that_is_a_json_number_is_read_as_it_was_meant(api, sent, price):
    body = json.dumps(cart(line(unit_price="PRICE"))).replace('"PRICE"', sent)
    answer = await api.post(
        "/api/orders", content=body, headers={"content-type": "application/json"}
    )
    assert answer.json()["details"]["lines"][0]["unit_price"] == price
