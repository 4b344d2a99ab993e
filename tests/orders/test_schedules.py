"""Each tick of a schedule makes one order for each key."""

import asyncio
import json
import re
import threading
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from orderloom import Misconfigured
from orderloom.orders.schedules import scheduler
from orderloom.orders.schedules.schedule import Calendar
from orderloom.roles.node import running_node
from tests.orders import busy
from tests.support.waiting import eventually

DAY = timedelta(days=1)


@pytest.fixture
def notes(flow):
    """The note of each order that has run."""
    seen = []

    @flow.step
    async def see(ctx):
        seen.append(ctx.details.note)

    return seen


@pytest.fixture
def daily(orderloom_app, flow):
    """Declares a schedule whose first tick is half a day away."""
    hour = (datetime.now(UTC).hour + 12) % 24
    return lambda **options: orderloom_app.schedule(
        flow, cron=f"0 {hour} * * *", name="daily", **options
    )


def ticks(cron, after, count):
    calendar, moment, found = Calendar(cron, "Europe/Berlin"), datetime.fromisoformat(after), []
    for _ in range(count):
        moment = calendar.tick_after(moment)
        found.append(f"{calendar.local(moment):%d %H:%M%z}"[:-2])
    return found


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2026-03-28T00:00Z", ["28 02:30+01", "29 03:00+02", "30 02:30+02"]),
        ("30 2 * * *", "2026-10-24T00:00Z", ["24 02:30+02", "25 02:30+02", "26 02:30+01"]),
        ("30 2 * * *", "2026-10-25T01:10Z", ["26 02:30+01"]),
        ("0 * * * *", "2026-10-24T23:30Z", ["25 02:00+02", "25 02:00+01", "25 03:00+01"]),
        ("0 6 L * *", "2028-02-01T00:00Z", ["29 06:00+01", "31 06:00+02"]),
    ],
)
def test_daylight_saving_neither_drops_nor_doubles_a_tick(cron, after, expected):
    assert ticks(cron, after, len(expected)) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "0 6 1 *"}, "Wrong number of fields"),
        ({"cron": "0 25 * * *"}, "Bad hour"),
        ({"cron": "0 0 30 2 *"}, "Bad day"),
        ({"timezone": "Berlin"}, "no time zone"),
        ({"timezone": "../etc"}, "no time zone"),
        ({"timeout": 0}, "timeout"),
        ({"name": "a/b"}, "cannot name"),
        ({"priority": 2_000_000}, "priority"),
    ],
)
def test_a_wrong_schedule_is_refused_when_it_is_defined(orderloom_app, flow, options, cause):
    with pytest.raises(Misconfigured, match=cause):
        orderloom_app.schedule(flow, **{"cron": "* * * * *", "name": "s"} | options)(lambda t: {})


@pytest.mark.slow
async def test_advancing_the_clock_fires_each_tick_at_its_time(orderloom_app, flow, start):
    late = []

    @flow.step
    async def bill(ctx):
        late.append(ctx.now - datetime.fromisoformat(ctx.details.note))

    @orderloom_app.schedule(flow, cron="0 6 1 * *", timezone="Asia/Tokyo")
    async def monthly(tick, deps):
        deps.append(tick)
        return {key: {"note": tick.isoformat()} for key in ("ann", 7)}

    asked = []
    async with start(deps=asked) as engine:
        await engine.advance(365.5 * DAY)
        newest = (await engine.runtime.orders.listing.summaries(limit=1)).items[0]
        assert (await engine.audit(newest.id))[0].actor == "schedule monthly"
    assert len(asked) in (12, 13)
    assert {(tick.day, tick.hour, str(tick.tzinfo)) for tick in asked} == {(1, 6, "Asia/Tokyo")}
    assert len(late) == 2 * len(set(asked))
    assert timedelta(0) <= min(late) <= max(late) < timedelta(minutes=1)


async def test_ticks_that_no_node_was_there_for_are_made_up_in_order(
    orderloom_app, daily, notes, db
):
    asked = []
    daily()(lambda tick: asked.append(tick) or {"k": {"note": str(tick)}})
    async with orderloom_app.connect(database_url=db.url) as runtime:
        async with running_node(runtime, ["processor"]):
            pass
        await db.execute("UPDATE orderloom.schedules SET next_tick = next_tick - interval '72 h'")
        assert (await runtime.schedules.get("daily")).overdue_seconds > 2 * 86400
        async with running_node(runtime, ["dispatcher", "processor"]):
            await eventually(lambda: len(notes) == 3)
    assert [later - earlier for earlier, later in pairwise(asked)] == [DAY, DAY]


