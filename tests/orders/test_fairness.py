"""Trouble with one flow or tenant costs the others only their share of the slots."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from orderloom.cluster.nodes import Node
from orderloom.orders.client.submission import Submission
from orderloom.orders.dispatch import survey
from orderloom.orders.dispatch.stranded import Stranded
from orderloom.orders.store.transitions import OrderStore
from orderloom.roles.node import running_node
from tests.orders import busy
from tests.orders.conftest import Details
from tests.support.waiting import eventually


@pytest.fixture
async def orders(processes, database_url):
    processes.settings["app"] = busy.APP
    async with busy.app.connect(database_url=database_url) as runtime:
        yield runtime.orders


def began(processes):
    return [entry["id"] for entry in busy.read_record(processes.folder, "began")]


async def submit_all(orders, flow, jobs):
    for start in range(0, len(jobs), 1000):
        await orders.submit_many(flow, [Submission(job) for job in jobs[start : start + 1000]])


@pytest.mark.slow
async def test_a_healthy_flow_gets_the_next_slot_that_a_hanging_one_frees(processes, orders):
    await submit_all(orders, busy.hanging, [{}] * 150)
    await processes.serve("dispatcher,processor")
    # By now both steps and undos hang.
    await eventually(lambda: len(began(processes)) >= 100)
    await busy.plain.submit({}, id="healthy")
    before = len(began(processes))

    assert (await orders.get("healthy", wait=60)).status == "COMPLETE"
    # It may start in one batch with the other 49 that get a slot, or just miss that batch.
    assert began(processes).index("healthy") < before + 100


@pytest.mark.slow
async def test_threads_that_hang_past_their_timeout_give_their_slots_up(processes, orders):
    await submit_all(orders, busy.threads, [{}] * 50)
    await processes.serve("dispatcher,processor")
    await eventually(lambda: len(began(processes)) == 50)
    await submit_all(orders, busy.plain, [{"gate": "never"}] * 50)
    await eventually(lambda: len(began(processes)) == 100)


@pytest.mark.slow
async def test_priority_and_other_tenants_go_ahead_of_a_large_backlog(processes, orders):
    await submit_all(orders, busy.plain, [{"who": "flood", "gate": "open"}] * 2000)
    jobs = [{"who": str(number % 1000), "gate": "open"} for number in range(3000)]
    await submit_all(orders, busy.plain, jobs)
    await processes.serve("dispatcher,processor", concurrency=1)
    await eventually(lambda: began(processes))
    await busy.plain.submit({"who": "flood"}, id="express", priority=1)
    await busy.plain.submit({"who": "newcomer"}, id="newcomer")
    (processes.folder / "open").touch()

    for order_id in ("newcomer", "express"):
        assert (await orders.get(order_id, wait=100)).status == "COMPLETE"
    record = busy.read_record(processes.folder, "began")
    assert began(processes).index("newcomer") <= 3
    assert next(entry["id"] for entry in record[1:] if entry["who"] == "flood") == "express"


async def test_priority_goes_first_and_then_age(orderloom_app, flow, calls, db):
    @flow.step
    async def note(ctx):
        calls.append(ctx.order_id)

    async with orderloom_app.connect(database_url=db.url) as runtime:
        for order_id, priority in zip("abcdef", (0, -1, 5, 0, 5, 1), strict=True):
            await flow.submit({}, id=order_id, priority=priority)
        async with running_node(runtime, ["dispatcher", "processor"], concurrency=1):
            await orderloom_app.get("b", wait=30)
    assert "".join(calls) == "cefadb"


async def test_a_flood_keeps_only_its_share_of_the_slots(orderloom_app, calls, db):
    async def hold(ctx):
        calls.append(ctx.details.note)
        await asyncio.Event().wait()

    shared = orderloom_app.flow("shared", details=Details, fair_by=lambda details: details.note)
    other = orderloom_app.flow("other", details=Details)
    shared.step(hold)
    other.step(hold)
    async with orderloom_app.connect(database_url=db.url) as runtime:
        for flow, note in ((shared, "flood"), (shared, "small"), (other, "other")):
            await submit_all(runtime.orders, flow, [{"note": note}] * 30)
        async with running_node(runtime, ["dispatcher", "processor"], concurrency=12, drain=False):
            await eventually(lambda: len(calls) == 12)
    assert Counter(calls) == {"flood": 3, "small": 3, "other": 6}


async def test_undos_that_always_hang_hold_up_no_new_order_of_their_flow(flow, start):
    @flow.step(retry=busy.ONCE)
    async def charge(ctx):
        assert ctx.details.amount

    @charge.undo(timeout=0.1, retry=busy.ONCE)
    async def refund(ctx):
        await asyncio.Event().wait()

    async with start(concurrency=2) as engine:
        stuck = [await flow.submit({"amount": 0}) for _ in range(6)]
        await engine.app.get(stuck[-1].id, wait=30)
        healthy = await flow.submit({})
        assert (await engine.app.get(healthy.id, wait=30)).status == "COMPLETE"


async def test_orders_given_in_advance_are_recalled_from_a_node_that_turns_slow(
    orderloom_app, flow, add_step, db
):
    add_step("a")
    slow = Node(db, name="slow", roles=[], plans=[flow.plan_id], capacity=6, timeout=1000)
    await slow.beat()

    async def holds(count):
        held = "SELECT count(*) FROM orderloom.orders WHERE processing_node IS NOT NULL"
        return await db.fetchval(held) == count

    async with orderloom_app.connect(database_url=db.url) as runtime:
        for order_id in "abcdefgh":
            await flow.submit({}, id=order_id)
        async with running_node(runtime, ["dispatcher"]):
            await eventually(lambda: holds(6))
            await db.execute("UPDATE orderloom.nodes SET capacity = 2 WHERE name = 'slow'")
            await eventually(lambda: holds(2))
        assert (await runtime.orders.audit("c")).items[-1].action == "recalled"
    queue = await db.fetch("SELECT id FROM orderloom.orders WHERE fence = 0 ORDER BY due_at")
    assert "".join(row["id"] for row in queue) == "cdefgh"


@pytest.mark.slow
async def test_an_order_whose_transaction_commits_late_is_not_overlooked(flow, add_step, start):
    add_step("a")
    async with start() as engine:
        async with engine.app.transaction() as connection:
            await flow.submit({}, id="late", db=connection)
            await engine.app.get((await flow.submit({})).id, wait=30)
        assert (await engine.app.get("late", wait=30)).status == "COMPLETE"


async def test_sweeps_read_only_due_queues_and_reach_all_of_them(orderloom_app, db, monkeypatch):
    monkeypatch.setattr(survey, "MOST_QUEUES", 4)
    flow = orderloom_app.flow("shared", details=Details, fair_by=lambda details: details.amount)
    flow.step(name="a")(lambda ctx: None)
    await Node(db, name="idle", roles=[], plans=[flow.plan_id], capacity=9, timeout=99).beat()
    async with orderloom_app.connect(database_url=db.url):
        tomorrow = await db.now() + timedelta(days=1)
        for number in range(40):
            await flow.submit(
                {"amount": number}, id=str(number), start_at=tomorrow if number % 4 else None
            )
    surveyor = survey.Surveyor(db)
    sweeps = [(await surveyor.sweep({})).readings for _ in range(3)]
    assert [len(readings) for readings in sweeps] == [4, 4, 2]
    found = [order[2] for readings in sweeps for each in readings for order in each.orders]
    assert sorted(map(int, found)) == list(range(0, 40, 4))


async def test_sleeping_orders_that_were_flagged_as_stranded_sleep_on(
    orderloom_app, flow, add_step, calls, db
):
    add_step("a")
    add_step("b", after=3600)
    other = Node(db, name="other", roles=["processor"], plans=["another"], capacity=1, timeout=999)
    await other.beat()

    async def orders():
        return [await orderloom_app.get(order_id) for order_id in ("later", "timer")]

    async def have(**fields):
        return all(
            getattr(order, name) == fields[name] for order in await orders() for name in fields
        )

    async with orderloom_app.connect(database_url=db.url, node_timeout=30) as runtime:
        await flow.submit({}, id="later", start_at=await db.now() + timedelta(days=1))
        await flow.submit({}, id="timer")
        async with running_node(runtime, ["dispatcher", "processor"]):
            await eventually(lambda: have(operation="wait"))
        before = [order.waiting_until for order in await orders()]
        stranded = Stranded(db, OrderStore(db, runtime.wakeups), patience=0)
        await stranded.flag_and_rest()
        await stranded.flag_and_rest()
        assert await have(needs_attention=True)
        async with running_node(runtime, ["dispatcher", "processor"]):
            await eventually(lambda: have(needs_attention=False, operation="wait"))
        assert [order.waiting_until for order in await orders()] == before
    assert calls == ["a"]
