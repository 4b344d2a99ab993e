"""Which events a reaction runs for, and how often."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel

from orderloom import Misconfigured, One, Unavailable
from orderloom.events.envelope import Event
from orderloom.roles.node import running_node
from orderloom.testing import harness
from tests.reactions.app import TABLE, Sale, make_app, publish
from tests.support.brokers import broker_settings
from tests.support.waiting import eventually


def person(key, version=1, id=None, time=None):
    time = time or datetime.now(UTC)
    return Event("Person.v1", key, version, "{}", time, "people", id or f"{key}-{version}")


@pytest.mark.slow
async def test_it_runs_for_each_ended_order_and_shares_the_steps_dependencies(postgres):
    entered, seen = [], {}

    @asynccontextmanager
    async def lifespan():
        entered.append(object())
        yield entered[-1]

    app, sale, _ = make_app(lifespan=lifespan)

    @app.on(sale.Progress, when=lambda progress: progress.status.ended)
    def note(ctx):
        failure = ctx.state.failure
        seen.setdefault(ctx.key, []).append((failure and failure.reason, ctx.deps))

    async with harness(app, server_url=postgres) as engine:
        await sale.submit(Sale(), id="good")
        await sale.submit(Sale(fails=True), id="bad")
        await sale.submit(Sale(), id="late", start_at=await engine.now() + timedelta(days=1))
        await app.cancel("late")
        await engine.run_until_idle()
    [deps] = entered
    assert seen == {
        "good": [(None, deps)],
        "bad": [("rejected", deps)],
        "late": [("cancelled", deps)],
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nats", "kafka"])
async def test_on_a_broker_it_skips_history_and_keeps_each_keys_order(kind, database_url, tmp_path):
    (app, _, Person), seen = make_app(), []
    app.on(Person, name="note")(lambda ctx: seen.append((ctx.key, ctx.version)))
    async with (
        broker_settings(kind, tmp_path) as broker,
        app.connect(database_url=database_url, **broker) as runtime,
    ):
        await runtime.log.append([person(f"before-{number}") for number in range(20)])
        await runtime.reactions.deploy()
        for version in (1, 3):
            for key in "abcde":
                await publish(app, key, version)
                await publish(app, key, version + 1)
            async with running_node(runtime, ["relay", "projector"]):
                await eventually(lambda last=version + 1: len(seen) >= 5 * last, 60)
    by_key = sorted(seen, key=lambda each: each[0])
    assert by_key == [(key, version) for key in "abcde" for version in (1, 2, 3, 4)]


@pytest.mark.slow
async def test_the_harness_waits_for_the_orders_that_reactions_move(postgres):
    app, sale, _ = make_app()
    refund = app.flow("refund", details=Sale)

    @refund.step(signal="approved")
    async def pay(ctx):
        pass

    @app.on(sale.Progress, when=lambda progress: progress.status == "FAILED", transactional=True)
    async def start_refund(ctx):
        await refund.submit(Sale(), id=f"refund-{ctx.key}", db=ctx.db)

    @app.on(refund.Details, transactional=True)
    async def approve(ctx):
        await app.signal(ctx.key, "approved", db=ctx.db)

    async with harness(app, server_url=postgres) as engine:
        await sale.submit(Sale(fails=True), id="1")
        await engine.run_until_idle()
        assert (await app.get("refund-1")).status == "COMPLETE"


async def test_a_repeated_event_has_its_key_again_and_its_transactional_effect_once(postgres):
    (app, _, Person), keys = make_app(), []

    @app.on(Person)
    async def plain(ctx):
        keys.append(ctx.idempotency_key)

    @app.on(Person, transactional=True)
    async def once(ctx):
        await ctx.db.execute("INSERT INTO effects (key) VALUES ($1)", f"{ctx.key}/{ctx.version}")
        if ctx.attempt == 1:
            raise ConnectionError

    async with harness(app, server_url=postgres) as engine:
        await engine.db.execute(TABLE)
        for events in ([person("a"), person("a")], [person("a", id="other"), person("a", 2)]):
            await engine.runtime.log.append(events)
            await engine.run_until_idle()
        effects = await engine.db.fetchval("SELECT array_agg(key ORDER BY key) FROM effects")
    assert effects == ["a/1", "a/2"]
    assert len(set(keys[:-1])) == 1 and keys[-1] != keys[0]


async def test_deletions_are_given_only_to_a_reaction_that_asks_for_them(postgres):
    (app, _, Person), states, deletions = make_app(), [], []
    app.on(Person, name="states")(lambda ctx: states.append(ctx.state.name))
    app.on(Person, name="all", when=lambda _: False, deletions=True)(deletions.append)
    async with harness(app, server_url=postgres) as engine:
        await publish(app, "a", 1, "Ada")
        await publish(app, "a", 2, None)
        await engine.run_until_idle()
    assert (states, [(ctx.version, ctx.deleted) for ctx in deletions]) == (["Ada"], [(2, True)])


async def test_a_history_gives_each_event_as_its_own_model(postgres):
    class Added(BaseModel):
        pass

    class Removed(BaseModel):
        pass

    (app, _, _), seen = make_app(), []
    cart = app.history("cart", {"Added.v1": Added, "Removed.v1": Removed})
    app.on(cart, name="note")(lambda ctx: seen.append(type(ctx.state)))
    async with harness(app, server_url=postgres) as engine:
        for version, model in enumerate([Added, Removed, Added], 1):
            await app.publish(model(), type=f"{model.__name__}.v1", key="c", version=version)
        await engine.run_until_idle()
    assert seen == [Added, Removed, Added]


@pytest.mark.parametrize("log_is_away", [False, True])
async def test_it_starts_where_the_first_node_of_any_role_started(
    database_url, log_is_away, monkeypatch
):
    (app, _, Person), seen = make_app(), []
    app.on(Person, name="note")(lambda ctx: seen.append(ctx.key))

    async def away():
        raise Unavailable("The broker is not available")

    async with app.connect(database_url=database_url) as runtime:
        await runtime.log.append([person("before")])
        with monkeypatch.context() as patch:
            if log_is_away:
                patch.setattr(runtime.log, "bounds", away)
            async with running_node(runtime, ["web"]):
                pass
        await runtime.log.append([person("after")])
        async with running_node(runtime, ["projector"]):
            await eventually(lambda: seen)
            await runtime.log.append([person("backdated", time=datetime(2001, 1, 1, tzinfo=UTC))])
            await eventually(lambda: "backdated" in seen)
    assert seen == ["after", "backdated"]


@pytest.mark.slow
async def test_compaction_leaves_what_it_has_not_read_and_a_rebuild_repeats_nothing(database_url):
    (app, _, Person), seen = make_app(), []
    app.on(Person, name="note")(lambda ctx: seen.append(ctx.version))

    class Row(BaseModel):
        known: bool

    @app.view()
    def people(one: Annotated[Person, One(Person)]) -> Row:
        return Row(known=True)

    async with app.connect(database_url=database_url, node_timeout=2) as runtime:
        await runtime.reactions.deploy()
        await runtime.log.declare(app.sources.type_rules())
        await runtime.log.append([person("a", version) for version in (1, 2, 3)])
        assert await runtime.log.compact(0) == 0
        await runtime.new_relay().drain()
        async with running_node(runtime, ["projector"]):
            await eventually(lambda: runtime.log.compact(0))
            await runtime.views.rebuilds.run("people", (), lambda *_: None)
            await eventually(runtime.views.caught_up)
            await runtime.log.append([person("a", 4)])
            await eventually(lambda: 4 in seen)
    assert seen == [1, 2, 3, 4]


def test_mistakes_are_refused_when_it_is_declared():
    app, _, Person = make_app()

    def plain(ctx):
        pass

    def generator(ctx):
        yield

    class Asks:
        async def __call__(self, state):
            return False

    for options, function, message in [
        ({"transactional": True}, plain, "must be an `async def`"),
        ({"transactional": "yes"}, plain, "transactional is True"),
        ({"retry": 3}, plain, "RetryPolicy"),
        ({"timeout": 0}, plain, "timeout"),
        ({"when": asyncio.sleep}, plain, "plain `def`"),
        ({"when": Asks()}, plain, "plain `def`"),
        ({}, generator, "generator"),
        ({}, lambda ctx: None, "needs a name"),
    ]:
        with pytest.raises(Misconfigured, match=message):
            app.on(Person, **options)(function)
    with pytest.raises(Misconfigured, match="not a source"):
        app.on(Sale)
    app.on(Person)(plain)
    with pytest.raises(Misconfigured, match="twice"):
        app.on(Person)(plain)
