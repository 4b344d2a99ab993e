"""Reactions that fail, hang or loop."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest

from orderloom import Reject, RetryAfter, RetryPolicy
from orderloom.events.envelope import Event
from orderloom.testing import harness
from tests.reactions.app import TABLE, TWICE, Sale, make_app, publish
from tests.support.waiting import eventually

ONCE = RetryPolicy(attempts=1)


async def causes(engine):
    page = await engine.runtime.subscriptions.dead_letters.page()
    return {letter.entity_key: letter.cause for letter in page.items}


@pytest.mark.slow
async def test_a_failing_key_holds_up_only_its_own_later_events(postgres):
    (app, _, Person), seen, broken = make_app(), [], {"mended", "discarded"}

    @app.on(Person, retry=TWICE)
    async def note(ctx):
        if ctx.key in broken and ctx.version == 1:
            raise ConnectionError("no answer")
        seen.append(f"{ctx.key} {ctx.version}")

    async with harness(app, server_url=postgres) as engine:
        for version in (1, 2, 3):
            for key in ("mended", "discarded", "good"):
                await publish(app, key, version)
        await engine.run_until_idle()
        assert seen == ["good 1", "good 2", "good 3"]
        [status] = await engine.runtime.reactions.statuses()
        assert (status.applied, status.waiting, status.dead_letters) == (3, 4, 2)

        dead = engine.runtime.subscriptions.dead_letters
        letters = {each.entity_key: each for each in (await dead.page(subscription="note")).items}
        assert (await dead.retry(letters["mended"].id)).cause == "ConnectionError: no answer"
        assert (await dead.get(letters["mended"].id)).attempts == 3
        broken.remove("mended")
        assert (await dead.retry(letters["mended"].id)).mended
        await engine.run_until_idle()
        await dead.discard(letters["discarded"].id)
        await engine.run_until_idle()
        assert seen[3:] == ["mended 1", "mended 2", "mended 3", "discarded 2", "discarded 3"]
        assert not await causes(engine)


async def test_a_slow_key_holds_back_its_as_of_and_no_other_key(postgres):
    (app, _, Person), seen, gate = make_app(), [], asyncio.Event()

    @app.on(Person)
    async def note(ctx):
        if (ctx.key, ctx.version) == ("slow", 1):
            await gate.wait()
        seen.append(f"{ctx.key} {ctx.version}")

    async def as_of_is_past(moment):
        [status] = await engine.runtime.reactions.statuses()
        return bool(status.as_of and status.as_of > moment)

    async with harness(app, server_url=postgres) as engine:
        for key, version in [("slow", 1), ("slow", 2), ("quick", 1)]:
            await publish(app, key, version)
        published = await engine.db.now()
        await eventually(lambda: seen)
        read = "SELECT as_of > $1 FROM orderloom.subscriptions WHERE queued_since IS NOT NULL"
        await eventually(lambda: engine.db.fetchval(read, published))
        assert not await as_of_is_past(published)
        gate.set()
        await eventually(lambda: as_of_is_past(published))
    assert seen == ["quick 1", "slow 1", "slow 2"]


@pytest.mark.slow
async def test_retries_and_postponements_follow_the_harness_clock(postgres):
    (app, _, Person), attempts = make_app(), []

    @app.on(Person, retry=RetryPolicy(attempts=5, first_delay=3600, max_delay=3600))
    async def note(ctx):
        attempts.append(ctx.attempt)
        raise [RetryAfter(timedelta(hours=1)), OSError(), Reject("no")][len(attempts) - 1]

    async with harness(app, server_url=postgres) as engine:
        await publish(app, "a")
        await engine.run_until_idle()
        assert attempts == [1]
        await engine.advance(timedelta(days=1))
        assert (attempts, await causes(engine)) == ([1, 1, 2], {"a": "Reject: no"})


async def test_an_event_that_cannot_be_judged_is_a_dead_letter_at_once(postgres):
    (app, _, Person), seen = make_app(), []
    app.on(Person, name="note", when=lambda person: 1 / len(person.name))(seen.append)
    async with harness(app, server_url=postgres) as engine:
        data = {"misshapen": '{"name": 1}', "empty": '{"name": ""}', "good": '{"name": "Ada"}'}
        await engine.runtime.log.append(
            [Event("Person.v1", key, 1, text, None, "people", key) for key, text in data.items()]
        )
        await engine.run_until_idle()
        found = await causes(engine)
    assert [ctx.key for ctx in seen] == ["good"]
    assert "name" in found["misshapen"] and found["empty"] == "Its `when` raised ZeroDivisionError"


@pytest.mark.slow
async def test_a_transaction_that_does_not_end_well_leaves_nothing(postgres):
    app, _, Person = make_app()

    @app.on(Person, transactional=True, retry=ONCE, timeout=2)
    async def book(ctx):
        await ctx.db.execute("INSERT INTO effects (key) VALUES ($1)", ctx.key)
        if ctx.key == "exits":
            raise SystemExit
        await ctx.db.execute({"rolls back": "ROLLBACK", "hangs": "SELECT pg_sleep(60)"}[ctx.key])

    async with harness(app, server_url=postgres) as engine:
        await engine.db.execute(TABLE)
        for key in ("exits", "rolls back", "hangs"):
            await publish(app, key)
        await engine.run_until_idle()
        assert await causes(engine) == {
            "exits": "SystemExit",
            "rolls back": "It committed or rolled back ctx.db itself",
            "hangs": "TimedOut: No result within 2 s",
        }
        assert not await engine.db.fetch("TABLE effects")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (
            "SELECT pg_terminate_backend(pg_backend_pid())",
            "Its connection to the database was lost",
        ),
        ("DO $$ BEGIN RAISE serialization_failure; END $$", "SerializationError"),
    ],
)
async def test_what_the_database_always_undoes_becomes_a_dead_letter(postgres, trouble, cause):
    (app, _, Person), attempts = make_app(), []

    @app.on(Person, transactional=True, retry=TWICE)
    async def book(ctx):
        attempts.append(ctx.attempt)
        await ctx.db.execute(trouble)

    async with harness(app, server_url=postgres) as engine:
        await publish(app, "a")
        await engine.advance(600)
        assert (await causes(engine))["a"].startswith(cause)
    assert attempts == [1] * 11 + [2]


async def test_a_rejection_inside_a_task_group_is_a_rejection(postgres):
    app, _, Person = make_app()

    async def refuse():
        raise Reject("no mailbox")

    @app.on(Person)
    async def greet(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    async with harness(app, server_url=postgres) as engine:
        await publish(app, "a")
        await engine.run_until_idle()
        assert await causes(engine) == {"a": "Reject: no mailbox"}


@pytest.mark.slow
async def test_a_key_waits_for_its_call_from_before_the_lease_was_lost(postgres):
    (app, _, Person), seen, answered = make_app(), [], threading.Event()

    @app.on(Person)
    def note(ctx):
        is_first = not seen
        seen.append(f"{ctx.key} {ctx.version}")
        if is_first:
            answered.wait()

    async with harness(app, server_url=postgres) as engine:
        try:
            await publish(app, "slow", 1)
            await publish(app, "slow", 2)
            await eventually(lambda: seen)
            await engine.db.execute("UPDATE orderloom.subscriptions SET fence = fence + 1")
            await publish(app, "other", 1)
            await publish(app, "other", 2)
            await eventually(lambda: "other 2" in seen)
            assert [each for each in seen if "slow" in each] == ["slow 1"]
        finally:
            answered.set()
        await engine.run_until_idle()
    assert seen[-2:] == ["slow 1", "slow 2"]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["async", "plain", "when"])
async def test_a_function_that_loops_is_stopped_and_orders_go_on(postgres, where, request):
    (app, sale, Person), ended = make_app(), threading.Event()
    request.addfinalizer(ended.set)

    def spin(_):
        while not ended.is_set():
            time.sleep(0.01)

    async def spin_on_the_loop(ctx):
        await asyncio.sleep(0)
        spin(ctx)

    function = spin_on_the_loop if where == "async" else spin
    when = spin if where == "when" else None
    app.on(Person, when=when, retry=ONCE, timeout=0.5)(function)
    async with harness(app, server_url=postgres, node_timeout=4) as engine:
        for key in range(2 if when else 30):
            await publish(app, str(key))
        letters = await eventually(lambda: causes(engine), 60)
        assert (await app.get((await sale.submit(Sale())).id, wait=30)).status == "COMPLETE"
        said = {"async": "blocked the event loop", "plain": "No result", "when": "was stopped"}
        assert all(said[where] in cause for cause in letters.values())
        if where == "async":
            assert len(await causes(engine)) < 30
