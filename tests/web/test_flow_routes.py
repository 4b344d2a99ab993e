"""The routes that each flow and signal has of its own, and what the description says of them."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import create_model

from orderloom import App
from tests.web import bakery
from tests.web.test_orders import assert_problem

CAKE = {"flavour": "lemon", "reference": "r/1"}
CAKES, BREADS = "/api/flows/cake", "/api/flows/rye-bread"


@pytest.fixture
def orderloom_app():
    return bakery.app


def fields_of(document, schema):
    name = schema["$ref"].rpartition("/")[2]
    return list(document["components"]["schemas"][name]["properties"])


def body_of(document, path, method="post"):
    return document["paths"][path][method]["requestBody"]["content"]["application/json"]["schema"]


@pytest.mark.slow
def test_each_flow_and_signal_has_its_own_types_though_their_classes_share_names():
    document = bakery.app.asgi().openapi()
    details = [["flavour", "reference", "candles"], ["grams"]]
    for flow, fields, signal in zip((CAKES, BREADS), details, ("cents", "voucher"), strict=True):
        assert fields_of(document, body_of(document, f"{flow}/orders/{{id}}", "put")) == fields
        paid = body_of(document, f"{flow}/orders/{{id}}/signals/paid")
        assert fields_of(document, paid) == [signal]
    either = body_of(document, "/api/orders")["anyOf"]
    assert [fields_of(document, each) for each in either] == details
    assert f"{CAKES}/signals/paid" in document["paths"]
    assert f"{BREADS}/signals/paid" not in document["paths"]


@pytest.mark.slow
def test_an_answer_may_hold_the_details_of_any_version():
    app = App()
    for version, field in enumerate(("old", "new"), 1):
        app.flow("sale", details=create_model("Details", **{field: int}), version=version)
    document = app.asgi().openapi()
    assert fields_of(document, body_of(document, "/api/flows/sale/orders")) == ["new"]
    details = document["components"]["schemas"]["sale.Order"]["properties"]["details"]["anyOf"]
    assert [fields_of(document, each) for each in details] == [["new"], ["old"]]


@pytest.mark.slow
def test_operation_ids_are_plain_and_stay_unique():
    def ids_of(app):
        paths = app.asgi().openapi()["paths"].values()
        return [operation["operationId"] for path in paths for operation in path.values()]

    ids = ids_of(bakery.app)
    assert {"get_order", "submit_order", "send_paid_to_order_of_rye_bread"} <= set(ids)
    assert [each for each in ids if not re.fullmatch("[a-z_]+", each) or "_api_" in each] == []

    app = App()
    app.router.get("/mine", name="get_order")(lambda: None)
    assert len(set(ids_of(app))) == len(ids_of(app))


async def test_a_flows_routes_serve_its_own_orders_only(client):
    assert (await client.put(f"{CAKES}/orders/a%2Fb", json=CAKE)).status_code == 201
    assert (await client.put(f"{CAKES}/orders/a%2Fb", json=CAKE)).status_code == 200
    assert (await client.post(f"{BREADS}/orders", json={"grams": 500})).status_code == 201
    assert_problem(await client.post(f"{BREADS}/orders", json=CAKE), 422, "grams")
    assert_problem(await client.put("/api/flows/pie/orders/1", json={}), 404, "cake, rye-bread")
    assert_problem(await client.get("/api/flows/pie/orders/1"), 404, "cake, rye-bread")
    assert_problem(await client.get(f"{BREADS}/orders/a%2Fb"), 404, "no order")
    for action in ("cancel", "signals/paid", "signals/picked up"):
        assert_problem(await client.post(f"{BREADS}/orders/a%2Fb/{action}"), 404, "no order")
    assert (await client.post(f"{CAKES}/orders/a%2Fb/cancel")).status_code == 202
    assert (await client.get(f"{CAKES}/orders/a%2Fb?wait=30")).json()["status"] == "FAILED"


async def test_a_signal_must_fit_its_model_and_still_be_of_use(client, harness):
    await client.put(f"{BREADS}/orders/1", json={"grams": 500})
    for order in ("/api/orders/1", f"{BREADS}/orders/1"):
        assert_problem(
            await client.post(f"{order}/signals/paid", json={"cents": 1}), 422, "voucher"
        )
        assert_problem(await client.post(f"{order}/signals/payed"), 422, "paid, picked up")
    once = {"json": {"voucher": "v"}, "headers": {"Idempotency-Key": "k"}}
    for _ in range(2):
        assert (await client.post(f"{BREADS}/orders/1/signals/paid", **once)).status_code == 202
        await harness.run_until_idle()
    late = await client.post(f"{BREADS}/orders/1/signals/paid", json={"voucher": "v"})
    assert_problem(late, 409, "paid")
    assert (await client.post(f"{BREADS}/orders/1/signals/picked up")).status_code == 202


@pytest.mark.slow
async def test_a_signal_for_a_key_is_kept_and_listed_until_an_order_has_the_key(client, harness):
    async def send(key, body, path=f"{CAKES}/signals/paid"):
        return await client.post(path, params={"key": key}, json=body)

    async def unclaimed():
        page = (await client.get("/api/signals/unclaimed")).json()
        return [(each["flow"], each["key"], each["body"]) for each in page["items"]]

    early = await send("r/1", {"cents": 5})
    assert (early.status_code, early.json()) == (202, {"kept": True})
    assert await unclaimed() == [("cake", "r/1", {"cents": 5})]
    assert_problem(await send("r/1", {"cents": "many"}), 422, "cents")
    assert_problem(await send("", {"cents": 5}), 422, "key")
    assert_problem(await send("r/1", {}, f"{BREADS}/signals/paid"), 422, "no signal with a key")
    assert_problem(await send("r/1", {}, "/api/flows/pie/signals/paid"), 404, "cake")

    await client.put(f"{CAKES}/orders/1", json=CAKE)
    await client.put(f"{CAKES}/orders/2", json=CAKE | {"reference": "r/2"})
    await harness.run_until_idle()
    assert (await harness.app.get("1")).steps[0].result == 5
    assert await unclaimed() == []
    delivered = await send("r/2", {"cents": 6})
    assert (delivered.status_code, delivered.json()["id"]) == (202, "2")


@pytest.mark.slow
async def test_a_page_of_large_unclaimed_signals_ends_early(client):
    for key in range(12):
        body = {"cents": 1, "note": "x" * 500_000}
        await client.post(f"{CAKES}/signals/paid?key={key}", json=body)
    first = (await client.get("/api/signals/unclaimed")).json()
    rest = (await client.get(f"/api/signals/unclaimed?cursor={first['next_cursor']}")).json()
    assert (len(first["items"]), len(rest["items"]), rest["next_cursor"]) == (9, 3, None)


async def test_an_order_takes_a_start_and_a_priority(client, harness):
    start = (datetime.now(UTC) + timedelta(hours=1)).replace(microsecond=0)
    query = {"start_at": start.isoformat(), "priority": -3}
    await client.put("/api/orders/1", params=query | {"flow": "cake"}, json=CAKE)
    await client.put(f"{BREADS}/orders/2", params=query, json={"grams": 1})
    await harness.run_until_idle()
    for order in (await harness.app.get("1"), await harness.app.get("2")):
        assert (order.status, order.waiting_until, order.priority) == ("SCHEDULED", start, -3)
    for wrong, cause in {
        f"start_at={start.isoformat()}": "%2B",
        "start_at=2030-01-01T00:00:00": "timezone",
        "start_at=20300101": "such as",
        "start_at=9999-01-01T00:00:00Z": "ten years",
        "priority=1.5": "priority",
        "priority=99999999": "priority",
        "flow=cake": "not a parameter",
    }.items():
        assert_problem(await client.post(f"{CAKES}/orders?{wrong}", json=CAKE), 422, cause)


@pytest.mark.slow
async def test_after_version_answers_at_the_next_change(client, harness):
    async def after(version, wait):
        query = {"after_version": version, "wait": wait}
        return (await client.get("/api/orders/1", params=query)).json()["version"]

    assert_problem(await client.get("/api/orders/1?after_version=1&wait=300"), 404, "no order")
    await client.put(f"{CAKES}/orders/1", json=CAKE)
    await harness.run_until_idle()
    waiting = (await harness.app.get("1")).version
    assert await after(waiting - 1, 300) == waiting
    assert await after(waiting, 0.05) == waiting

    changed = asyncio.create_task(after(waiting, 300))
    await asyncio.wait([changed], timeout=0.3)
    assert not changed.done()
    await client.post("/api/orders/1/signals/paid", json={"cents": 5})
    assert await changed > waiting
    assert (
        await harness.app.get("1", wait=timedelta(hours=1), after_version=waiting)
    ).version > waiting
    ended = await harness.app.get("1", wait=30)
    assert await after(ended.version, 300) == ended.version
