import json
import re

import httpx
import pytest
from fastapi import FastAPI, WebSocket
from fastapi.testclient import TestClient
from pydantic import BaseModel

from orderloom import App
from orderloom.web.keys import Keys


class Basket(BaseModel):
    item: str
    weight: float = 0
    extra: dict = {}


@pytest.fixture
def orderloom_app():
    app = App()
    flow = app.flow("sale", details=Basket)
    flow.step(name="pack")(lambda ctx: None)
    flow.step(name="confirm", signal="paid", when=lambda ctx: ctx.details.item == "wait")(
        lambda ctx: None
    )

    @app.router.put("/api/baskets/{name}")
    async def put_basket(name: str, basket: Basket) -> str:
        if basket.item == "bug":
            raise RuntimeError("SELECT secret")
        return name

    return app


def assert_problem(answer, status, cause):
    assert (answer.status_code, answer.headers["content-type"]) == (
        status,
        "application/problem+json",
    )
    assert answer.json()["status"] == status
    assert cause in answer.json()["detail"]


async def test_an_order_is_stored_scheduled_and_can_be_waited_for(client):
    answer = await client.post("/api/orders", json={"item": "tea"})
    order = answer.json()
    assert (answer.status_code, order["status"], order["operation"]) == (201, "SCHEDULED", None)
    assert order["details"] == {"item": "tea", "weight": 0, "extra": {}}

    ended = await client.get(f"/api/orders/{order['id']}?wait=30")
    assert ended.json()["status"] == "COMPLETE"
    assert "node" not in ended.text
    assert_problem(await client.post(f"/api/orders/{order['id']}/cancel"), 409, "COMPLETE")
    assert_problem(await client.get("/api/orders/unknown?wait=30"), 404, "no order")


@pytest.mark.slow
@pytest.mark.parametrize("order_id", ["gid://shop/Order/1", "a/audit", "100%2F ü?#", "x" * 128])
async def test_put_is_idempotent_under_any_id(client, order_id):
    path = "/api/orders/" + "".join(f"%{byte:02X}" for byte in order_id.encode())
    answers = [
        await client.put(path, content=body)
        for body in (
            '{"item": "wait", "weight": 1}',
            '{"weight":1,"item":"wait"}',
            '{"item": "tea"}',
        )
    ]
    assert [answer.status_code for answer in answers] == [201, 200, 422]
    assert (await client.get(f"{path}?wait=30")).json()["id"] == order_id
    assert (await client.post(f"{path}/signals/paid")).status_code == 202
    assert (await client.get(f"{path}?wait=30")).json()["status"] == "COMPLETE"


async def test_bad_bodies_name_their_cause_and_store_nothing(client, harness):
    deep = '{"item": "x", "extra": ' + '{"a":' * 64 + "1" + "}" * 65
    cases = [
        ("{}", 422, "item"),
        ("[]", 422, ""),
        ('{"item": ', 422, "not valid JSON"),
        (b'{"item": "\xff"}', 422, "not valid JSON"),
        (r'{"item": "a\u0000"}', 422, "item: contains a NUL"),
        (r'{"item": "x", "extra": {"\u0000": 1}}', 422, "NUL"),
        (r'{"item": "\ud800"}', 422, "not valid JSON"),
        ('{"item": "x", "weight": NaN}', 422, "not valid JSON"),
        ('{"item": "x", "weight": 1e999}', 422, "weight: is not a finite"),
        (deep, 422, "nested deeper"),
        ("[" * 100_000, 422, "nested deeper"),
        (json.dumps({"item": "x" * 600_000}), 413, "512 KiB"),
    ]
    for body, status, cause in cases:
        for path in ("/api/orders/o", "/api/baskets/b"):
            answer = await client.put(
                path, content=body, headers={"content-type": "application/json"}
            )
            assert_problem(answer, status, cause)
    assert await harness.db.fetchval("SELECT count(*) FROM orderloom.order_details") == 0


async def test_an_endless_body_is_cut_off(client):
    async def endless():
        while True:
            yield b" " * 65536

    assert_problem(await client.post("/api/orders", content=endless()), 413, "limit")


async def test_bad_urls_are_refused_never_ignored(client):
    cases = {
        "/api/orders?state=FAILED": "state: is not a parameter",
        "/api/orders?status=": "status",
        "/api/orders?flow=": "flow: is empty",
        "/api/orders?flow=other": "flow: must be one of",
        "/api/orders?status=DONE": "status",
        "/api/orders?status=FAILED&status=COMPLETE": "more than once",
        "/api/orders?limit=501": "limit",
        "/api/orders?cursor=1;2": "cursor",
        "/api/orders/o?wait=nan": "wait",
        "/api/orders/a%00b": "NUL",
    }
    for url, cause in cases.items():
        assert_problem(await client.get(url), 422, cause)
    assert_problem(await client.put(f"/api/orders/{'x' * 129}", json={"item": "x"}), 422, "128")
    assert_problem(await client.post("/api/orders?flow=other", json={}), 422, "one of: sale")
    assert_problem(await client.get("/api/nothing"), 404, "Not Found")


