"""Transactional reactions through each adapter."""

import pytest
from django.db import transaction
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from orderloom import Misconfigured, Reject
from orderloom.django import Django
from orderloom.roles.node import running_node
from orderloom.sqlalchemy import SQLAlchemy
from orderloom.testing import harness
from tests.orms.app import ONCE, TABLE, AsyncSession, DjangoEntry, Entry, Session, ledger
from tests.reactions.app import TWICE, Sale, make_app, publish


async def test_only_the_attempt_that_returns_writes_and_submits(postgres):
    app, sale, Person = make_app()

    def fail_at_first(ctx):
        if ctx.attempt == 1:
            raise ConnectionError

    @app.on(Person, transactional=Django(), retry=TWICE)
    def django(ctx):
        DjangoEntry.objects.create(order_id=ctx.key, entry="django")
        sale.submit(Sale(), db=ctx.db)
        fail_at_first(ctx)

    @app.on(Person, transactional=SQLAlchemy(Session), retry=TWICE)
    def blocking(ctx):
        ctx.db.add(Entry(order_id=ctx.key, entry="blocking"))
        sale.submit(Sale(), db=ctx.db)
        fail_at_first(ctx)

    @app.on(Person, transactional=SQLAlchemy(AsyncSession), retry=TWICE)
    async def awaiting(ctx):
        ctx.db.add(Entry(order_id=ctx.key, entry="awaiting"))
        await sale.submit(Sale(), db=ctx.db)
        fail_at_first(ctx)

    async with harness(app, server_url=postgres) as engine:
        await engine.db.execute(TABLE)
        await publish(app, "a")
        await engine.run_until_idle()
        assert sorted(await ledger(engine.db, "a")) == ["awaiting", "blocking", "django"]
        assert [order.status for order in (await app.list_orders()).items] == ["COMPLETE"] * 3


@pytest.mark.slow
async def test_a_hook_that_fails_after_the_commit_makes_no_dead_letter(postgres):
    (app, _, Person), refused = make_app(), {"retried"}

    @app.on(Person, transactional=Django(), retry=ONCE)
    def book(ctx):
        if ctx.key in refused:
            raise Reject("not yet")
        DjangoEntry.objects.create(order_id=ctx.key, entry="booked")
        transaction.on_commit(lambda: 1 / 0)

    async with harness(app, server_url=postgres) as engine:
        await engine.db.execute(TABLE)
        await publish(app, "a")
        await publish(app, "retried")
        await engine.run_until_idle()
        dead = engine.runtime.subscriptions.dead_letters
        [letter] = (await dead.page()).items
        refused.clear()
        assert (await dead.retry(letter.id)).mended
        assert not (await dead.page()).items
        assert await ledger(engine.db, "a") == await ledger(engine.db, "retried") == ["booked"]


async def test_a_projector_refuses_a_session_of_another_database(new_database):
    app, _, Person = make_app()
    other = create_engine((await new_database()).replace("postgresql:", "postgresql+psycopg:"))
    app.on(Person, name="book", transactional=SQLAlchemy(sessionmaker(other)))(print)
    async with app.connect(database_url=await new_database()) as runtime:
        with pytest.raises(Misconfigured, match=r"Reaction book uses .* another database"):
            async with running_node(runtime, ["projector"]):
                pass
    other.dispose()
