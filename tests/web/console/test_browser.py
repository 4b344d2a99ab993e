"""The console in Chromium, over a real socket. Any error in the browser fails the test."""

import asyncio
import re
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright, expect

from orderloom.web.console.sessions import sign_in_link
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.support import needs
from tests.support.processes import API_KEY
from tests.support.waiting import eventually
from tests.web.console.proxy import PREFIX

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "<img src=x onerror=alert(1)></td></title>\"'><b>{{7*7}}&amp;"

expect.set_options(timeout=30_000)


@pytest.fixture
async def page(stall):
    """Signed in by a one-time link. `page.errors` must be empty at the end."""
    chromium = needs.program("chromium")
    with listen("127.0.0.1", 0) as listener:
        url = stall.proxy[0] + PREFIX if stall.proxy else url_of(listener)
        async with serving(stall.app.asgi(), listener), async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
            page = await browser.new_page(ignore_https_errors=True)
            page.errors = errors = []
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("console", lambda said: said.type == "error" and errors.append(said.text))
            page.on("request", lambda sent: sent.url.startswith(url) or errors.append(sent.url))
            await page.clock.install()
            await page.goto(await sign_in_link(stall.db, url, API_KEY))
            goto = page.goto
            page.goto = lambda path, **options: goto(url + path, **options)
            yield page
            await browser.close()
    assert errors == []


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def shows(page, selector, text):
    """Wait for the page's own refresh to bring it, with the browser's clock running fast."""

    async def arrived():
        await page.clock.fast_forward(1000)
        return any(text in each for each in await page.locator(selector).all_inner_texts())

    await eventually(arrived)


