import random
from datetime import UTC, datetime, timedelta

import pytest

from orderloom import App, Invalid, Reject, RetryPolicy
from orderloom.orders.client import listing
from orderloom.orders.client.census import list_troubles
from orderloom.orders.client.filters import OrderFilter
from tests.orders.conftest import Details

START = datetime(2026, 1, 1, tzinfo=UTC)
STATUSES = ["SCHEDULED", "IN_PROGRESS", "ROLLING_BACK", "COMPLETE", "FAILED"]
SEED = """
WITH orders AS (
    INSERT INTO orderloom.orders (id, flow, flow_version, plan, progress, status, current_step,
                                  attention, cause, parent, created_at, due_at)
    VALUES ($1, $2, $3, 'p', json_build_object('failure', json_build_object('step', $5::text)), $4,
            CASE WHEN $4 <> 'FAILED' THEN $5 END, $6, $7, $8, $9, NULL)
    RETURNING number
)
INSERT INTO orderloom.audit (order_number, actor, entries, message)
SELECT number, 'processor', '[["failed"]]', $10 FROM orders"""


def made_up_order(number, dice):
    status = dice.choice(STATUSES)
    under_way = status in ("IN_PROGRESS", "ROLLING_BACK")
    return {
        "id": f"o{number}",
        "flow": dice.choice("aab"),
        "version": dice.choice([1, 2]),
        "status": status,
        "step": dice.choice("xy") if under_way or status == "FAILED" else None,
        "attention": dice.choice([None, "held"]) if under_way else None,
        "cause": dice.choice([None, "OSError", "timeout"]) if under_way else None,
        "parent": dice.choice([None, None, "o1"]),
        # Not in the order of the numbers, as after the server's clock was set back.
        "created": START + timedelta(hours=dice.randrange(96)),
        "error": dice.choice(["100% Offline", "refused"]),
    }


def matches(order, wanted):
    ended = order["status"] in ("COMPLETE", "FAILED")
    in_trouble = bool(order["attention"] or order["cause"])
    has_error = in_trouble or order["status"] == "FAILED"
    checks = {
        "ids": lambda ids: order["id"] in ids,
        "ended": lambda value: ended == value,
        "step": lambda step: order["step"] == step and (not ended or "status" in wanted),
        "needs_attention": lambda value: bool(order["attention"]) == value,
        "in_trouble": lambda value: in_trouble == value,
        "cause": lambda cause: (order["cause"] or order["attention"]) == cause,
        "error": lambda text: has_error and text.lower() in order["error"].lower(),
        "since": lambda day: order["created"].date().isoformat() >= day,
        "until": lambda day: order["created"].date().isoformat() <= day,
    }
    return all(
        checks[name](value) if name in checks else order[name] == value
        for name, value in wanted.items()
    )


@pytest.mark.slow
async def test_any_filter_pages_through_exactly_its_orders_newest_first(db):
    dice = random.Random(1)
    orders = [made_up_order(number, dice) for number in range(200)]
    async with db.connection() as connection:
        await connection.executemany(SEED, [tuple(order.values()) for order in orders])
    choices = {
        "flow": "abc",
        "version": [1, 2],
        "status": STATUSES,
        "ended": [True, False],
        "step": "xy",
        "needs_attention": [True, False],
        "in_trouble": [True, False],
        "cause": ["OSError", "held"],
        "error": ["offLINE", "%", "_"],
        "since": ["2026-01-02"],
        "until": ["2026-01-02", "2026-01-03"],
        "parent": ["o1"],
        "ids": [[], [f"o{number}" for number in range(0, 300, 3)]],
    }
    with_matches = 0
    for _ in range(150):
        names = dice.sample(sorted(choices), dice.randrange(4))
        wanted = {name: dice.choice(choices[name]) for name in names}
        found, cursor = [], None
        while cursor or not found:
            page = await listing.Listing(db).ids(OrderFilter.of(**wanted), limit=40, cursor=cursor)
            found.append(page.items)
            cursor = page.next_cursor
        expected = [order["id"] for order in reversed(orders) if matches(order, wanted)]
        assert [id for ids in found for id in ids] == expected, wanted
        with_matches += bool(expected)
    assert with_matches > 75


def test_times_are_read_as_people_mean_them():
    day = OrderFilter.of(since="2026-01-05", until=" 2026-01-05 ")
    assert day.until - day.since == timedelta(days=1, microseconds=-1)
    assert OrderFilter.of(since="2026-01-01T02:00+02:00").since == START
    for ago in ("2h", 7200, timedelta(hours=2)):
        age = datetime.now(UTC) - OrderFilter.of(since=ago).since
        assert timedelta(hours=1.9) < age < timedelta(hours=2.1)


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"since": "2026"}, "since: must be written"),
        ({"since": "2026-01-01T02:00:00 02:00"}, "%2B"),
        ({"until": "999999999d"}, "until: must be written"),
        ({"since": "2026-01-02", "until": "2026-01-01"}, "later than until"),
        ({"error": ""}, "error:"),
        ({"step": "a\0"}, "step:"),
        ({"version": 2**40}, "version:"),
        ({"stauts": "FAILED"}, "stauts:"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(conditions, cause):
    with pytest.raises(Invalid, match=cause):
        OrderFilter.of(**conditions)


async def test_a_page_of_large_orders_ends_early_and_goes_on(database_url, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_BYTES", 25_000)
    app = App()
    flow = app.flow("sale", details=Details)
    async with app.connect(database_url=database_url):
        for id in "abcde":
            await flow.submit({"note": "x" * 10_000}, id=id)
        first = await app.list_orders()
        second = await app.list_orders(cursor=first.next_cursor)
    assert [[order.id for order in page.items] for page in (first, second)] == [[*"edc"], [*"ba"]]
    assert second.next_cursor is None


@pytest.mark.slow
async def test_errors_are_found_and_grouped_by_their_wording(flow, start):
    @flow.step(retry=RetryPolicy(attempts=1), on_exhausted="hold")
    async def label(ctx):
        if ctx.details.note == "rejected":
            raise Reject("No courier goes there")
        if ctx.details.note:
            raise OSError(f"{ctx.details.note} for order {ctx.order_id}")

    notes = ["printer offline"] * 3 + ["bad address", "rejected", ""]
    async with start() as engine, engine.client() as client:
        for number, note in enumerate(notes):
            await flow.submit({"note": note}, id=f"o{number}")
        await engine.run_until_idle()

        async def found(**query):
            answer = await client.get("/api/orders", params=query)
            return [order["id"] for order in answer.json()["items"]]

        assert await found(error="PRINTER", since="1h", limit=2) == ["o2", "o1"]
        assert await found(error="courier") == await found(status="FAILED", step="label") == ["o4"]
        (trouble,) = await list_troubles(engine.db)
        assert (trouble.step, trouble.orders, trouble.stuck) == ("label", 4, 4)
        groups = [await found(**each.filter.given) for each in trouble.wordings]
        assert groups == [["o2", "o1", "o0"], ["o3"]]
