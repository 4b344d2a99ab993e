"""The shop is the default app, so replacing the release also deploys its new views."""

import pytest

from tests.support.waiting import eventually
from tests.upgrade.outside import call, every_item, order_with

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

CART = {
    "customer_id": "ann",
    "currency": "GBP",
    "ship_to": {"name": "Ann Müller"},
    "lines": [{"sku": "mug", "quantity": 2, "unit_price": "2.50"}],
}


async def test_the_shop_goes_on_and_its_new_views_count_earlier_orders(processes, old, new):
    processes.settings["app"] = "orderloom.shop:app"
    sold = []

    async def sell(server):
        sold.append(f"order-{len(sold)}")

        async def is_shown(view, **query):
            page = await call(http, "GET", f"views/{view}/rows", params=query)
            rows = {row["key"]: row["status"] for row in page["items"]}
            return page["fresh"] and rows == dict.fromkeys(sold, "COMPLETE")

        async with server.client() as http:
            await call(http, "PUT", f"orders/{sold[-1]}", CART)
            await order_with(http, sold[-1], status="COMPLETE")
            await eventually(lambda: is_shown("order_history", customer_id="ann"), 60)
            await eventually(lambda: is_shown("order_search", q="muller"), 60)
            for path in ("api/views", "api/dead-letters", "api/nodes", "metrics"):
                (await http.get(path)).raise_for_status()

    before = await old.serve()
    await sell(before)
    today = await new.serve()
    await sell(today)
    await sell(before)
    assert await before.terminate() == 0
    await sell(today)

    async def counts_all():
        rows = await every_item(http, "views/sales_by_product/rows")
        return [(row["quantity"], float(row["revenue"])) for row in rows] == [(8, 20)]

    async with today.client() as http:
        await eventually(counts_all, 60)
        token = (await call(http, "POST", "reader-tokens", {"owner": "ann"}))["token"]
    async with today.client(token) as http:
        assert len(await every_item(http, "views/order_history/rows")) == 4
    # The previous release must also write and search an index that today's has made.
    for command in ("rebuild", "promote"):
        await new.run("views", command, "order_search")
    assert await today.terminate() == 0

    back = await old.serve()
    await sell(back)
    # The first process may log that a migration has outdated one of its cached statements.
    for server in (today, back):
        assert '"level": "error"' not in server.output
