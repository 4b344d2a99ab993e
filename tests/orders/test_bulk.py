import asyncio
import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from orderloom import Conflict, Invalid, Reject, RetryPolicy
from orderloom.orders.client import bulk
from orderloom.orders.client.filters import OrderFilter
from tests.orders.conftest import Details
from tests.support import scripted
from tests.support.waiting import eventually


@pytest.fixture
def broken(flow, calls):
    """The notes for which `label` fails and holds. Mend a cause by taking it out."""
    broken = {"printer offline", "bad address", "declined", "no van"}
    hold = {"retry": RetryPolicy(attempts=1), "on_exhausted": "hold"}

    @flow.step(**hold)
    async def label(ctx):
        calls.append(ctx.idempotency_key)
        if ctx.details.note in broken - {"no van"}:
            raise (Reject if ctx.details.note == "declined" else OSError)(ctx.details.note)

    @flow.step(**hold)
    async def ship(ctx):
        if ctx.details.amount == 2:
            raise OSError("no van")

    return broken


async def submit(engine, flow, note, *ids, amount=1):
    await asyncio.gather(*(flow.submit({"note": note, "amount": amount}, id=id) for id in ids))
    await engine.run_until_idle()


async def standing(engine):
    await engine.run_until_idle()
    orders = (await engine.app.list_orders(limit=500)).items
    return Counter("stuck" if order.needs_attention else order.status for order in orders)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "audited", "outcome"),
    [
        ("retry", "retry_requested", "COMPLETE"),
        ("resolve", "resolve_requested", "COMPLETE"),
        ("cancel", "cancel_requested", "FAILED"),
    ],
)
async def test_an_action_reaches_what_matches_and_is_audited_on_each(
    flow, broken, start, action, audited, outcome
):
    ids = [f"o{number}" for number in range(bulk.BATCH + 5)]
    async with start() as engine:
        await submit(engine, flow, "printer offline", *ids)
        await submit(engine, flow, "bad address", "x", "y")
        broken.clear()
        counted = await engine.app.bulk(action, error="printer", dry_run=True)
        assert (counted.matched, counted.done) == (len(ids), 0)
        assert await standing(engine) == {"stuck": len(ids) + 2}

        done = await engine.app.bulk(action, error="printer", reason="mended", actor="Kim")
        assert (done.state, done.matched, done.done) == ("finished", len(ids), len(ids))
        assert await standing(engine) == {outcome: len(ids), "stuck": 2}
        for id in ids:
            entries = [(e.action, e.message) for e in await engine.audit(id) if e.actor == "Kim"]
            assert entries == [(audited, f"Bulk action {done.id}: mended")]


async def test_only_what_was_counted_and_still_matches_is_touched(flow, broken, start):
    async with start() as engine:
        actions = engine.runtime.orders.bulk
        await submit(engine, flow, "printer offline", "stays", "ends")
        await submit(engine, flow, "printer offline", "moves", amount=2)
        proposal = await actions.propose("resolve", OrderFilter(needs_attention=True), actor="a")
        for id in ("ends", "moves"):
            await engine.resolve(id, "by hand")
        await submit(engine, flow, "printer offline", "comes later")

        done = await actions.finish(await actions.start(proposal.id, actor="a", reason="by hand"))
        assert (done.matched, done.done) == (3, 1)
        assert done.skipped == {
            "It no longer matches the filter": 1,
            "It has moved on since it was counted": 1,
        }
        assert await standing(engine) == {"COMPLETE": 2, "stuck": 2}
        assert await actions.start(proposal.id, actor="b", reason="again") == done


async def test_a_count_that_is_old_or_has_no_filter_starts_nothing(flow, broken, start):
    async with start() as engine:
        actions = engine.runtime.orders.bulk
        with pytest.raises(Invalid, match="Say which orders"):
            await engine.app.bulk("cancel")
        with pytest.raises(Invalid, match="reason"):
            await engine.app.bulk("resolve", flow="sale")
        await submit(engine, flow, "printer offline", "a")
        assert (await engine.app.bulk("cancel", ids=[])).matched == 0
        proposal = await actions.propose("cancel", OrderFilter(flow="sale"), actor="a")
        await engine.advance(3700)
        with pytest.raises(Conflict, match="Count them again"):
            await actions.start(proposal.id, actor="a")
        assert await standing(engine) == {"stuck": 1}


