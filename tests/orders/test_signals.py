import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from pydantic import BaseModel

from orderloom import Conflict, Invalid, KeepWaiting, RetryAfter
from orderloom.orders.definition.desk import Sending
from tests.support.waiting import eventually


class Cart(BaseModel):
    cart: str


class Paid(BaseModel):
    amount: Decimal


@pytest.fixture
def paid(flow, calls):
    """The flow waits for `go`, learns its payment's id, and then waits for `paid` under that id."""

    @flow.step(signal="go")
    async def authorise(ctx) -> str:
        return f"pay-{ctx.order_id}"

    paid = flow.signal("paid", Paid, key=lambda ctx: ctx.result(authorise))

    @flow.step(signal=paid, signal_timeout=900)
    async def confirm(ctx):
        calls.append(ctx.received(paid))

    return paid


async def authorised(engine, flow, order_id):
    await flow.submit({}, id=order_id)
    await engine.app.signal(order_id, "go")
    await engine.run_until_idle()
    return await engine.app.get(order_id)


async def unclaimed(engine):
    return [each.key for each in (await engine.runtime.orders.unclaimed.page()).items]


async def test_a_body_is_checked_and_reaches_the_step_as_its_model(flow, paid, calls, start):
    async with start() as engine:
        order = await authorised(engine, flow, "o")
        assert (order.waiting_until - order.updated_at).total_seconds() == pytest.approx(900, abs=5)
        for send in (
            engine.app.signal("o", "paid", {"amount": "much"}),
            paid.send({"amount": "much"}, key="pay-o"),
            paid.send({"amount": "much"}, key="nobody's"),
        ):
            with pytest.raises(Invalid, match="amount"):
                await send
        assert (await paid.send(Paid(amount="0.10"), key="pay-o")).id == "o"
        await engine.run_until_idle()
        assert await unclaimed(engine) == []
    assert calls == [Paid(amount="0.10")]


async def test_the_model_of_another_flows_signal_refuses_nothing(orderloom_app, flow, paid, start):
    other = orderloom_app.flow("other", details=flow.details_model)
    other.step(name="confirm", signal="paid")(lambda ctx: None)
    async with start() as engine:
        await other.submit({}, id="o")
        await engine.app.signal("o", "paid", "anything")


async def test_one_that_comes_early_or_twice_is_kept_and_used_once(flow, paid, calls, start):
    async with start() as engine:
        for _ in range(2):
            assert await paid.send(Paid(amount=1), key="pay-o", idempotency_key="hook") is None
        with pytest.raises(Invalid, match="another body"):
            await paid.send(Paid(amount=2), key="pay-o", idempotency_key="hook")
        assert await unclaimed(engine) == ["pay-o"]
        assert (await authorised(engine, flow, "o")).status == "COMPLETE"
        assert (await paid.send(Paid(amount=1), key="pay-o", idempotency_key="hook")).id == "o"
        assert await unclaimed(engine) == []
    assert calls == [Paid(amount=1)]


@pytest.mark.slow
async def test_one_that_nobody_claims_is_kept_for_seven_days(flow, paid, start):
    async with start() as engine:
        await paid.send(Paid(amount=1), key="pay-late")
        await engine.advance(timedelta(days=1))
        await paid.send(Paid(amount=1), key="pay-in-time")
        await engine.advance(timedelta(days=6, hours=1))
        await engine.runtime.orders.unclaimed.tidy()
        assert await engine.db.fetchval("SELECT count(*) FROM orderloom.kept_signals") == 1
        assert (await authorised(engine, flow, "in-time")).status == "COMPLETE"
        assert (await authorised(engine, flow, "late")).waiting_for == "paid"


async def test_a_key_counts_from_when_it_is_known_however_long_its_step_is_away(
    flow, add_step, start
):
    confirmed = flow.signal("confirmed", dict, key=lambda ctx: ctx.details.note)
    add_step("confirm", signal=confirmed)
    async with start() as engine:
        await flow.submit({"note": "k"}, id="o", start_at=datetime.now(UTC) + timedelta(days=30))
        assert (await confirmed.send({}, key="k")).id == "o"
        await engine.advance(timedelta(days=31))
        assert (await engine.app.get("o")).status == "COMPLETE"


