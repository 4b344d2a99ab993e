"""Projectors that die or freeze, and databases that go away."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from orderloom.db.pool import Database
from orderloom.events.subscriptions import leases
from orderloom.views.projection import projector
from tests.support.waiting import eventually
from tests.views.books import APP, connected, customer, invoice, make_app, payment, serving


@pytest.mark.slow
async def test_a_standby_takes_over_from_a_frozen_and_a_killed_projector(database_url, processes):
    async with connected(make_app(), database_url) as books:
        starting = [
            processes.serve("projector", "--node", n, app=APP, node_timeout=1) for n in "ab"
        ]
        nodes = dict(zip("ab", await asyncio.gather(*starting), strict=True))
        sent = 0

        async def active():
            return (await books.status()).generations[0].holder

        async def stop_the_active_one_at_work(stop):
            nonlocal sent
            name = await eventually(active)
            before = (await books.status()).generations[0].applied
            await books.runtime.log.append(
                [payment(f"p{n}", f"i{n % 100}", amount=1) for n in range(sent, sent + 6000)]
            )
            sent += 6000

            async def at_work():
                return (await books.status()).generations[0].applied > before

            await eventually(at_work, every=0.002)
            stop(nodes[name])
            await books.send(*(invoice(f"i{n}", version=sent, total=sent) for n in range(100)))
            assert await active() != name
            return nodes[name]

        frozen = await stop_the_active_one_at_work(lambda node: node.freeze())
        frozen.thaw()
        await frozen.wait_for("no longer the holder|waiting for an outage")
        await stop_the_active_one_at_work(lambda node: node.kill())
        assert [row["due"] for row in (await books.rows()).values()] == [12_000 - 120] * 100
        assert (await books.status()).generations[0].applied == 12_200


async def test_a_projector_that_has_lost_its_fence_writes_nothing(database_url, caplog):
    caplog.set_level("INFO", "orderloom")
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("i1"))
        await books.db.execute(
            "UPDATE orderloom.subscriptions "
            "SET fence = fence + 1, holder = 'other', lease_until = now() + interval '1 hour'"
        )
        await books.runtime.log.append([invoice("i2")])
        await eventually(lambda: "no longer the holder" in caplog.text)
        assert list(await books.rows()) == ["i1"]
        await books.db.execute("UPDATE orderloom.subscriptions SET lease_until = now()")
        await books.settle()
        assert list(await books.rows()) == ["i1", "i2"]


async def test_a_writer_that_froze_inside_a_statement_is_evicted(database_url):
    async with serving(make_app(), database_url, node_timeout=0.5) as books:
        frozen = await books.db.connect()
        await frozen.execute("BEGIN; SELECT FROM orderloom.subscriptions FOR NO KEY UPDATE")
        # Parsed and never bound: the server counts the session as active, and no timeout runs.
        await frozen.prepare("SELECT $1::integer")
        # A standby that asks for its share must not hide who has the lock.
        live = await books.views.registry.live("balances")
        await books.db.execute(leases._sql.ask, live.id, "standby/0_0", 1)
        await books.send(invoice("i1"))
        await eventually(frozen.is_closed)


@asynccontextmanager
async def outage(server_url, database_url):
    name = urlsplit(database_url).path[1:]
    async with Database.open(server_url) as server:
        await server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        await server.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name
        )
        yield
        await server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@pytest.mark.slow
@pytest.mark.parametrize("down", ["read_database_url", "broker_url"])
async def test_an_outage_makes_no_dead_letters(postgres, new_database, monkeypatch, down):
    monkeypatch.setattr(projector, "BATCH", 20)
    main, other, built = await new_database(), await new_database(), []
    app = make_app(before_row=lambda *_: built.append(1))
    async with serving(app, main, **{down: other}) as books:
        await books.publish(*(invoice(f"i{n}") for n in range(600)))
        await eventually(lambda: built, every=0.001)
        async with outage(postgres, other):
            await books.publish(customer("ada", "Ada"))
            # Long enough for several attempts, each of which fails.
            await asyncio.sleep(0.7)
        await books.settle()
        assert [row["customer_name"] for row in (await books.rows()).values()] == ["Ada"] * 600
        assert await books.letters() == []
        assert (await books.status()).generations[0].applied == 601
        in_main = await books.runtime.db.fetchval("SELECT to_regclass('orderloom_views.balances')")
        assert bool(in_main) == (down == "broker_url")


async def test_the_status_and_the_rows_answer_while_the_log_is_down(postgres, new_database):
    main, broker = await new_database(), await new_database()
    async with serving(make_app(), main, broker_url=broker) as books:
        await books.send(invoice("i1"))
        async with outage(postgres, broker):
            assert (await books.status()).generations[0].behind is None
            assert list(await books.rows()) == ["i1"]
