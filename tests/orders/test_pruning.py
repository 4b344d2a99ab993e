import asyncio
import json
from datetime import timedelta
from typing import Annotated

import asyncpg
import pytest
from pydantic import BaseModel

from benchmarks.apps import kept
from benchmarks.pruning import bytes_per_order
from orderloom import App, Conflict, Lookup, NotFound, One, OrderProgress, Reject, Sum
from orderloom.importing.files import ImportedOrder
from orderloom.importing.submitting import Import
from orderloom.orders.client import pruning
from orderloom.orders.client.census import take_census
from orderloom.orders.definition.desk import Submission
from orderloom.views.projection.forgetting import forget_deleted
from orderloom.views.reconcile.source_check import SourceCheck
from tests.orders.conftest import Details
from tests.support.waiting import eventually

DAY = 86400


class Topic(BaseModel):
    title: str


class Row(BaseModel):
    note: str | None
    status: str | None


@pytest.fixture
def flow(orderloom_app):
    flow = orderloom_app.flow("sale", details=Details, keep=timedelta(days=1))

    @flow.step(signal="paid", when=lambda ctx: ctx.details.note.startswith("wait"))
    async def pay(ctx): ...

    @flow.step
    async def ship(ctx):
        if ctx.details.note.startswith("fail"):
            raise Reject(ctx.details.note)

    orderloom_app.source("topic", types=["Topic.v1"])(Topic)

    @orderloom_app.view()
    def sales(
        details: Annotated[Details | None, One(flow.Details)],
        progress: Annotated[OrderProgress | None, One(flow.Progress)],
        topic: Annotated[Topic | None, Lookup(via="details.note")],
    ) -> Row:
        return Row(note=details and details.note, status=progress and progress.status)

    return flow


async def ids(engine):
    return {order.id for order in (await engine.app.list_orders(limit=500)).items}


async def tables_that_hold(db, text):
    tables = await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'orderloom'")
    search = "SELECT count(*) FROM orderloom.{} AS whole WHERE strpos(whole::text, $1) > 0"
    return {name for (name,) in tables if await db.fetchval(search.format(name), text)}


