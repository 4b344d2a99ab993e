"""What support can find out in Chromium, with a key that may only read orders."""

import re
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from orderloom import ImportFile, shop
from orderloom.importing.submitting import Import
from orderloom.testing import harness
from orderloom.web.console import order_list
from orderloom.web.console.sessions import sign_in_link
from orderloom.web.keys import Keys
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.support import needs
from tests.web.console import depot
from tests.web.console.test_browser import OFFLINE_FLAGS, button

pytestmark = pytest.mark.slow

NEWEST_FIRST = """order,date,email,sku,name,qty,unit price
A9,2026-03-09 10:00,bo@example.com,1,LUNCH BAG SUKI,1,2
A9,2026-03-09 10:00,bo@example.com,2,RED RETROSPOT CUP,1,2
A8,2026-03-08 10:00,Ann@Example.com,3,JUMBO BAG RED RETROSPOT,1,2
A8,2026-03-08 10:00,Ann@Example.com,4,LUNCH BOX,1,2
A7,2026-03-07 10:00,ann@example.com,5,RED LUNCH TIN,1,2
A7,2026-03-07 10:00,ann@example.com,6,RED BAG CHARM,1,2
A7,2026-03-07 10:00,ann@example.com,7,LUNCH BAG RED RETROSPOT,1,2
A1,2026-03-01 10:00,ann@example.com,7,LUNCH BAG RED RETROSPOT,1,2
"""


@asynccontextmanager
async def browsing(engine, *allow):
    key = await Keys(engine.db).create(name="support", allow=allow)
    with listen("127.0.0.1", 0) as listener:
        async with serving(engine.runtime.app.asgi(), listener), async_playwright() as playwright:
            chromium = needs.program("chromium")
            browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
            page = await browser.new_page(base_url=url_of(listener))
            await page.goto(await sign_in_link(engine.db, url_of(listener), key.key))
            yield page
            await browser.close()


async def import_into(engine, path):
    file, runtime = ImportFile(path, currency="GBP"), engine.runtime
    tally = await Import(runtime.db, runtime.orders, shop.checkout).submit(
        shop.app.importers[".csv"](file)
    )
    await engine.run_until_idle(timeout=200)
    return tally


async def search(page, text):
    await page.get_by_role("searchbox").fill(text)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    return await page.locator("table.orders tbody tr").all_inner_texts()


def references(rows):
    return [re.search(r"reference (\w+)", row)[1] for row in rows]


async def test_support_finds_an_imported_order_by_email_and_by_a_products_name(
    postgres, tmp_path, monkeypatch
):
    (tmp_path / "orders.csv").write_text(NEWEST_FIRST)
    async with harness(shop.app, server_url=postgres) as engine:
        await import_into(engine, tmp_path / "orders.csv")
        async with browsing(engine, "read:*", "personal:checkout", "query:*") as page:
            rows = await search(page, " ANN@example.com")
            assert references(rows) == ["A8", "A7", "A1"] and "2026-03-08 10:00" in rows[0]
            assert await search(page, "nobody@example.com") == []

            rows = await search(page, "LUNCH BAG RED RETROSPOT")
            assert references(rows) == ["A7", "A1", "A9", "A8"]
            assert ["7 LUNCH BAG RED RETROSPOT" in row for row in rows] == [
                True,
                True,
                False,
                False,
            ]
            monkeypatch.setattr(order_list, "DEFAULT_LIMIT", 1)
            paged = await search(page, "lunch bag red retrospot")
            while await (more := page.get_by_role("link", name="More")).count():
                await page.goto(await more.get_attribute("href"))
                paged += await page.locator("table.orders tbody tr").all_inner_texts()
            assert references(paged) == references(rows)

            await page.goto("/console/views/order_search/rows?q=jumb")
            await expect(page.locator("table.rows tbody tr")).to_have_count(1)
        async with browsing(engine, "read:*") as page:
            assert await search(page, "ann@example.com") == []
            assert references(await search(page, "jumbo bag")) == ["A8"]


async def test_support_tells_from_a_parents_page_what_each_parcel_waits_for(postgres):
    app = depot.make_app(set())
    async with harness(app, server_url=postgres) as engine:
        for flow in ("split", "move"):
            await app.flows.newest(flow).submit({}, id=flow)
        await engine.run_until_idle()
        ids = {each.parent_key: each.id for each in (await app.list_orders(parent="split")).items}
        await app.signal(ids["north"], "accepted")
        await app.signal(ids["south"], "accepted", "out of stock")
        await engine.run_until_idle()
        async with browsing(engine, "read:*", "personal:*", "cancel:*", "signal:move.*") as page:
            await page.goto("/console/orders/split")
            for key, state in [
                ("north", "Waiting for the signal delivered"),
                ("south", "Rejected at accept out of stock"),
                ("west", "Waiting for the signal accepted Gives up in 1"),
            ]:
                await expect(page.locator("#children tr", has_text=key)).to_contain_text(state)
            await expect(page.locator("#actions button")).to_have_count(0)

            await page.goto("/console/orders/move")
            await button(page, "Send a signal").click()
            await page.get_by_label("street").fill("2 Dock Road")
            await page.locator("[name=name]").select_option("done")
            await expect(page.get_by_label("street")).to_be_hidden()
            await page.locator("[name=name]").select_option("edit")
            await page.get_by_label("kind").select_option("work")
            await button(page, "Send").click()
            await expect(page.locator("#amendments")).to_contain_text("2 Dock Road")