async def test_a_tick_that_fails_is_tried_again_and_holds_up_no_later_one(daily, notes, start):
    asked, mended = [], []

    @daily()
    def renew(tick):
        asked.append(tick)
        if tick == asked[0] and not mended:
            raise KeyError("ann@example.com")
        return {"k": {"note": str(tick)}}

    async with start() as engine:
        await engine.advance(2 * DAY)
        report = await engine.runtime.schedules.get("daily")
        assert notes == [str(asked[0] + DAY)]
        assert (report.failed_ticks, report.first_failed_tick) == (1, asked[0])
        assert report.cause == "KeyError"
        mended.append(True)
        await engine.advance(61)
        assert notes[1:] == [str(asked[0])]
        assert (await engine.runtime.schedules.get("daily")).failed_ticks == 0


async def test_bad_details_hold_up_no_other_key_and_a_retry_repeats_none(daily, notes, start):
    amounts = {"ann": 1, "bob": "many"}
    daily()(lambda tick: {who: {"note": who, "amount": each} for who, each in amounts.items()})
    async with start() as engine:
        await engine.advance(DAY)
        assert notes == ["ann"]
        assert "1 of 2 keys" in (await engine.runtime.schedules.get("daily")).cause
        amounts.update(ann=5, bob=2)
        await engine.advance(61)
        assert notes == ["ann", "bob"]
        assert (await engine.runtime.schedules.get("daily")).failed_ticks == 0


async def hang(tick):
    await asyncio.Event().wait()


async def block(tick):
    time.sleep(100)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (hang, "no result within 0.2 s"),
        (block, "blocked the event loop"),
        (lambda tick: threading.Event().wait(20), "no result within 0.2 s"),
        (lambda tick: exit(1), "SystemExit"),
        (lambda tick: [], "it returned a list"),
        (lambda tick: {object(): {}}, "a key is not"),
    ],
)
async def test_a_function_that_misbehaves_fails_only_its_tick(
    orderloom_app, flow, daily, notes, db, function, cause
):
    daily(timeout=0.2)(function)
    async with (
        orderloom_app.connect(database_url=db.url) as runtime,
        running_node(runtime, ["dispatcher", "processor"]),
    ):
        await db.execute("UPDATE orderloom.schedules SET next_tick = next_tick - interval '24 h'")
        runtime.wakeups.send("schedules")

        async def failure():
            return (await runtime.schedules.get("daily")).cause

        assert cause in await eventually(failure)
        assert (await orderloom_app.get((await flow.submit({})).id, wait=30)).status == "COMPLETE"
        assert (await runtime.schedules.give_up("daily", actor="test")).failed_ticks == 0


@pytest.mark.slow
async def test_ticks_in_a_pause_make_no_orders(daily, notes, start):
    daily()(lambda tick: {"k": {}})
    async with start() as engine, engine.client() as client:
        await engine.advance(DAY)
        paused = (await client.post("/api/schedules/daily/pause")).json()
        assert (paused["paused"], paused["next_tick"], paused["last_orders"]) == (True, None, 1)
        await engine.advance(3 * DAY)
        assert 'schedule_paused{schedule="daily"} 1.0' in (await client.get("/metrics")).text
        await client.post("/api/schedules/daily/resume")
        await engine.run_until_idle()
        assert len(notes) == 1
        await engine.advance(DAY)
        assert len(notes) == 2
        assert (await client.get("/api/schedules")).json()["items"][0]["paused"] is False
        assert (await client.post("/api/schedules/weekly/pause")).status_code == 404


@pytest.mark.slow
async def test_the_console_shows_limits_and_steers_schedules(orderloom_app, daily, notes, start):
    orderloom_app.limit("<erp>", per_second=0.1, at_once=3)
    daily()(lambda tick: 1 / 0)
    async with start() as engine, engine.client() as client:
        await engine.advance(timedelta(hours=13))
        del client.headers["Authorization"]
        key = engine.runtime.settings.api_key.get_secret_value()
        await client.post("/console/sign-in", data={"key": key})
        limits = (await client.get("/console/limits")).text
        assert "&lt;erp&gt;" in limits
        assert "one every 10 s, and 3 at once" in limits
        assert "daily" in (await client.get("/console")).text
        page = (await client.get("/console/schedules")).text
        assert "ZeroDivisionError" in page
        form = {"form_token": re.search(r'form_token" value="(\w+)', page)[1]}

        async def press(action):
            url = f"/console/schedules/daily/{action}"
            return (await client.post(url, data=form, follow_redirects=True)).text

        assert "Paused" in await press("pause")
        assert "ZeroDivisionError" not in await press("give-up")
        assert "Paused" not in await press("resume")