@pytest.mark.slow
async def test_a_locked_order_waits_its_turn_and_a_stop_leaves_it_alone(flow, broken, start):
    async with start() as engine, engine.client() as client:
        await submit(engine, flow, "printer offline", *"abc")
        async with engine.db.transaction() as holder:
            await holder.execute("SELECT FROM orderloom.orders WHERE id = 'a' FOR UPDATE")
            request = {"action": "cancel", "filter": {"step": "label"}}
            counted = await client.post("/api/bulk-actions", json=request | {"dry_run": True})
            started = await client.post("/api/bulk-actions", json=request)
            assert (counted.status_code, started.status_code) == (200, 202)
            path = f"/api/bulk-actions/{started.json()['id']}"

            async def has_done_the_others():
                return (await client.get(path)).json()["done"] == 2

            await eventually(has_done_the_others)
            stopped = (await client.post(f"{path}/stop")).json()
        assert (stopped["state"], stopped["matched"], stopped["done"]) == ("stopped", 3, 2)
        assert (await client.get("/api/bulk-actions")).json()["items"] == [stopped]
        assert await standing(engine) == {"FAILED": 2, "stuck": 1}


async def test_a_cancel_that_deadlocks_with_a_childs_end_is_tried_again(
    orderloom_app, flow, broken, db
):
    async with orderloom_app.connect(database_url=db.url):
        for id in ("parent", "child"):
            await flow.submit({}, id=id)
        await db.execute("UPDATE orderloom.orders SET parent = 'parent' WHERE id = 'child'")
        lock = "SELECT FROM orderloom.orders WHERE id = $1 FOR UPDATE"
        waits = """SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'"""
        # On a slow machine the server may end this transaction and not the other.
        with suppress(asyncpg.DeadlockDetectedError):
            async with db.transaction() as ending:
                await ending.execute(lock, "child")
                cancelling = asyncio.create_task(orderloom_app.bulk("cancel", ids=["parent"]))
                await eventually(lambda: db.fetchval(waits))
                await ending.execute(lock, "parent")
        assert (await cancelling).done == 1


@pytest.mark.slow
async def test_a_retry_ends_only_the_timers_that_the_filter_names(flow, broken, add_step, start):
    add_step("ask_for_review", after=timedelta(days=14))
    async with start() as engine:
        await submit(engine, flow, "fine", "asleep")
        await submit(engine, flow, "printer offline", "stuck")
        await flow.submit({}, id="later", start_at=datetime.now(UTC) + timedelta(days=30))
        done = await engine.app.bulk("retry", flow="sale")
        assert (done.done, list(done.skipped.values())) == (1, [2])
        assert await standing(engine) == {"stuck": 1, "IN_PROGRESS": 1, "SCHEDULED": 1}
        for wanted in ({"step": "ask_for_review"}, {"status": "SCHEDULED"}, {"ids": ["later"]}):
            assert (await engine.app.bulk("retry", **wanted)).done == 1
            await engine.run_until_idle()
        assert await standing(engine) == {"stuck": 1, "COMPLETE": 2}


async def test_a_failed_order_is_rerun_once_with_new_keys(flow, broken, start, calls):
    async with start() as engine, engine.client() as client:
        await submit(engine, flow, "declined", "a", "b")
        await submit(engine, flow, "", "fine")
        broken.clear()
        answers = await asyncio.gather(*(client.post("/api/orders/a/rerun") for _ in range(4)))
        assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 201]
        (new_id,) = {answer.json()["id"] for answer in answers}
        assert (await client.post("/api/orders/fine/rerun")).status_code == 409

        done = await engine.app.bulk("rerun", flow="sale")
        assert (done.matched, done.done) == (2, 1)
        assert done.skipped == {"The order has already been rerun": 1}
        assert await standing(engine) == {"FAILED": 2, "COMPLETE": 3}
        rerun = await engine.app.get(new_id)
        assert (rerun.rerun_of, rerun.details["note"]) == ("a", "declined")
        assert len(set(calls)) == len(calls) == 5
        assert (await engine.audit("a"))[-1].message == f"As {new_id}"