async def test_an_unforeseen_error_shows_nothing(client, caplog):
    answer = await client.put("/api/baskets/b", json={"item": "bug"})
    assert_problem(answer, 500, "server's log")
    assert "secret" not in answer.text + repr([vars(record) for record in caplog.records])
    assert caplog.records[-1].error == "RuntimeError"


async def all_pages(client, path, **query):
    items = []
    while True:
        page = (await client.get(path, params=query)).json()
        items += page["items"]
        if page["next_cursor"] is None:
            return items
        query["cursor"] = page["next_cursor"]


@pytest.mark.slow
async def test_lists_page_newest_first(client, harness):
    for number in range(7):
        await client.put(f"/api/orders/{number}", json={"item": "wait" if number % 2 else "tea"})
    await harness.run_until_idle()
    assert [order["id"] for order in await all_pages(client, "/api/orders", limit=2)] == list(
        "6543210"
    )
    complete = await all_pages(client, "/api/orders", limit=2, status="COMPLETE")
    assert [order["id"] for order in complete] == list("6420")
    audit = (await client.get("/api/orders/0/audit")).json()["items"]
    assert await all_pages(client, "/api/orders/0/audit", limit=3) == audit
    assert audit[0]["actor"] == "operator (key ORDERLOOM_API_KEY)"


@pytest.mark.slow
async def test_each_role_may_do_its_own_things(client, harness):
    await client.put("/api/orders/o", json={"item": "tea"})
    keys = Keys(harness.db, None)
    requests = [
        ("GET", "/api/orders/o"),
        ("PUT", "/api/orders/o"),
        ("PUT", "/api/baskets/b"),
        ("GET", "/api/orders/o/audit"),
        ("GET", "/api/nodes"),
        ("POST", "/api/orders/o/retry"),
        ("GET", "/openapi.json"),
    ]

    async def statuses(key):
        headers = {"Authorization": f"Bearer {key}"}
        return [
            (
                await client.request(
                    method, url, headers=headers, json={"item": "tea"} if method == "PUT" else None
                )
            ).status_code
            for method, url in requests
        ]

    made = {role: (await keys.create(role)).key for role in ("service", "viewer", "operator")}
    assert await statuses(made["service"]) == [200, 200, 200, 403, 403, 403, 200]
    assert await statuses(made["viewer"]) == [200, 403, 403, 200, 200, 403, 200]
    assert await statuses(made["operator"]) == [200, 200, 200, 200, 200, 409, 200]
    assert await statuses("wrong") == [401] * 6 + [200]
    stored = await harness.db.fetchval("SELECT json_agg(k)::text FROM orderloom.api_keys k")
    assert not any(key in stored or key.encode().hex() in stored for key in made.values())


@pytest.mark.slow
async def test_the_api_can_be_mounted_in_another_application(orderloom_app, database_url):
    orderloom_app.settings.update(database_url=database_url, api_key="k")
    host = FastAPI()
    host.mount("/shop", api := orderloom_app.asgi())
    api.get("/echo/{text}")(lambda text: text)
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(host),
        base_url="http://localhost",
        headers={"Authorization": "Bearer k"},
    ) as client:
        assert (await client.get("/shop/echo/a%2Fb")).json() == "a/b"
        assert (await client.put("/shop/api/orders/a%2Fb", json={"item": "tea"})).status_code == 201
        assert (await client.get("/shop/openapi.json")).status_code == 200
    assert (await orderloom_app.get("a/b")).status == "SCHEDULED"


def test_a_websocket_can_be_added_to_the_api():
    api = App().asgi()

    @api.websocket("/greet/{name}")
    async def greet(socket: WebSocket, name: str):
        await socket.accept()
        await socket.send_text(name)

    with TestClient(api).websocket_connect("/greet/Ada") as socket:
        assert socket.receive_text() == "Ada"


async def test_every_operators_route_refuses_a_parameter_that_it_does_not_have(client):
    paths = (await client.get("/openapi.json")).json()["paths"]
    tags = {"operations", "subscriptions", "schedules", "erasure", "limits"}
    routes = [
        (method, re.sub(r"{\w+}", "1", path))
        for path, operations in paths.items()
        for method, operation in operations.items()
        if tags.intersection(operation.get("tags", ())) or path.startswith("/api/sinks")
    ]
    assert ("post", "/api/sinks/1/drop") in routes
    for method, path in [*routes, ("post", "/api/reader-tokens")]:
        answer = await client.request(method, f"{path}?pretend=true")
        assert_problem(answer, 422, "pretend: is not a parameter")
    assert (await client.get("/api/dead-letters?limit=1")).status_code == 200
    assert_problem(await client.get("/api/dead-letters?limit=1&limit=2"), 422, "more than once")
    assert (await client.get("/metrics?scraper=own")).status_code == 200
