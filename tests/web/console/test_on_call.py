"""What the console tells someone who is on call, and what it offers them."""

import re

import pytest

from tests.support.waiting import eventually
from tests.web.console import depot
from tests.web.console.test_pages import text_of

HTML = {"Accept": "text/html"}


@pytest.fixture
def failing():
    return set()


@pytest.fixture
def orderloom_app(failing):
    return depot.make_app(failing)


async def submit(harness, flow, id, **details):
    await harness.runtime.app.flows.newest(flow).submit(details, id=id)


def hidden_fields(page):
    return dict(re.findall('type="hidden" name="(.*?)" value="(.*?)"', page.text))


def actions(page):
    return {each.rpartition("/")[2] for each in re.findall('"post" action="(.*?)"', page.text)}


@pytest.mark.slow
async def test_a_stale_retry_does_not_end_a_later_timer(harness, client, failing):
    failing.add("j")
    await submit(harness, "job", "j")
    await harness.run_until_idle()
    stale = hidden_fields(await client.get("/console/orders/j"))
    failing.clear()
    assert (await client.post("/console/orders/j/retry", data=stale)).status_code == 303
    await harness.run_until_idle()
    refused = await client.post("/console/orders/j/retry", data=stale)
    assert refused.status_code == 409 and "moved on" in refused.text
    await harness.run_until_idle()
    assert (await harness.runtime.app.get("j")).status == "IN_PROGRESS"
    await client.post(
        "/console/orders/j/retry", data=hidden_fields(await client.get("/console/orders/j"))
    )
    await harness.run_until_idle()
    assert (await harness.runtime.app.get("j")).status == "COMPLETE"


async def test_no_row_of_trouble_hides_or_misstates_an_error(harness, client, failing):
    errors = [f"HTTP 503 for order {n} of a{n}@example.com" for n in range(1000, 1005)]
    errors += ["HTTP 422 for order 7", "HTTP 422 for order 8"] * 2
    errors += ['{"code":51,"id":"x1"}', '{"code":51,"id":"x2"}', '{"code":51,"id":"x3"}']
    errors += [f"{'long ' * 60}{end}" for end in ("tail", "tail", "other", "other")]
    errors += ["code 05"]
    for number, error in enumerate(errors):
        failing.add(f"j{number}")
        await submit(harness, "job", f"j{number}", error=error)
    await harness.run_until_idle()
    page = await client.get("/console/trouble")
    rows = re.findall(r'class="message">OSError: (.*?)</p>.*?>(\d+) order', page.text, re.S)
    assert {text.replace("long ", "").replace("&#34;", ""): int(n) for text, n in rows} == {
        "HTTP 503 for order … of …": 5,
        "HTTP 422 for order …": 4,
        "{code:51,id:…}": 3,
        "tail": 2,
        "other": 2,
    }
    assert "Those of 1 order are rarer" in text_of(page)


@pytest.mark.slow
async def test_a_parents_page_tells_its_parcels_apart_and_offers_only_what_works(harness, client):
    app = harness.runtime.app
    await submit(harness, "split", "s")
    await harness.run_until_idle()
    ids = {each.parent_key: each.id for each in (await app.list_orders(parent="s")).items}
    assert "cancel" in actions(await client.get("/console/orders/s"))
    await app.signal(ids["north"], "accepted")
    await app.signal(ids["south"], "accepted", "out of stock")
    await harness.run_until_idle()
    page = await client.get("/console/orders/s")
    for line in (
        r"north parcel size small IN_PROGRESS Waiting for the signal delivered",
        r"south parcel size small FAILED Rejected at accept out of stock",
        r"west parcel size small IN_PROGRESS Waiting for the signal accepted Gives up in 1[34] d",
    ):
        assert re.search(line, text_of(page)), text_of(page)
    assert actions(page) == set()
    assert actions(await client.get(f"/console/orders/{ids['south']}")) == set()
    assert (await client.post("/console/orders/s/cancel")).status_code == 409
    assert (await client.post(f"/console/orders/{ids['south']}/rerun")).status_code == 409


@pytest.mark.slow
async def test_a_signal_has_its_fields_and_its_normal_course_reads_as_normal(harness, client):
    await submit(harness, "move", "m")
    await harness.run_until_idle()
    page = await client.get("/console/orders/m")
    assert re.findall(r'name="body\.(\w+)"', page.text) == ["street", "floor", "kind"]
    form = {"name": "edit", "body.street": " 12 ", "body.kind": ""}
    refused = await client.post("/console/orders/m/signal", data=form | {"body.floor": "top"})
    assert refused.json()["detail"] == "floor: must be a number"
    await client.post("/console/orders/m/signal", data=form | {"body.floor": "3"})
    await harness.advance(depot.FORTNIGHT * 2)
    sent = (await harness.runtime.app.get("m")).details["error"]
    assert sent == '{"street":"12","floor":3,"kind":"home"}'
    trail = (await client.get("/console/orders/m/audit")).text
    assert "Signal handled" in trail and "The wait for a signal ended" in trail
    assert "dropped" not in trail and "bad-text" not in trail


@pytest.mark.slow
async def test_a_mistyped_filter_keeps_the_page_and_what_was_typed(client):
    page = await client.get("/console/orders?since=yesterday&step=call", headers=HTML)
    assert page.status_code == 422 and "since: must be written as in" in page.text
    assert 'name="since" value="yesterday"' in page.text and "<details open>" in page.text
    assert '<a href="/console/orders?step=call">Leave it out' in page.text


@pytest.mark.slow
async def test_an_erasure_that_waits_or_has_failed_shows_with_its_cause(stall):
    client = await stall.client()
    await stall.order("open", waits=True)
    await stall.runtime.erasures.request(order_id="open", actor="test")

    async def says(words):
        page = text_of(await client.get("/console"))
        return words in page and "Nothing needs attention" not in page

    await eventually(lambda: says("It waits for open to end"))

    @stall.app.on_erase
    async def refuse(db, erasure):
        raise PermissionError("read only")

    await stall.runtime.erasures.request(person="c1", even_if_unknown=True, actor="test")
    await eventually(lambda: says("has failed"))
    assert await says("PermissionError")
