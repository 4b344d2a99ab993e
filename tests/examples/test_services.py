import re

import httpx
import pytest

from tests.examples.running import running_example
from tests.support.needs import program
from tests.support.waiting import eventually

OTHERS = "payments customers shipping shipping_relay"


@pytest.fixture
async def example():
    program("nats-server")
    async with running_example("services") as process:
        yield process


@pytest.mark.slow
async def test_the_history_outlives_the_other_services_and_catches_up(example):
    shell = dict(
        re.findall(r"([A-Z]+)=(\S+)", (await example.stdout.readuntil(b"Ready.")).decode())
    )
    headers = {"Authorization": f"Bearer {shell['KEY']}"}
    rows = f"{shell['HISTORY']}/api/views/order_history/rows"

    async def type_in(command):
        example.stdin.write(f"{command}\n".encode())
        await example.stdout.readuntil(f"Done: {command}".encode())

    async def order(order_id, **details):
        cart = {"customer_id": "ann", "total": "19.90", **details}
        (await api.put(f"{shell['ORDERS']}/api/orders/{order_id}", json=cart)).raise_for_status()

    async def history_shows(expected, *, fresh):
        async def check():
            page = (await api.get(rows)).raise_for_status().json()
            fields = ("customer_name", "status", "payment_status", "shipment_status")
            assert {row["key"]: tuple(map(row.get, fields)) for row in page["items"]} == expected
            assert page["fresh"] is fresh
            return page

        return await eventually(check, timeout=60, every=0.2)

    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as api:
        await api.put(f"{shell['CUSTOMERS']}/api/customers/ann", json={"name": "Ann"})
        await order("good")
        await order("refused", country="ZZ")
        ended = {
            "good": ("Ann", "COMPLETE", "captured", "sent"),
            "refused": ("Ann", "FAILED", "refunded", "cancelled"),
        }
        await history_shows(ended, fresh=True)

        for refund, status in (("r1", 200), ("r1", 200), ("r2", 409)):
            url, part = f"{shell['PAYMENTS']}/api/refunds/{refund}", {"amount": "10"}
            assert (await api.put(url, json=part | {"order_id": "good"})).status_code == status

        async def is_summed_up():
            answer = await api.get(f"{shell['HISTORY']}/api/views/customer_summary/rows")
            ann = {"key": "ann", "name": "Ann", "orders": 2, "paid": "9.90"}
            assert answer.json()["items"] == [ann]
            return True

        await eventually(is_summed_up, timeout=60, every=0.2)

        await type_in(f"stop {OTHERS}")
        await order("waiting")
        waiting = ended | {"waiting": ("Ann", "IN_PROGRESS", None, None)}
        stale = await history_shows(waiting, fresh=False)
        views = (await api.get(f"{shell['HISTORY']}/api/views")).json()["items"]
        assert {view["name"]: view["lag_seconds"] for view in views}["order_history"] >= 5

        await type_in(f"start {OTHERS}")
        caught_up = await history_shows(ended | {"waiting": ended["good"]}, fresh=True)
        assert caught_up["as_of"] > stale["as_of"]