@pytest.mark.slow
async def test_senders_that_race_the_key_are_never_missed(flow, paid, calls, start):
    async def race(number):
        await flow.submit({}, id=f"o{number}")
        await engine.app.signal(f"o{number}", "go")
        await asyncio.sleep(number / 1000)
        await paid.send(Paid(amount=number), key=f"pay-o{number}")

    async with start() as engine:
        await asyncio.gather(*map(race, range(60)))
        await engine.run_until_idle()
    assert sorted(each.amount for each in calls) == list(range(60))


async def test_a_sender_with_an_old_snapshot_is_delivered_all_the_same(flow, paid, calls, start):
    async with start() as engine, engine.db.connection() as sender:
        async with sender.transaction(isolation="repeatable_read"):
            await sender.execute("SELECT")
            await authorised(engine, flow, "o")
            assert await paid.send(Paid(amount=1), key="pay-o", db=sender) is None
        await engine.runtime.orders.unclaimed.tidy()
        await engine.run_until_idle()
    assert calls == [Paid(amount=1)]


async def test_a_signal_or_a_cancel_joins_the_callers_transaction(flow, paid, calls, start):
    async with start() as engine:
        await authorised(engine, flow, "o")
        with psycopg.connect(engine.database_url) as db:
            paid.send(Paid(amount=1), order_id="o", db=db)
            engine.app.cancel("o", db=db)
            with pytest.raises(Conflict):
                engine.app.signal("o", "paid", {"amount": 2}, db=db)
            db.rollback()
            engine.app.signal("o", "paid", {"amount": 3}, db=db)
        await engine.run_until_idle()
    assert calls == [Paid(amount=3)]


@pytest.mark.slow
async def test_a_signal_that_no_step_can_use_is_refused(flow, add_step, start):
    add_step("first", signal="go")
    add_step("second", signal="paid", signal_timeout=60)
    async with start() as engine:
        await flow.submit({}, id="o")
        await engine.app.signal("o", "go")
        await engine.run_until_idle()
        with pytest.raises(Conflict, match="is over"):
            await engine.app.signal("o", "go")
        # No node looks at the order, as when all are busy, and its deadline passes.
        await engine.db.execute("UPDATE orderloom.orders SET due_at = NULL")
        await engine.advance(70)
        assert (await engine.app.get("o")).waiting_for == "paid"
        with pytest.raises(Conflict, match="is over"):
            await engine.app.signal("o", "paid")


async def test_a_signal_meant_for_one_wait_never_reaches_a_later_one(flow, add_step, start):
    add_step("first", signal="approve")
    add_step("second", signal="approve")
    async with start() as engine:
        await flow.submit({}, id="o")
        send = engine.runtime.orders.commands.send
        await send(Sending("approve", order_id="o", step="first"))
        await engine.run_until_idle()
        with pytest.raises(Conflict):
            await send(Sending("approve", order_id="o", step="first"))
        assert (await engine.app.get("o")).current_step == "second"


async def test_a_wait_that_runs_out_can_go_on(flow, add_step, calls, start):
    @flow.step(signal="edit", signal_timeout=1800, on_timeout="continue")
    async def grace(ctx):
        raise KeepWaiting

    grace.undo(lambda ctx: calls.append(f"undo grace of {ctx.order_id}"))
    add_step("ship", signal="go")
    async with start() as engine:
        for order_id in ("quiet", "edited"):
            await flow.submit({}, id=order_id)
        await engine.advance(1000)
        await engine.app.signal("edited", "edit")
        await engine.advance(900)
        orders = [await engine.app.get(each) for each in ("quiet", "edited")]
        assert [(each.current_step, each.steps[0].skipped) for each in orders] == [
            ("ship", True),
            ("ship", False),
        ]
        for order in orders:
            await engine.app.cancel(order.id)
        await engine.run_until_idle()
    assert calls == ["undo grace of edited"]


async def test_a_key_that_an_amendment_has_replaced_no_longer_reaches_the_order(
    flow, add_step, start
):
    paid = flow.signal("paid", int, key=lambda ctx: ctx.details.amount)
    flow.step(name="correct")(lambda ctx: ctx.amend({"amount": int(ctx.order_id)}))
    add_step("confirm", signal=paid)
    async with start() as engine:
        for order_id in "12":
            await flow.submit({"amount": 2}, id=order_id)
        await engine.run_until_idle()
        assert [(await paid.send(0, key=key)).id for key in (2, 1)] == ["2", "1"]


