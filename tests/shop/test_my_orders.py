"""The shopper's page in Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from orderloom.roles.node import running_node
from orderloom.shop import app, checkout, shipping
from orderloom.shop.my_orders import my_orders_link
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.support import needs
from tests.web.console.test_browser import MARKUP, OFFLINE_FLAGS


def cart(reference, customer_id):
    line = {"sku": "MUG-1", "name": MARKUP, "quantity": 2, "unit_price": "9.50"}
    gift = {"currency": "EUR", "lines": [line], "ship_to": {"name": "The Recipient"}}
    return {"reference": reference, "customer_id": customer_id, **gift}


@pytest.mark.slow
async def test_a_shopper_sees_a_new_order_and_its_progress_and_nobody_elses(database_url):
    chromium = needs.program("chromium")
    with listen("127.0.0.1", 0) as listener:
        async with (
            app.connect(database_url=database_url) as runtime,
            serving(app.asgi(), listener),
            async_playwright() as playwright,
        ):
            browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
            page, errors, loads = await browser.new_page(), [], []
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("load", loads.append)
            orders, state = page.locator(".order"), page.get_by_role("status")

            async with running_node(runtime, ["relay", "projector"]):
                await page.goto(await my_orders_link(url_of(listener), "ada"))
                await expect(state).to_have_text("Live")
                await expect(page.get_by_text("no orders yet")).to_be_visible()
                await checkout.submit(cart("OF-BOB", "bob"))
                order = await checkout.submit(cart("OF-ADA", "ada"))
                await expect(orders).to_contain_text(["We have your order."])
                async with running_node(runtime, ["dispatcher", "processor"]):
                    await expect(orders).to_have_attribute("data-status", "COMPLETE")
                for text in ("OF-ADA", "19.00", MARKUP, "On its way."):
                    await expect(orders).to_contain_text(text)
                for report, words in [
                    (("OUT_FOR_DELIVERY", "Leeds"), "Out for delivery: Leeds"),
                    (("lost", None), "Lost."),
                ]:
                    async with app.transaction() as db:
                        await shipping.track(db, order.id, *report)
                    await expect(orders).to_contain_text(words)
                shown = await page.content()
                assert "OF-BOB" not in shown and "The Recipient" not in shown
            await expect(state).to_contain_text("Behind")
            assert len(loads) == 1

            await page.goto(await my_orders_link(url_of(listener), "ada", ttl=1))
            await expect(state).to_contain_text("expired")
            await browser.close()
    assert errors == []