async def test_orders_go_that_long_after_their_end_and_leave_the_views(flow, start, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    old = {"a": "", "b": "", "c": "", "d": "fail"}
    async with start() as engine:
        app, views = engine.app, engine.runtime.views
        for id, note in (old | {"late": "wait", "open": "wait"}).items():
            await flow.submit({"note": note}, id=id)
        await engine.advance(DAY - 600)
        await app.signal("late", "paid")
        assert sum((await app.prune(dry_run=True)).values()) == 0
        await engine.advance(1200)

        assert await ids(engine) == {"late", "open"}
        with pytest.raises(NotFound):
            await app.get("a")
        assert (await take_census(engine.db)).count() == 2
        assert [row["key"] for row in (await app.rows("sales")).items] == ["late", "open"]
        found = await views.reconcile("sales", sample=None)
        assert found.drift == 0
        await views.rebuilds.start("sales")
        await engine.run_until_idle()
        await views.promote("sales")
        assert [row["key"] for row in (await app.rows("sales")).items] == ["late", "open"]


@pytest.mark.slow
async def test_nothing_is_left_of_a_pruned_order_but_its_deletions(flow, start):
    async with start() as engine:
        await flow.submit({"note": "wait, zebra"}, id="giraffe-1", idempotency_key="zebra")
        await flow.submit({"note": "fail, zebra"}, id="giraffe-2")
        await engine.app.signal("giraffe-1", "paid", {"by": "zebra"})
        await engine.run_until_idle()
        assert {"signals", "audit", "log"} <= await tables_that_hold(engine.db, "zebra")
        await engine.advance(DAY + 1)
        await engine.advance(DAY + 1)

        await engine.runtime.log.compact(DAY)
        assert await tables_that_hold(engine.db, "zebra") == set()
        assert await engine.db.fetchval("SELECT count(*) FROM orderloom.audit") == 0
        assert (
            await engine.db.fetchval("SELECT count(*) FROM orderloom.log WHERE payload > ''") == 0
        )

        assert await tables_that_hold(engine.db, "giraffe") == {
            "log",
            "view_1_parts",
            "view_1_links",
        }
        views = engine.runtime.views
        generation = await views.registry.live("sales")

        async def is_forgotten():
            await forget_deleted(views.writers, generation, ["sale.Details", "sale.Progress"], 0)
            return await tables_that_hold(engine.db, "giraffe") == {"log"}

        await eventually(is_forgotten)


async def test_an_id_or_a_key_never_makes_a_second_order(flow, start):
    async with start() as engine, engine.client() as client:
        await flow.submit({}, id="a")
        await flow.submit({}, idempotency_key="k")
        await engine.advance(DAY + 1)
        assert await ids(engine) == set()

        for repeat in ({"id": "a"}, {"idempotency_key": "k"}, {"id": "b", "idempotency_key": "k"}):
            with pytest.raises(Conflict, match="pruned"):
                await flow.submit({}, **repeat)
        assert (await client.put("/api/orders/a", json={})).status_code == 409
        async with engine.app.transaction() as db:
            with pytest.raises(Conflict):
                await flow.submit({}, id="a", db=db)
            await flow.submit({}, id="k", idempotency_key="a", db=db)
        await engine.run_until_idle()
        assert await ids(engine) == {"k"}
        assert [row["key"] for row in (await engine.app.rows("sales")).items] == ["k"]

        names = [("a", "shared"), ("new", "shared"), ("twice", None), ("twice", None)]
        batch = [Submission({}, *each) for each in names]
        refused, *taken = await engine.runtime.orders.submit_many(flow, batch)
        assert isinstance(refused, Conflict)
        assert [(each.order.id, each.created) for each in taken] == [
            ("new", True),
            ("twice", True),
            ("twice", False),
        ]


class Tally(BaseModel):
    amount: int


async def test_a_total_loses_what_is_pruned_and_keeps_no_trace_of_it(orderloom_app, flow, start):
    @orderloom_app.view()
    def by_note(amount: Annotated[int, Sum(flow.Details, "amount", by="note")]) -> Tally:
        return Tally(amount=amount)

    async with start() as engine:
        await flow.submit({"note": "mug", "amount": 5}, id="giraffe")
        await engine.advance(DAY / 2)
        await flow.submit({"note": "mug", "amount": 2})
        await engine.advance(DAY / 2 + 1)
        views = engine.runtime.views

        async def is_forgotten():
            for generation in await views.registry.all():
                await forget_deleted(
                    views.writers, generation, ["sale.Details", "sale.Progress"], 0
                )
            return await tables_that_hold(engine.db, "giraffe") == {"log"}

        await eventually(is_forgotten)
        assert (await views.row("by_note", "mug")).row["amount"] == 2
        assert (await views.reconcile("by_note", sample=None)).drift == 0


async def test_a_file_that_is_imported_again_adds_no_pruned_order(flow, start):
    async with start() as engine:
        orders = [ImportedOrder(line=1, details={"amount": 2}, key="A17")]
        for counts in ((1, 0), (0, 1)):
            tally = await Import(engine.db, engine.runtime.orders, flow).submit(orders)
            assert (tally.accepted, tally.already_imported) == counts
            await engine.advance(DAY + 1)
            assert await ids(engine) == set()


@pytest.fixture
async def quiet(database_url):
    """A flow that keeps nothing, with no worker. `add` stores an order in any status."""
    app = App()
    flow = app.flow("sale", details=Details, keep=0)
    async with app.connect(database_url=database_url) as runtime:

        async def add(id, *, to=flow, status="COMPLETE", parent=None):
            await to.submit({}, id=id)
            await runtime.db.execute(
                "UPDATE orderloom.orders SET status = $2, parent = $3, due_at = NULL WHERE id = $1",
                *(id, status, parent),
            )

        yield app, flow, runtime.db, add


async def test_a_repeat_that_meets_the_prune_makes_no_order(quiet):
    app, flow, db, add = quiet
    await add("a")

    def waiting(count):
        async def check():
            return await db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted") == count

        return eventually(check)

    async def repeat():
        async with app.transaction() as connection:
            await flow.submit({}, id="a", db=connection)

    async with db.transaction() as holder:
        # The prune has deleted the order when it comes to wait for this row.
        await holder.execute("INSERT INTO orderloom.pruned_counts VALUES ('sale', 'COMPLETE', 0)")
        pruning = asyncio.create_task(app.prune())
        await waiting(1)
        repeating = asyncio.create_task(repeat())
        await waiting(2)
    assert await pruning == {"sale": 1}
    with pytest.raises(Conflict, match="pruned"):
        await repeating


async def test_a_snapshot_from_before_the_prune_makes_no_second_order(quiet):
    app, flow, db, add = quiet
    async with db.connection() as connection, connection.transaction(isolation="repeatable_read"):
        await flow.submit({}, id="new", db=connection)
        await add("a")
        await app.prune()
        await connection.execute("SAVEPOINT repeat")
        with pytest.raises(asyncpg.SerializationError):
            await flow.submit({}, id="a", db=connection)
        await connection.execute("ROLLBACK TO repeat")
    assert [row["id"] for row in await db.fetch("SELECT id FROM orderloom.orders")] == ["new"]
    assert await db.fetchval("SELECT count(*) FROM orderloom.pruned_names") == 1


async def test_what_an_unfinished_order_started_is_kept_and_so_are_other_flows(quiet):
    app, _, db, add = quiet
    await add("for ever", to=app.flow("refund", details=Details))
    await add("parent", status="ROLLING_BACK")
    await add("child", parent="parent")
    await add("grandchild", parent="child", status="FAILED")
    await add("orphan", parent="gone")
    assert await app.prune(dry_run=True) == await app.prune() == {"sale": 1}
    await db.execute("UPDATE orderloom.orders SET status = 'FAILED' WHERE id = 'parent'")
    assert await app.prune() == {"sale": 3}
    assert [row["id"] for row in await db.fetch("SELECT id FROM orderloom.orders")] == ["for ever"]


@pytest.mark.slow
async def test_the_command_counts_and_then_deletes(processes):
    async def prune(*flags):
        return (await processes.run("prune", *flags, app=f"{kept.__name__}:for_a_second")).stdout

    async with kept.for_a_second.connect(
        database_url=processes.settings["database_url"]
    ) as runtime:
        await kept.for_a_second.flows.newest().submit({"number": 1, "lines": []})
        await runtime.db.execute(
            """UPDATE orderloom.orders
            SET status = 'FAILED', due_at = NULL, created_at = 'epoch', updated_at = 'epoch'"""
        )
    assert "Would delete 1 of the orders of sale" in await prune("--dry-run")
    assert json.loads(await prune("--json")) == {"matched": 1, "done": 1, "flows": {"sale": 1}}


@pytest.mark.slow
async def test_a_check_does_not_miss_an_order_that_is_pruned_meanwhile(flow, start, monkeypatch):
    confirm = SourceCheck._confirm

    async def prune_and_confirm(check):
        await engine.advance(DAY + 1)
        await engine.db.execute("DELETE FROM orderloom.view_1_parts WHERE data IS NULL")
        await confirm(check)

    async with start() as engine:
        await flow.submit({}, id="a")
        await engine.run_until_idle()
        # Its parts are lacking when it is exported, as they are while its events are on the way.
        await engine.db.execute("DELETE FROM orderloom.view_1_parts")
        monkeypatch.setattr(SourceCheck, "_confirm", prune_and_confirm)
        found = await engine.runtime.views.reconcile("sales", sample=None, repair=True)
        assert (found.drift, (await engine.app.rows("sales")).items) == (0, [])


@pytest.mark.slow
async def test_with_a_short_keep_the_database_grows_by_under_800_bytes_an_order(database_url):
    # FULL, because the working space of so short a run depends on its timing.
    assert 0 < await bytes_per_order(database_url, "for_a_second", 200, "VACUUM FULL") < 800
