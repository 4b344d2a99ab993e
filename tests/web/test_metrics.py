import asyncio
import re
import subprocess
from datetime import timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from orderloom.db.pool import Database
from orderloom.errors import Unavailable
from orderloom.orders.client import census
from orderloom.roles.node import running_node
from orderloom.web.keys import Keys
from orderloom.web.monitoring.lag import lag_history
from tests.support import needs
from tests.support.processes import API_KEY, ROOT
from tests.support.waiting import eventually
from tests.web.console.stall import Faults, make_app

ADD_EVENT = """INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, event_time)
    VALUES ('CustomerChanged.v1', 'c', 1, now() - $1::interval)"""


@pytest.fixture
def faults():
    return Faults()


@pytest.fixture
async def runtime(database_url, faults):
    settings = {"database_url": database_url, "api_key": API_KEY, "poll_interval": 0.02}
    async with make_app(faults).connect(**settings) as runtime:
        yield runtime


async def fetch(runtime, key=API_KEY):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(runtime.app.asgi())) as client:
        headers = {"Authorization": f"Bearer {key}"}
        return await client.get("http://localhost/metrics", headers=headers)


def samples(response):
    """Keyed by the name without its prefix, and then the labels' values in their names' order."""
    return {
        " ".join([each.name.removeprefix("orderloom_"), *each.labels.values()]): each.value
        for family in text_string_to_metric_families(response.raise_for_status().text)
        for each in family.samples
    }


@pytest.mark.slow
async def test_a_scrape_tells_the_state_of_orders_nodes_and_views(runtime, faults):
    before = samples(await fetch(runtime))
    assert (before["orders checkout FAILED"], before["nodes processor"]) == (0, 0)
    assert "view_drift history" not in before

    flow = runtime.app.flows.newest()
    faults.undo = faults.view = True
    orders = [await flow.submit(each) for each in ({}, {}, {"waits": True}, {"rejection": "no"})]
    waiting = samples(await fetch(runtime))
    assert waiting["backlog_orders checkout"] == 4 and waiting["backlog_age_seconds checkout"] > 0

    async with running_node(runtime):
        for order in orders:
            await runtime.app.get(order.id, wait=60)

        async def settled():
            now = samples(await fetch(runtime))
            expected = {
                "orders checkout COMPLETE": 2,
                "orders checkout ROLLING_BACK": 1,
                "orders_waiting checkout": 1,
                "orders_needing_attention checkout": 1,
                "backlog_age_seconds checkout": 0,
                "outbox_age_seconds": 0,
                "nodes processor": 1,
                "view_dead_letters history": 4,
                "view_fresh history": 1,
            }
            assert {name: now[name] for name in expected} == expected
            return now

        after = await eventually(settled)
        faults.view = False
        await runtime.views.reconcile("history")
        response = await fetch(runtime)
    ended = "orders_ended_total checkout COMPLETE"
    assert after[ended] - before[ended] == 2
    assert samples(response)["view_unchecked_sources history"] == 1

    exposed = set(re.findall(r"# TYPE (orderloom_\w+)", response.text))
    rules = (ROOT / "examples/alerts/rules.yml").read_text()
    # Only the parent of `serve` counts these, and its own tests look for them.
    of_the_parent = {"orderloom_process_replacements_total"}
    assert set(re.findall(r"orderloom_\w+", rules)) <= exposed | of_the_parent
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert [n for n in exposed if n not in manual and not n.endswith("_created")] == []
    lint = subprocess.run(
        [needs.program("promtool"), "check", "metrics"],
        input=response.text,
        capture_output=True,
        text=True,
    )
    assert lint.returncode == 0, lint.stderr


@pytest.mark.slow
async def test_the_outboxs_age_is_not_fooled_by_a_backdated_event(runtime):
    await runtime.db.execute(ADD_EVENT, timedelta(days=1))
    assert samples(await fetch(runtime))["outbox_age_seconds"] >= 86400
    await runtime.new_relay().drain()
    await runtime.db.execute(ADD_EVENT, timedelta(days=1))
    now = samples(await fetch(runtime))
    assert now["outbox_events"] == 1 and 0 < now["outbox_age_seconds"] < 3600


@pytest.mark.slow
async def test_what_cannot_be_read_is_left_out_and_flagged(runtime, monkeypatch):
    async def unavailable(*_):
        raise Unavailable("down")

    monkeypatch.setattr(runtime.log, "watermarks", unavailable)
    now = samples(await fetch(runtime))
    assert (now["readable relays"], now["readable views"]) == (0, 1)
    monkeypatch.setattr(Database, "fetch", unavailable)
    monkeypatch.setattr(census, "_censuses", {})
    now = samples(await fetch(runtime))
    assert now["readable orders"] == 0 and "takeovers_total" in now
    assert "orders_needing_attention checkout" not in now


@pytest.mark.slow
async def test_a_viewer_may_scrape_and_a_service_may_not(runtime):
    keys = Keys(runtime.db, None)
    viewer, service = await keys.create("viewer"), await keys.create("service")
    statuses = [(await fetch(runtime, key)).status_code for key in (viewer.key, service.key, "x")]
    assert statuses == [200, 403, 401]


async def test_counting_never_reads_the_ended_orders(db):
    await db.execute(
        """INSERT INTO orderloom.orders (id, flow, flow_version, plan, progress, status, due_at)
        SELECT n, 'f', 1, 'p', '{}', (ARRAY['COMPLETE', 'IN_PROGRESS'])[1 + n % 2], NULL
        FROM generate_series(1, 4000) AS n"""
    )
    await db.execute("ANALYZE orderloom.orders")
    read = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relid = 'orderloom.orders'::regclass"""
    async with db.transaction() as connection:
        before = await connection.fetchval(read)
        await connection.fetch(census._sql.open_orders)
        assert await connection.fetchval(read) - before == 2000
    first, *others = await asyncio.gather(*(census.take_census(db) for _ in range(5)))
    assert first.count() == 2000 and all(each is first for each in others)


async def test_lag_is_on_record_for_the_time_that_nothing_ran(runtime):
    db, minute = runtime.db, timedelta(minutes=1)
    await runtime.views.prepare()
    began = await db.fetchval("SELECT now()")
    for as_of in (began - 10 * minute, began):
        await db.execute("DELETE FROM orderloom.lag_samples")
        await db.execute("UPDATE orderloom.subscriptions SET as_of = $1", as_of)
    views = await runtime.views.statuses()
    recovered = await db.fetchval("SELECT span FROM orderloom.lag_samples")
    starts = [recovered - back * 5 * minute for back in (3, 2, 1, 0)]
    history = await lag_history(db, views, starts, 5 * minute, await db.fetchval("SELECT now()"))
    assert history["history"] == pytest.approx([0, 300, 600, 600], abs=60)
