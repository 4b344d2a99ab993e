"""Repairing a view, and comparing a generation before promoting it, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.views.books import event
from tests.web.console.test_browser import button, page  # noqa: F401

pytestmark = pytest.mark.slow


async def with_orders(stall, count):
    """They are only events, so the flow's export is replaced by one that has them."""
    details = {f"o{n}": {"product": f"mug {n}"} for n in range(count)}
    await stall.runtime.log.append(
        [event("checkout.Details.v1", k, 1, d) for k, d in details.items()]
    )

    @stall.app.export(stall.app.flows.newest().Details)
    async def export(keys):
        for key in keys or details:
            yield key, 1, details[key]

    await stall.projected()


async def test_repair_mends_the_one_row_in_ten_thousand_that_was_found(stall, page):  # noqa: F811
    views = stall.runtime.views
    await with_orders(stall, 10_000)
    await stall.db.execute("UPDATE orderloom_views.history SET product = 'x' WHERE key = 'o4321'")

    await page.goto("/console/views/history")
    await button(page, "Check all").click()
    await button(page, "Check everything").click()
    await expect(page.locator("#drift")).to_contain_text("in full", timeout=90_000)
    await views.reconcile("history")

    await page.reload()
    await expect(page.locator("#drift")).to_contain_text("1 difference")
    await expect(page.locator("#drift .findings")).to_contain_text("Not mended wrong row o4321")
    await button(page, "Repair").click()
    await button(page, "Check and repair").click()
    await expect(page.locator("#drift")).to_contain_text("after 1 repair")
    await expect(page.locator("#drift .findings")).to_contain_text("Mended wrong row o4321")
    await expect(page.locator("#drift .bad-text, #drift .pill.bad")).to_have_count(0)
    await page.get_by_role("link", name="Open the row").click()
    await expect(page.locator("#row")).to_contain_text("mug 4321")


async def test_a_comparison_shows_values_and_promoting_names_the_losses(stall, page):  # noqa: F811
    await with_orders(stall, 3)
    stall.faults.view = True
    await stall.runtime.views.rebuilds.run("history")
    stall.faults.view = False
    letters = stall.runtime.subscriptions.dead_letters
    [first] = [each for each in (await letters.page()).items if each.row_key == "o0"]
    await letters.retry(first.id)
    await stall.db.execute("UPDATE orderloom_views.history SET product = '<b>' WHERE key = 'o0'")

    await page.goto("/console/views/history")
    await page.get_by_role("link", name="Compare").click()
    changed = page.locator("#differences tbody", has_text="o0")
    await expect(changed.locator("td")).to_have_text(["o0 Changed", "product", "<b>", "mug 0"])
    await expect(page.locator("#differences tbody", has_text="o1")).to_contain_text("mug 1")
    for path in ("/console/views/history/difference?generation=2", "/console/views/history"):
        await page.goto(path)
        await button(page, "Promote").click()
        await expect(page.get_by_role("dialog")).to_contain_text("lacked 2 of the live rows")
        await expect(page.get_by_role("dialog")).to_contain_text("2 dead letters, against 0")