@pytest.mark.slow
async def test_orders_that_share_a_key_get_a_signal_each(flow, start):
    paid = flow.signal("paid", int, key=lambda ctx: "shared")

    @flow.step(signal=paid, after=60)
    async def confirm(ctx):
        raise RetryAfter(3600)

    async def send(*numbers):
        return [(await paid.send(n, key="shared", idempotency_key=str(n))).id for n in numbers]

    async with start() as engine:
        for order_id in "abc":
            await flow.submit({}, id=order_id)
        assert await send(1, 1, 2) == ["a", "a", "b"]
        await engine.advance(61)
        assert await send(3, 2, 4) == ["c", "b", "a"]


async def test_keys_use_up_none_of_the_servers_few_locks(flow, add_step, start):
    add_step("confirm", signal=flow.signal("paid", int, key=lambda ctx: ctx.order_id))
    held = "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()"
    async with start() as engine, engine.app.transaction() as db:
        await flow.submit({}, db=db)
        before = await db.fetchval(held)
        for _ in range(50):
            await flow.submit({}, db=db)
        assert await db.fetchval(held) < before + 25


async def test_an_order_waits_for_a_sender_of_its_key_to_commit(flow, add_step, start):
    paid = flow.signal("paid", int, key=lambda ctx: ctx.order_id)
    add_step("confirm", signal=paid)
    async with start() as engine:
        async with engine.app.transaction() as db:
            await paid.send(1, key="o", db=db)
            submitting = asyncio.create_task(flow.submit({}, id="o"))
            assert not (await asyncio.wait([submitting], timeout=0.3))[0]
        await submitting
        assert await unclaimed(engine) == []


async def test_a_step_that_amends_its_own_key_keeps_waiting_under_the_new_one(flow, start):
    moved = flow.signal("moved", int, key=lambda ctx: ctx.details.amount)

    @flow.step(signal=moved)
    async def follow(ctx):
        ctx.amend({"amount": ctx.received(moved)})
        raise KeepWaiting

    async with start() as engine:
        await flow.submit({}, id="o")
        await moved.send(3, key=2)
        await moved.send(2, key=1)
        await engine.run_until_idle()
        assert (await engine.app.get("o")).details["amount"] == 3
        assert await moved.send(4, key=1) is None


@pytest.fixture
def by_cart(orderloom_app):
    """Orders of one cart share their signal's key."""
    flow = orderloom_app.flow("cart", details=Cart, keep=timedelta(days=30))
    paid = flow.signal("paid", Paid, key=lambda ctx: ctx.details.cart)
    flow.step(name="confirm", signal=paid, signal_timeout=900)(lambda ctx: None)
    flow.step(name="ship", signal="packed")(lambda ctx: None)
    return flow, paid


@pytest.mark.slow
@pytest.mark.parametrize("earlier", ["timed out", "past the step", "complete"])
async def test_an_early_one_is_kept_though_another_order_has_had_its_key(by_cart, start, earlier):
    flow, paid = by_cart
    async with start() as engine:
        await flow.submit({"cart": "c"}, id="old")
        if earlier != "timed out":
            await paid.send(Paid(amount=1), key="c", idempotency_key="first")
        if earlier == "complete":
            await engine.app.signal("old", "packed")
        await engine.advance(1000)
        assert await paid.send(Paid(amount=1), key="c", idempotency_key="second") is None
        await flow.submit({"cart": "c"}, id="new")
        await engine.advance(1000)
        assert (await engine.app.get("new")).waiting_for == "packed"


@pytest.mark.slow
@pytest.mark.parametrize("gone", ["erased", "pruned"])
async def test_a_repeat_is_known_after_its_order_is_gone(by_cart, start, gone):
    flow, paid = by_cart

    async def is_erased():
        return not await engine.db.fetch("TABLE orderloom.signal_keys")

    async with start() as engine:
        await flow.submit({"cart": "c"}, id="old")
        await paid.send(Paid(amount=1), key="c", idempotency_key="hook")
        await engine.app.signal("old", "packed")
        await engine.advance(timedelta(days=31 if gone == "pruned" else 0))
        if gone == "erased":
            await engine.app.erase(order_id="old")
        await eventually(is_erased)
        for id in ("kept for it", "sent to it"):
            await paid.send(Paid(amount=1), key="c", idempotency_key="hook")
            assert await unclaimed(engine) == []
            await flow.submit({"cart": "c"}, id=id)
        await engine.run_until_idle()
        assert (await engine.app.get("kept for it")).waiting_for == "paid"
