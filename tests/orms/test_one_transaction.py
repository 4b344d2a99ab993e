"""Steps that share one commit, through each adapter."""

import asyncio
import threading
from contextlib import asynccontextmanager, nullcontext, suppress
from copy import copy

import pytest
from pydantic import BaseModel

from orderloom import App, Conflict, Misconfigured, Reject, RetryPolicy
from orderloom.sqlalchemy import SQLAlchemy
from orderloom.testing import harness
from tests.orms import app as orms
from tests.orms.app import ADAPTERS, ONCE, TABLE, ledger
from tests.support.paths import STEP_PATHS, paths_of
from tests.support.waiting import eventually

each_adapter = pytest.mark.parametrize("adapter", ADAPTERS)


class Script(BaseModel):
    sql: dict[str, str] = {}
    """By step: what it runs after its write."""
    swallow: bool = False
    reject: str = ""
    skip: str = ""


class Shop:
    """Its flow has the steps a, b and c in one transaction. Each writes its name to the ledger."""

    def __init__(self, adapter, postgres, **options_by_step):
        self.app, self.calls, self._postgres = App(), [], postgres
        self.flow = self.app.flow("sale", details=Script)
        self.at_end = lambda name, ctx: None
        transactional, self._write = ADAPTERS[adapter]
        with self.flow.one_transaction():
            for name in "abc":
                options = {"retry": ONCE} | options_by_step.get(name, {})
                add = self.flow.step(name=name, transactional=copy(transactional), **options)
                add(self._function(name)).undo(self._function(f"undo {name}"))

    def _function(self, name):
        def finish(ctx):
            self.at_end(name, ctx)
            if ctx.details.reject == name:
                raise Reject("no")
            return [name, *ctx.results]

        def tolerating(ctx):
            self.calls.append(name)
            return suppress(Exception) if ctx.details.swallow else nullcontext()

        def plain(ctx):
            with tolerating(ctx):
                self._write(ctx, name, ctx.details.sql.get(name))
            return finish(ctx)

        async def awaited(ctx):
            with tolerating(ctx):
                await self._write(ctx, name, ctx.details.sql.get(name))
            return finish(ctx)

        return awaited if asyncio.iscoroutinefunction(self._write) else plain

    @asynccontextmanager
    async def running(self):
        async with harness(self.app, server_url=self._postgres) as self.engine:
            await self.engine.db.execute(TABLE)
            await self.engine.db.execute(
                "ALTER TABLE ledger ADD tx xid8 DEFAULT pg_current_xact_id()"
            )
            await self.engine.db.execute("CREATE SEQUENCE tries")
            yield self.engine

    async def sell(self, **script):
        self.calls.clear()
        return await self.story_of(await self.flow.submit(script))

    async def story_of(self, order):
        """Its status, and the ledger's entries with a slash between transactions."""

        async def has_ended():
            self.order = await self.app.get(order.id, wait=60)
            return self.order.status.ended

        await eventually(has_ended, 60)
        self.audit = await self.engine.audit(order.id)
        _, paths = paths_of([(entry.step, entry.status) for entry in self.audit])
        assert all(path in STEP_PATHS for path in paths.values())
        commits = await self.engine.db.fetch(
            "SELECT string_agg(entry, ' ' ORDER BY id) FROM ledger WHERE order_id = $1 "
            "GROUP BY tx ORDER BY min(id)",
            order.id,
        )
        return f"{self.order.status}: {' / '.join(row[0] for row in commits)}"


def the_first_time(statement):
    return f"DO $o$ BEGIN IF nextval('tries') = 1 THEN EXECUTE $q${statement}$q$; END IF; END $o$"


@each_adapter
async def test_the_steps_commit_once_and_each_keeps_its_status_audit_and_result(adapter, postgres):
    shop = Shop(adapter, postgres, c={"expose": True})
    async with shop.running():
        assert await shop.sell() == "COMPLETE: a b c"
    assert [(step.status, step.attempts) for step in shop.order.steps] == [("COMPLETE", 1)] * 3
    assert shop.order.steps[2].result == ["c", "a", "b"]
    assert [(entry.action, entry.step) for entry in shop.audit if entry.step] == [
        (action, step) for step in "abc" for action in ("run", "completed")
    ]


@pytest.mark.slow
@each_adapter
async def test_a_step_that_fails_takes_back_only_its_own_writes(adapter, postgres):
    shop = Shop(adapter, postgres)
    stories = {"a": "FAILED: ", "b": "FAILED: a / undo a", "c": "FAILED: a b / undo b / undo a"}
    async with shop.running():
        for step, story in stories.items():
            broken = {"sql": {step: "SELECT 1 / 0"}}
            for script in ({"reject": step}, broken, broken | {"swallow": True}):
                assert await shop.sell(**script) == story, script
                assert shop.order.failure.step == step
                assert len(shop.calls) == len(set(shop.calls))
                assert [entry.step for entry in shop.audit if entry.message] == [step]


@each_adapter
async def test_what_the_database_undoes_spends_no_attempt_and_repeats_no_write(adapter, postgres):
    shop = Shop(adapter, postgres)
    troubles = {
        "DO $$ BEGIN RAISE deadlock_detected; END $$": "COMPLETE: a / b / c",
        "SELECT pg_terminate_backend(pg_backend_pid())": "COMPLETE: a / b / c",
    }
    async with shop.running() as engine:
        for trouble, story in troubles.items():
            await engine.db.execute("SELECT setval('tries', 1, false)")
            assert await shop.sell(sql={"b": the_first_time(trouble)}) == story
            assert shop.calls.count("a") == (2 if "terminate" in trouble else 1)