async def test_an_order_that_cannot_be_read_holds_up_no_other(flow, broken, start):
    async with start() as engine:
        await submit(engine, flow, "printer offline", *"abc")
        await engine.db.execute("UPDATE orderloom.orders SET progress = '{}' WHERE id = 'b'")
        done = await engine.app.bulk("retry", needs_attention=True)
        assert (done.state, done.done, list(done.skipped.values())) == ("finished", 2, [1])


async def test_a_rerun_of_a_parent_and_its_child_runs_the_child_once(
    orderloom_app, flow, broken, start
):
    basket = orderloom_app.flow("basket", details=Details)

    @basket.children(flow)
    def parcels(ctx):
        return {"only": ctx.details}

    async with start() as engine:
        await submit(engine, basket, "declined", "p")
        broken.clear()
        done = await engine.app.bulk("rerun", status="FAILED")
        assert (done.matched, done.done) == (2, 1)
        assert await standing(engine) == {"FAILED": 2, "COMPLETE": 2}
        (child,) = (await engine.app.list_orders(parent="p")).items
        assert (child.flow, child.status) == ("sale", "FAILED")


@pytest.mark.slow
@pytest.mark.parametrize(("top", "reruns"), [("declined", 0), ("fine", 1)])
async def test_a_grandchild_is_rerun_only_if_the_whole_order_stands(
    orderloom_app, flow, broken, start, top, reruns
):
    box, basket = (orderloom_app.flow(name, details=Details) for name in ("box", "basket"))
    box.children(flow, name="items", on_failure="continue")(lambda ctx: {"1": {"note": "declined"}})
    boxes = basket.children(box, name="boxes")(lambda ctx: {"1": ctx.details})
    boxes.undo(lambda ctx: None)

    @basket.step
    async def pay(ctx):
        if ctx.details.note == "declined":
            raise Reject("no money")

    async with start() as engine:
        await submit(engine, basket, top, "p")
        done = await engine.app.bulk("rerun", flow="sale")
        assert (done.matched, done.done) == (1, reruns)


@pytest.mark.slow
async def test_an_action_outlives_the_command_that_started_it(cluster):
    ids = [f"o{number}" for number in range(3 * bulk.BATCH)]
    for id in ids:
        await cluster.submit(id, flow=scripted.paying)
    run = cluster.processes.run
    counted = json.loads(
        (await run("orders", "cancel", "--since", "1h", "--dry-run", "--json")).stdout
    )
    assert (counted["matched"], counted["done"]) == (len(ids), 0)
    assert (await run("orders", "cancel", "--flow", "paying")).returncode == 1
    assert (await run("orders", "cancel", "--yes")).returncode == 2

    async def cancels():
        rows = await cluster.db.fetch("SELECT order_number FROM orderloom.audit WHERE message > ''")
        return [row[0] for row in rows]

    async def is_waiting():
        return await cluster.db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted")

    assert await cancels() == []
    async with cluster.db.transaction() as holder:
        # The command is killed inside a batch, after its orders have had their commands.
        await holder.execute(
            "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "PERFORM pg_advisory_xact_lock(7); RETURN NEW; END $$; "
            "CREATE TRIGGER pause BEFORE UPDATE ON orderloom.bulk_actions FOR EACH ROW "
            f"WHEN (NEW.done > {bulk.BATCH}) EXECUTE FUNCTION pause()"
        )
    async with cluster.db.transaction() as holder:
        await holder.execute("SELECT pg_advisory_xact_lock(7)")
        command = cluster.processes.start("orders", "cancel", "--flow", "paying", "--yes")
        await eventually(is_waiting, timeout=60)
        command.popen.kill()
    assert len(await cancels()) == bulk.BATCH

    cluster.processes.start("serve", "--only", "dispatcher,processor")
    for id in ids:
        assert (await cluster.ended(id)).failure.reason == "cancelled"
    assert Counter(Counter(await cancels()).values()) == {1: len(ids)}

    one = json.loads((await run("orders", "rerun", "o1", "--json")).stdout)
    assert (one["rerun_of"], one["matched"], one["done"]) == ("o1", 1, 1)
    several = await run("orders", "rerun", "o1", "o2", "unknown", "--json")
    assert (several.returncode, json.loads(several.stdout)["done"]) == (1, 1)