@pytest.mark.slow
async def test_sign_in_watch_an_order_roll_back_and_resolve_it(stall, page):
    await button(page, "Sign out").click()
    await expect(page.get_by_label("API key")).to_be_focused()
    await stall.order("a/1", waits=True, rejection="no courier goes there")
    await page.goto("/console/orders/a%2F1")
    await page.get_by_label("API key").fill(API_KEY)
    await page.keyboard.press("Enter")
    await expect(page.locator("#facts")).to_contain_text("Waiting for the signal paid")

    stall.faults.undo = True
    await button(page, "Send a signal").click()
    await page.get_by_label("Body").fill('{"receipt": "r-77"}')
    await button(page, "Send").click()
    await expect(page.get_by_role("status")).to_contain_text("delivered")
    await shows(page, "#alert-attention", "cannot put back mug")
    await expect(page.locator("#status")).to_have_text("ROLLING_BACK")
    await expect(page.locator("#alert-failure")).to_contain_text("no courier goes there")
    await expect(page.locator("#steps .pill")).to_have_text(["ROLLING_BACK", *["ROLLBACKED"] * 2])

    await expect(page.locator("#results")).to_contain_text("r-77")

    # By keyboard alone.
    await button(page, "Resolve").focus()
    await page.keyboard.press("Enter")
    await page.keyboard.type("put back by hand")
    for key in ("Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("status")).to_contain_text("Resolved")
    await shows(page, "#status", "FAILED")
    await expect(page.locator("#step-1")).to_contain_text("resolved by hand")
    await expect(page.locator("#audit")).to_contain_text("put back by hand")


@pytest.mark.slow
async def test_retry_a_dead_letter_then_rebuild_promote_and_roll_back(stall, page):
    await stall.dead_letter("a")
    await shows(page, "#attention", "1 dead letter")
    await page.get_by_role("link", name="Show", exact=True).click()
    await button(page, "Retry").click()
    await expect(page.locator("#letters")).to_contain_text("No dead letters")
    assert (await stall.runtime.views.row("history", "a")).row["product"] == "mug"

    async def confirm(first, second):
        await button(page, first).click()
        async with page.expect_navigation(url=re.compile("done=")):
            await button(page, second).click()

    async def states():
        return [each.state for each in (await stall.runtime.views.status("history")).generations]

    await page.goto("/console/views/history")
    await confirm("Rebuild", "Start the rebuild")
    await shows(page, "#generation-2", "Compare")
    await page.get_by_role("link", name="Compare").click()
    await expect(page.locator("main")).to_contain_text("The rows are identical")
    await page.goto("/console/views/history")
    await confirm("Promote", "Promote now")
    await expect(page.locator("#generation-2 .pill")).to_have_text("Live")
    assert await states() == ["previous", "live"]
    await confirm("Roll back", "Roll back now")
    await button(page, "Drop").click()
    await button(page, "Go back").click()
    assert await states() == ["live", "next"]
    await confirm("Drop", "Drop it")
    assert await states() == ["live"]


@pytest.mark.slow
async def test_updates_leave_focus_and_typing_alone(stall, page):
    search = page.get_by_label("Find an order")
    await search.press_sequentially("half a wo")
    # This also puts an alert above the box, and a table where there was none.
    await stall.stuck_order("stuck", product="a red paper lantern", customer_id="17850-000001")
    await shows(page, "#attention", "1 order needs attention")
    await expect(search).to_be_focused()
    await expect(search).to_have_value("half a wo")
    # Neither its details nor its warning sign is cut off.
    for cell in ("td.summary", "td:has(.flag)"):
        fits = "cell => cell.scrollWidth <= cell.clientWidth"
        assert await page.locator(f"#order-stuck {cell}").evaluate(fits), cell

    await page.locator("#live").click()
    await stall.order("waiting", waits=True)
    await page.clock.fast_forward(60_000)
    await expect(page.locator("#live")).to_have_text("Paused")
    await expect(page.locator("#latest")).not_to_contain_text("waiting")
    await page.locator("#live").click()
    await shows(page, "#latest", "waiting")

    await page.route("**/console", lambda route: route.abort("aborted"))
    await shows(page, "#live", "Offline")
    await page.unroute("**/console")
    await shows(page, "#live", "Live")

    # What the updates have built is what a fresh load shows.
    def settled(text):
        return re.sub(r"just now|\d+ \w+ ago|in \d+ \w+", "", text)

    updated = await page.locator("#latest").inner_text()
    await page.reload()
    assert settled(updated) == settled(await page.locator("#latest").inner_text())

    await page.goto("/console/orders/waiting")
    await button(page, "Send a signal").click()
    body = page.get_by_label("Body")
    await body.fill('{"amount": ')
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    assert "422" in page.errors.pop()
    await body.focus()
    await stall.app.signal("waiting", "paid")
    await shows(page, "#status", "COMPLETE")
    await expect(body).to_be_focused()
    await expect(body).to_have_value('{"amount": ')


@pytest.mark.slow
async def test_markup_shows_as_text_and_every_page_fits_a_phone(stall, page):
    id, long_word = f"id {MARKUP}", "W" * 300
    everywhere = {"customer_id": MARKUP, "lines": [{"name": MARKUP}, {"name": long_word}]}
    await stall.customer(MARKUP, f"name {MARKUP}")
    await stall.dead_letter(f"unbuilt {MARKUP}", product=MARKUP + long_word)
    await stall.stuck_order(id, product=MARKUP, rejection=f"why {MARKUP}", **everywhere)
    await stall.projected()
    await page.set_viewport_size({"width": 360, "height": 720})
    escaped = quote(id, safe="")
    for path, expected in {
        "": [MARKUP],
        f"/orders?q={escaped}": [id],
        f"/orders/{escaped}": [id, f"why {MARKUP}", f"cannot put back {MARKUP}"],
        f"/orders/{escaped}/audit": [f"cannot put back {MARKUP}"],
        "/views/history/rows": [f"name {MARKUP}"],
        f"/views/history/rows?customer_id={escaped}": [id],
        f"/views/history/row?key={escaped}": [id, f"name {MARKUP}"],
        "/dead-letters": [f"unbuilt {MARKUP}"],
        "/views": ["history"],
        "/views/history": ["Generations"],
        "/personal-data": ["customer"],
        "/nodes": ["node-1"],
    }.items():
        await page.goto(f"/console{path}")
        text = await page.locator("main").text_content()
        assert [each for each in expected if each not in text] == [], path
        assert await page.locator("main img, main b").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path


@pytest.mark.slow
async def test_a_refused_action_stays_on_its_page_and_no_notice_lingers(stall, page):
    await stall.stuck_order("stuck")
    await page.goto("/console/orders/stuck")
    await button(page, "Retry now").click()
    await expect(page.get_by_role("status")).to_contain_text("Retry requested")
    await shows(page, "#audit", "attempt 2")
    await shows(page, "#actions", "Resolve")
    await page.locator("#live").click()
    await page.clock.fast_forward(11_000)
    await expect(page.get_by_role("status")).to_have_count(0)

    await stall.app.bulk("resolve", ids=["stuck"], reason="by hand")
    await stall.app.get("stuck", wait=60)
    await button(page, "Retry now").click()
    await expect(page.get_by_role("alert")).to_contain_text("moved on")
    assert "409" in page.errors.pop()
    await expect(page.locator("h1")).to_contain_text("stuck")


@pytest.mark.slow
async def test_two_hundred_stuck_orders_move_in_three_clicks_and_three_others_stay(stall, page):
    flow, held = stall.app.flows.newest(), [f"o{number}" for number in range(200)]
    others = ["x1", "x2", "x3"]
    stall.faults.label = {"mug": "the printer is offline", "vase": "the address is unknown"}
    await asyncio.gather(*(flow.submit({}, id=id) for id in held))
    await asyncio.gather(*(flow.submit({"product": "vase"}, id=id) for id in others))
    await shows(page, "#attention", "203 orders need attention")
    stall.faults.label = {}

    await page.get_by_role("link", name="Show by cause").click()
    await expect(page.locator("tr", has_text="address is unknown")).to_contain_text("3 orders")
    await button(page.locator("tr", has_text="printer is offline"), "Retry all…").click()
    await button(page, "Retry 200 orders").click()
    await expect(page.locator("#progress")).to_be_visible()
    await shows(page, "#progress", "200 of 200")

    async def statuses():
        orders = (await stall.app.list_orders(limit=500)).items
        return {order.id for order in orders if order.status == "COMPLETE"} == set(held)

    await eventually(statuses, timeout=60)
    for id in others:
        assert (await stall.app.get(id)).steps[-1].attempts == 1


@pytest.mark.slow
async def test_support_finds_the_newest_order_and_tells_namesakes_apart(stall, page):
    flow = stall.app.flows.newest()
    await asyncio.gather(*(flow.submit({"product": "lantern"}, id=f"a{n}") for n in range(258)))
    for customer in ("c1", "c2", "c3"):
        await stall.customer(customer, "Ann Lee")
        await stall.order(f"z-{customer}", product="lantern", customer_id=customer)
    await stall.projected()

    async def search(text):
        await page.get_by_label("Find an order").fill(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await search("lantern")
    await expect(page.locator("#list a.id").first).to_have_text("z-c3")
    await search("ann lee")
    await expect(page.locator("#list td.summary")).to_contain_text(["c3", "c2", "c1"])
    await page.locator("#order-z-c2").get_by_role("link", name="Row in history").click()
    await expect(page.locator("#row")).to_contain_text("c2")


@pytest.mark.slow
async def test_limits_and_schedules_fit_a_phone_and_a_schedule_can_be_paused(stall, page):
    stall.app.limit(MARKUP, per_second=5, at_once=2)
    monthly = stall.app.schedule(stall.app.flows.newest(), cron="0 6 1 * *", name="monthly")
    monthly(lambda tick: {})
    await page.set_viewport_size({"width": 360, "height": 720})
    for path, expected in {"/limits": MARKUP, "/schedules": "0 6 1 * *"}.items():
        await page.goto(f"/console{path}")
        await expect(page.locator("main")).to_contain_text(expected)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
    await button(page, "Pause").click()
    await button(page, "Pause it").click()
    await expect(page.locator("#schedule-monthly")).to_contain_text("Paused")
    await button(page, "Resume").click()
    await expect(button(page, "Pause")).to_be_visible()
