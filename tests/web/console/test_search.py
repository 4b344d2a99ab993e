import re
from datetime import datetime
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import One
from orderloom.roles.node import running_node
from orderloom.web.console import order_list, order_search
from orderloom.web.console.formats import short_ids
from tests.web.console.test_pages import addresses, listed, text_of


@pytest.mark.slow
@pytest.mark.parametrize("matches_at_once", [500, 4], ids=["a rare word", "a common word"])
async def test_a_search_is_newest_first_and_filtered_before_it_is_paged(
    stall, monkeypatch, matches_at_once
):
    monkeypatch.setattr(order_search, "MAX_LIMIT", matches_at_once)
    monkeypatch.setattr(order_list, "DEFAULT_LIMIT", 3)
    # The ids sort against the orders' age, and only the oldest and the newest lanterns fail.
    lanterns = [f"web-{number}" for number in range(30, 10, -1)]
    for id in lanterns:
        rejection = "no" if id in ("web-30", "web-11") else None
        await stall.order(id, product="paper lantern", rejection=rejection)
        await stall.order(f"other-{id}")
    await stall.projected()
    client = await stall.client()

    async def every_page(query):
        ids, following = [], [f"/console/orders?{query}"]
        while following:
            page = await client.get(*following)
            ids += listed(page)
            following = addresses(page, 'rel="next" href')
        return ids

    assert await every_page("q=lantern") == await every_page("q=web-") == lanterns[::-1]
    assert await every_page("q=lantern&status=FAILED") == ["web-11", "web-30"]


@pytest.mark.slow
async def test_a_result_shows_what_matched_and_whose_it_is(stall):
    for id in ("c1", "c2", "c3"):
        await stall.customer(id, "Ann Léa")
        await stall.order(f"of-{id}", customer_id=id, product="mug\nplate")
    await stall.projected()
    client = await stall.client()
    page = await client.get("/console/orders?q=lea")
    assert re.findall("<mark>(.*?)</mark>", page.text) == ["Léa"] * 3
    assert re.findall(r"Ann Léa customer_id (\w+)", text_of(page)) == ["c3", "c2", "c1"]
    assert "/console/views/history/row?key=of-c2" in addresses(page)
    by_product = text_of(await client.get("/console/orders?q=plate"))
    assert "product plate" in by_product and "mug" not in by_product


@pytest.mark.slow
async def test_a_result_links_to_no_view_of_another_flow(stall):
    await stall.order("sold")
    await stall.projected()
    refund = stall.app.flow("refund", details=Visit)

    @stall.app.view()
    def refunds(visit: Annotated[Visit, One(refund.Details)]) -> Visit:
        return visit

    page = await (await stall.client()).get("/console/orders?q=mug")
    rows = {each for each in addresses(page) if "/row?" in each}
    assert rows == {"/console/views/history/row?key=sold"}


class Visit(BaseModel):
    guest: str
    at: datetime


async def test_rows_are_filtered_by_what_the_person_meant(idle_stall):
    app = idle_stall.app
    app.source("visit", types=["Visit.v1"])(Visit)

    @app.view()
    def visits(visit: Annotated[Visit, One()]) -> Visit:
        return visit

    for key, guest, at in [
        ("a", "ann", "2026-01-05T10:30:20Z"),
        ("b", "bob ", "2026-01-05T23:59:59.5Z"),
        ("c", "bob", "2026-01-06T00:00:00Z"),
    ]:
        await app.publish(Visit(guest=guest, at=at), type="Visit.v1", key=key, version=1)
    async with running_node(idle_stall.runtime, drain=False):
        await idle_stall.projected()
    client = await idle_stall.client()
    for query, expected in {
        "guest=ann+": "a",
        "key=+c%09": "c",
        "guest=bob+": "b",
        "at__gte=2026-01-05&at__lte=2026-01-05+": "ab",
        "at__lte=2026-01-05+10:30": "a",
    }.items():
        assert listed(await client.get(f"/console/views/visits/rows?{query}")) == [*expected], query


@pytest.mark.parametrize(
    "ids",
    [
        [f"marketplace-{number}-warehouse-north" for number in (1, 2, 10, 11)],
        ["a" * length for length in (30, 31, 32)],
        ["shop-eu-2026-000123/parcel-1", "shop-eu-2026-000124/parcel-1", "short"],
    ],
)
def test_no_two_ids_of_a_list_are_cut_to_the_same_text(ids):
    assert len(set(short_ids(ids).values())) == len(ids)