async def test_a_changed_cron_takes_over_and_a_deploy_that_is_called_off_does_not_last(
    orderloom_app, daily, notes, db
):
    daily()(lambda tick: {})
    changed = type(orderloom_app.schedules)()
    changed.schedule(orderloom_app.flows.newest(), cron="0 0 1 1 *", name="daily")(lambda tick: {})
    async with orderloom_app.connect(database_url=db.url, node_timeout=1) as runtime:
        async with running_node(runtime, ["processor"]):
            pass
        before = await runtime.schedules.get("daily")
        await scheduler.declare(db, changed, "a node that is gone", starting=True)
        assert f"{(await runtime.schedules.get('daily')).next_tick:%m-%d}" == "01-01"
        await scheduler.declare(db, orderloom_app.schedules, "one that stayed", starting=False)
        assert await runtime.schedules.get("daily") == before


async def test_a_schedule_that_was_removed_is_forgotten(
    orderloom_app, daily, notes, db, monkeypatch
):
    monkeypatch.setattr(scheduler, "FORGOTTEN_AFTER", 0.1)
    daily()(lambda tick: {})
    await scheduler.declare(db, orderloom_app.schedules, "an earlier node", starting=True)
    orderloom_app.schedules.by_name.clear()
    async with (
        orderloom_app.connect(database_url=db.url, node_timeout=0.5) as runtime,
        running_node(runtime, ["processor"]),
    ):
        await eventually(lambda: db.fetchval("SELECT count(*) = 0 FROM orderloom.schedules"))


@pytest.mark.slow
async def test_each_tick_makes_one_order_a_key_while_nodes_are_killed(processes, db, monkeypatch):
    monkeypatch.setenv("WITH_SCHEDULE", "1")
    processes.settings.update(app=busy.APP, node_timeout=2)
    nodes = {name: await processes.serve("processor", "--node", name) for name in "abc"}
    for _ in range(2):
        at_work = "SELECT split_part(node, '/', 1) FROM orderloom.schedules"

        async def ticking():
            return nodes.pop(await db.fetchval(at_work), None)  # noqa: B023

        (await eventually(ticking, every=0.002)).kill()
    killed_at = await db.now()
    await eventually(
        lambda: db.fetchval("SELECT last_tick > $1 FROM orderloom.schedules", killed_at), 60
    )
    paused = await processes.run("schedules", "pause", "each_second")
    assert "Paused each_second" in paused.stdout
    await eventually(lambda: db.fetchval("SELECT node IS NULL FROM orderloom.schedules"))

    rows = await db.fetch("SELECT details ->> 'who' AS who FROM orderloom.order_details")
    assert set(Counter(row["who"] for row in rows).values()) == {1}
    by_tick = Counter(int(row["who"].split()[0]) for row in rows)
    assert by_tick == dict.fromkeys(range(min(by_tick), max(by_tick) + 1), busy.KEYS)
    (listed,) = json.loads((await processes.run("schedules", "list", "--json")).stdout)["items"]
    assert (listed["paused"], listed["last_orders"]) == (True, busy.KEYS)
    assert "next tick" in (await processes.run("schedules", "resume", "each_second")).stdout


@pytest.mark.parametrize("start", ["2026-03-28T12:00Z", "2026-10-24T12:00Z"])
@pytest.mark.parametrize(("seconds", "offsets"), [("0", [0]), ("15,45", [15, 45])])
def test_seconds_change_nothing_about_daylight_saving(start, seconds, offsets):
    def ticks(cron, count):
        moments = [datetime.fromisoformat(start)]
        for _ in range(count):
            moments.append(Calendar(cron, "Europe/Berlin").tick_after(moments[-1]))
        return moments[1:]

    daily = ticks("30 2 * * *", 3)
    assert len({each.date() for each in daily}) == 3
    expected = [each + timedelta(seconds=offset) for each in daily for offset in offsets]
    assert ticks(f"{seconds} 30 2 * * *", len(expected)) == expected
