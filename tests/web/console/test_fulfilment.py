"""What the console and the command line show of orders that wait, change and split."""

import re
from datetime import timedelta

import httpx
import pytest

from examples.fulfilment.app import app, edit, order, paid
from examples.fulfilment.models import NewAddress, Paid
from examples.fulfilment.standins import Services
from orderloom.testing import harness
from tests.support.processes import Processes
from tests.support.waiting import eventually
from tests.web.console.test_pages import text_of

CART = {
    "customer_id": "c1",
    "address": "1 Mill Lane",
    "lines": [
        {"sku": f"{each}/MUG", "quantity": 1, "price": "9.50"} for each in ("north", "flooded")
    ],
}


@pytest.fixture
async def engine(postgres):
    async with harness(app, server_url=postgres, deps=Services(), api_key="key") as engine:
        yield engine


@pytest.fixture
async def browser(engine):
    transport = httpx.ASGITransport(app.asgi())
    async with httpx.AsyncClient(
        transport=transport, base_url="http://localhost", headers={"Accept": "text/html"}
    ) as client:
        await client.post("/console/sign-in", data={"key": "key"})
        yield client


@pytest.mark.slow
async def test_a_page_shows_the_group_the_wait_the_amendment_and_the_children(engine, browser):
    await paid.send(Paid(payment_id="pay-o", status="succeeded"), key="pay-o")
    assert "pay-o paid for order" in text_of(await browser.get("/console/signals"))
    async with engine.client() as api:
        metrics = (await api.get("/metrics")).text
    assert 'orderloom_unclaimed_signals{flow="order",signal="paid"} 1' in metrics
    await order.submit(CART, id="o")
    await edit.send(NewAddress(address="2 <b>Dock</b> Road"), order_id="o")
    await engine.run_until_idle()
    assert "No unclaimed signals" in text_of(await browser.get("/console/signals"))

    page = await browser.get("/console/orders/o")
    assert page.text.count('class="grouped') == 2
    assert "Waiting for the signal edit" in text_of(page) and "Goes on in " in text_of(page)
    assert "2 address 1 Mill Lane 2 <b>Dock</b> Road" in text_of(page)

    await engine.advance(timedelta(minutes=31))
    page = await browser.get("/console/orders/o")
    assert "Waiting until it is time for ask_for_review" in text_of(page)
    assert "Start now" in text_of(page)
    children = (await app.list_orders(parent="o")).items
    assert len(children) == 2
    for child in children:
        assert f'href="/console/orders/{child.id}"' in page.text
        assert 'href="/console/orders/o"' in (await browser.get(f"/console/orders/{child.id}")).text


@pytest.mark.slow
async def test_a_signal_form_names_the_wait_that_it_meant(engine, browser):
    await order.submit(CART, id="o")
    await engine.run_until_idle()
    page = (await browser.get("/console/orders/o")).text
    form = dict(re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', page))
    assert form["step for edit"] == "grace"
    form |= {"name": "edit", "body": '{"address": "2 Dock Road"}'}
    stale = await browser.post("/console/orders/o/signal", data=form | {"step for edit": "confirm"})
    assert stale.status_code == 409
    assert (await browser.post("/console/orders/o/signal", data=form)).status_code == 303


@pytest.mark.slow
async def test_a_traceback_can_be_read_until_its_order_is_erased(engine, browser, tmp_path):
    async def is_suspect(customer_id):
        raise ConnectionError("nobody at 1 Mill Lane")

    async with app.dependencies() as services:
        services.fraud.is_suspect = is_suspect
    await order.submit(CART, id="o")
    await engine.run_until_idle()
    page = text_of(await browser.get("/console/orders/o"))
    async with engine.client() as api:
        assert 'orderloom_orders_retrying{flow="order"} 1' in (await api.get("/metrics")).text
    assert "Being retried: screen" in page and "in is_suspect" in page
    processes = Processes(tmp_path, database_url=engine.database_url)
    shown = await processes.run("orders", "show", "o", app="examples.fulfilment.app:app")
    assert "in is_suspect" in shown.stdout and "ConnectionError; until" in shown.stdout

    await app.cancel("o")
    await engine.run_until_idle()
    async with engine.client() as api:
        assert (await api.post("/api/erasures", json={"person": "c1"})).status_code == 202
    await eventually(lambda: is_gone(browser))


async def is_gone(browser):
    page = (await browser.get("/console/orders/o")).text
    return "Mill Lane" not in page and "Traceback" not in page
