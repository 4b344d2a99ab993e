"""Orders, the relay, views, exports and capture, all through a transaction pooler."""

import asyncio
import json

import pytest

from tests.events import test_cdc
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import eventually


@pytest.mark.slow
async def test_the_shop_works_through_pgbouncer_with_default_settings(processes, new_database):
    async with pgbouncer(await new_database(empty=True)) as url:
        processes.settings["database_url"] = url
        web, _ = await asyncio.gather(
            processes.serve(), processes.serve("dispatcher,processor,relay,projector")
        )

        async def place(number):
            cart = {
                "customer_id": "ann",
                "currency": "GBP",
                "payment_method": "invoice" if number % 5 else "test_decline",
                "lines": [{"sku": "mug", "quantity": number, "unit_price": "2"}],
            }
            (await api.put(f"/api/orders/{number}", json=cart)).raise_for_status()

        async def history(**query):
            page = await api.get("/api/views/order_history/rows", params={"limit": 100, **query})
            return page.raise_for_status().json()["items"]

        async def all_have_ended():
            facts = {row["key"]: (row["status"], row["total"]) for row in await history()}
            assert facts == {
                str(number): ("COMPLETE" if number % 5 else "FAILED", f"{2 * number}.00")
                for number in range(1, 41)
            }
            return True

        async with web.client() as api:
            await asyncio.gather(*map(place, range(1, 41)))
            await eventually(all_have_ended, timeout=60, every=0.2)
            await api.put("/api/customers/ann", json={"name": "Ann", "address": "1 High St"})
            await eventually(lambda: history(customer_name="Ann"))

            # Cursors in two processes, which must not meet each other's statements.
            for _ in range(8):
                exported = (await api.get("/api/sources/checkout.Details/export")).text
                assert json.loads(exported.splitlines()[-1]) == {"count": 40}
        checked = await processes.run("views", "reconcile", "order_history", "--all")
        assert checked.returncode == 0, checked.stdout + checked.stderr
    for process in processes.started:
        assert '"level": "error"' not in process.output


@pytest.mark.slow
async def test_change_data_capture_works_through_pgbouncer(database_url):
    async with pgbouncer(database_url) as url, test_cdc.app.connect(database_url=url) as runtime:
        service = test_cdc.Service(runtime)
        await service.run(test_cdc.TABLE)
        for number in range(1, 4):
            await service.run(f"INSERT INTO parcels VALUES ({number}, 'a')")
            assert len(await service.published()) == number
        prepared = "SELECT count(*) FROM pg_prepared_statements WHERE name <> ''"
        assert {await runtime.db.fetchval(prepared) for _ in range(8)} == {0}
