import asyncio
import itertools
import re

import httpx
import pytest

from tests.examples.running import running_example
from tests.support.kafka import empty_kafka
from tests.support.needs import program
from tests.support.waiting import eventually

IN_A, IN_B = "north", "south"


@pytest.fixture
async def example():
    program("nginx")
    async with running_example("cells", (await empty_kafka()).url) as process:
        yield process


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_one_cell_is_lost_and_restored_while_the_other_takes_orders(example):
    guide = (await example.stdout.readuntil(b"Ready.")).decode()
    shell = dict(re.findall(r"([A-Z]+)=(\S+)", guide))
    expected, stop = {}, asyncio.Event()

    async def type_in(command):
        example.stdin.write(f"{command}\n".encode())
        await example.stdout.readuntil(f"Done: {command}".encode())

    def place(tenant, order_id):
        cart = {"tenant": tenant, "total": "5"}
        return api.put(f"/orders/{order_id}", json=cart, headers={"X-Tenant": tenant})

    def look_up(tenant, order_id):
        return api.get(f"/orders/{order_id}", headers={"X-Tenant": tenant})

    async def order(tenant, order_id):
        async def is_complete():
            return (await look_up(tenant, order_id)).json()["status"] == "COMPLETE"

        (await place(tenant, order_id)).raise_for_status()
        await eventually(is_complete, timeout=60, every=0.2)
        expected[order_id] = tenant, "COMPLETE"

    async def trade_in_b():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            await order(IN_B, f"b-{number}")
            await asyncio.sleep(1)

    async def view_has(orders, *, fresh, only=False):
        async def check():
            page = (await api.get("/views/all_orders/rows?limit=500")).raise_for_status().json()
            rows = {row["key"]: (row["tenant"], row["status"]) for row in page["items"]}
            assert rows == orders if only else rows.items() >= orders.items()
            return page["fresh"] is fresh

        await eventually(check, timeout=120, every=0.5)

    headers = {"Authorization": f"Bearer {shell['KEY']}"}
    async with httpx.AsyncClient(
        base_url=shell["API"], headers=headers, timeout=60, trust_env=False
    ) as api:
        await order(IN_A, "kept")
        assert (await look_up(IN_B, "kept")).status_code == 404
        assert (await api.get("/orders/kept")).status_code == 400
        async with asyncio.TaskGroup() as group:
            group.create_task(trade_in_b())
            await type_in("backup a")
            await order(IN_A, "lost")
            await view_has(dict(expected), fresh=True)

            await type_in("kill a")
            assert (await place(IN_A, "refused")).is_server_error
            await order(IN_B, "meanwhile")
            await view_has(dict(expected), fresh=False)

            await type_in("restore a")
            await order(IN_A, "afterwards")
            stop.set()
        assert (await look_up(IN_A, "lost")).status_code == 404
        del expected["lost"]
        await view_has(expected, fresh=True, only=True)
