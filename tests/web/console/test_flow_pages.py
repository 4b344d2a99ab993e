"""The page of a flow, and what the overview says of late and paused orders."""

import re
from datetime import timedelta

import httpx
import pytest
from pydantic import BaseModel

from orderloom import App
from orderloom.testing import harness
from tests.web.console.test_pages import text_of


class Sale(BaseModel):
    pass


@pytest.mark.slow
async def test_an_operator_sees_what_is_late_and_pauses_chooses_and_moves(postgres):
    async def press(path, **fields):
        """Send the form of the flow's page that posts to `path`."""
        page = (await browser.get("/console/flows/sale")).text
        assert f'action="/console/flows/sale/{path}"' in page
        token = re.search(r'name="form_token" value="(.*?)"', page)[1]
        url = f"/console/flows/sale/{path}"
        return text_of(await browser.post(url, data={"form_token": token, **fields}))

    app = App()
    sale = app.flow("sale", details=Sale)
    sale.step(name="charge")(lambda ctx: None)
    sale.step(name="pack", signal="packed", late_after=timedelta(hours=1))(lambda ctx: None)
    sale.next_version().remove("pack")
    async with (
        harness(app, server_url=postgres, api_key="key") as engine,
        httpx.AsyncClient(
            transport=httpx.ASGITransport(app.asgi()),
            base_url="http://localhost",
            headers={"Accept": "text/html"},
            follow_redirects=True,
        ) as browser,
    ):
        await browser.post("/console/sign-in", data={"key": "key"})
        assert "1 Takes new orders chosen by" in await press("use?version=1")
        await sale.submit({}, id="overdue")
        await engine.advance(timedelta(hours=2))
        page = await press("pause?step=charge", reason="<b>gateway</b> down")
        assert "The step charge of sale is paused" in page and "<b>gateway</b> down" in page
        assert "pack 1 1 0" in page and "overdue" in page

        await sale.submit({}, id="held-up")
        await engine.run_until_idle()
        overview = text_of(await browser.get("/console"))
        assert "1 order is late" in overview and "1 order is paused" in overview
        assert "sale Partly paused Version 1 2 1 1" in text_of(await browser.get("/console/flows"))
        assert "held-up" in text_of(await browser.get("/console/orders?paused=true"))

        assert "is paused" not in await press("resume?step=charge")
        assert "Each moves to version 2" in await press("move?version=1", to_version="2")
        assert "Late" in text_of(await browser.get("/console/orders/overdue"))
        await app.bulk("move", ids=["overdue"], to_version=2)
        assert "From version 1 to version 2" in text_of(
            await browser.get("/console/orders/overdue")
        )