@pytest.mark.slow
@each_adapter
async def test_the_step_that_spoils_the_whole_transaction_is_the_one_to_blame(adapter, postgres):
    shop = Shop(adapter, postgres, b={"timeout": 1})
    twice = "INSERT INTO once VALUES (1), (1)"
    async with shop.running() as engine:
        await engine.db.execute("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        for sql in (twice, "ROLLBACK", "SELECT pg_sleep(2)"):
            assert await shop.sell(sql={"b": sql}) == "FAILED: a / undo a", sql
            assert shop.order.failure.step == "b"


@each_adapter
async def test_a_step_cannot_commit_the_ones_before_it(adapter, postgres):
    shop = Shop(adapter, postgres, a={"retry": RetryPolicy()})
    async with shop.running():
        assert await shop.sell(sql={"b": "COMMIT"}) == "FAILED: a / b / undo a"
        assert await shop.sell(sql={"a": "COMMIT"}) == "FAILED: a"


@pytest.mark.parametrize("adapter", ["asyncpg", "django"])
async def test_a_when_skips_a_step_within_the_transaction(adapter, postgres):
    def unless_skipped(name):
        return {"when": lambda ctx: ctx.details.skip != name or 1 / (not ctx.details.reject) == 0}

    shop = Shop(adapter, postgres, **{name: unless_skipped(name) for name in "abc"})
    async with shop.running():
        for skip in "abc":
            assert await shop.sell(skip=skip) == f"COMPLETE: {' '.join('abc'.replace(skip, ''))}"
        assert await shop.sell(skip="c", reject="its when") == "FAILED: a b / undo b / undo a"


@pytest.mark.parametrize("pivot", [False, True])
async def test_a_cancel_that_is_accepted_midway_undoes_it_all(postgres, pivot):
    shop, go_on = Shop("session", postgres, b={"pivot": pivot}), threading.Event()
    shop.at_end = lambda name, ctx: name != "b" or go_on.wait()
    async with shop.running():
        order = await shop.flow.submit({})
        try:
            await eventually(lambda: "b" in shop.calls)
            with pytest.raises(Conflict) if pivot else nullcontext():
                await shop.app.cancel(order.id)
        finally:
            go_on.set()
        undone = "FAILED: a b c / undo c / undo b / undo a"
        assert await shop.story_of(order) == ("COMPLETE: a / b / c" if pivot else undone)


async def test_an_amendment_reaches_the_later_steps(postgres):
    shop = Shop("asyncpg", postgres)
    shop.at_end = lambda name, ctx: name == "b" and ctx.amend(Script(reject="c"))
    async with shop.running():
        assert await shop.sell() == "FAILED: a b / undo b / undo a"


@pytest.mark.parametrize("adapter", ["asyncpg", "session"])
async def test_the_harness_fails_and_stubs_a_step_within_it(adapter, postgres):
    shop = Shop(adapter, postgres)
    async with shop.running() as engine:
        engine.stub("b", times=1)
        assert await shop.sell() == "COMPLETE: a c"
        engine.fail("c")
        assert await shop.sell() == "FAILED: a b / undo b / undo a"


async def test_a_paused_step_does_not_commit(postgres):
    shop = Shop("asyncpg", postgres)
    async with shop.running() as engine:
        await engine.db.execute("INSERT INTO orderloom.flow_pauses VALUES ('sale', 'c', 'test')")
        order = await shop.flow.submit({})
        await engine.run_until_idle()
        assert await ledger(engine.db, order.id) == ["a", "b"]


@pytest.mark.slow
async def test_flows_that_lock_rows_in_opposite_orders_both_complete(postgres):
    app, both_hold_one = App(), asyncio.Barrier(2)
    flows = {rows: app.flow(rows, details=Script) for rows in ("xy", "yx")}

    def add_one(row, is_first):
        async def step(ctx):
            await ctx.db.execute("UPDATE counters SET n = n + 1 WHERE name = $1", row)
            if is_first:
                await both_hold_one.wait()

        return step

    for rows, flow in flows.items():
        with flow.one_transaction():
            for row in rows:
                flow.step(name=row, transactional=True, retry=ONCE)(add_one(row, row == rows[0]))
    async with harness(app, server_url=postgres) as engine:
        await engine.db.execute("CREATE TABLE counters AS SELECT unnest('{x,y}'::text[]) name, 0 n")
        orders = [await flow.submit({}) for flow in flows.values()]
        assert {(await app.get(order.id, wait=60)).status for order in orders} == {"COMPLETE"}
        assert dict(await engine.db.fetch("TABLE counters")) == {"x": 2, "y": 2}
        audits = [entry.message for order in orders for entry in await engine.audit(order.id)]
    assert sum("deadlock detected" in (message or "") for message in audits) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "must be transactional"),
        ({"transactional": SQLAlchemy(orms.AsyncSession)}, "in the same way"),
        ({"transactional": True, "after": 5}, "cannot wait"),
        ({"transactional": True, "signal": "paid"}, "cannot wait"),
    ],
)
def test_a_step_that_cannot_share_the_commit_is_refused(options, words):
    flow = App().flow("sale", details=Script)

    async def step(ctx): ...

    with flow.one_transaction():
        flow.step(name="first", transactional=True, signal="go")(step)
        with pytest.raises(Misconfigured, match=words):
            flow.step(**options)(step)
        with pytest.raises(Misconfigured, match="inside"), flow.parallel():
            pass


async def test_the_next_version_shares_the_commit_too(postgres):
    shop = Shop("asyncpg", postgres)
    shop.flow.next_version().remove("b")
    async with shop.running():
        assert await shop.sell() == "COMPLETE: a c"
