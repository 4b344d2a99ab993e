import asyncio
import itertools
import json
import secrets
from contextlib import asynccontextmanager

import psutil
import pytest

from orderloom import Conflict, NotFound
from orderloom.views.generations import registry, switching
from orderloom.views.generations.position import PROJECTED
from orderloom.views.projection import projector
from tests.shop.carts import cart, line
from tests.support import northwind
from tests.support.waiting import eventually
from tests.views import nested
from tests.views.books import connected, customer, event, invoice, make_app, payment, serving


@asynccontextmanager
async def repeating(*actions):
    """Run each again and again during the block. One that fails fails the test."""
    stop = False

    async def repeat(action):
        while not stop:
            await action()
            await asyncio.sleep(0.005)

    async with asyncio.TaskGroup() as group:
        for action in actions:
            group.create_task(repeat(action))
        yield
        stop = True


async def states(books):
    return [(each.version, each.state) for each in (await books.status()).generations]


@pytest.mark.slow
async def test_a_rebuild_from_the_log_gives_identical_rows(database_url):
    async with serving(northwind.make_app(), database_url) as books:
        await books.send(*northwind.shuffled_events(seed=2))
        live, seen = await northwind.view_rows(books.runtime), []
        result = await books.views.rebuilds.run(northwind.VIEW, (), lambda *step: seen.append(step))
        assert result.difference.identical and result.difference.rows == 830
        assert seen[-1][1] == seen[-1][2] > 0 and result.generation.progress == 1
        await books.views.promote(northwind.VIEW)
        assert repr(await northwind.view_rows(books.runtime)) == repr(live)


async def test_a_rebuild_says_how_its_rows_differ(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(*(invoice(key) for key in "abc"))
        await books.db.execute("UPDATE orderloom_views.balances SET due = 1 WHERE key = 'a'")
        await books.db.execute("UPDATE orderloom_views.balances SET key = 'd' WHERE key = 'b'")
    async with connected(make_app(versions=(2,)), database_url) as books:
        differs = (await books.views.rebuilds.run("balances")).difference
        assert (differs.changed, differs.added, differs.removed) == (1, 1, 1)
        assert (differs.examples, differs.added_columns) == (["a", "b", "d"], ["payments"])
        assert await states(books) == [(1, "live"), (2, "next")]


@pytest.mark.slow
async def test_a_rebuild_resumes_where_it_was_stopped(database_url, monkeypatch):
    async with serving(make_app(), database_url) as books:
        await books.send(*(invoice(f"i{n}") for n in range(100)))
    monkeypatch.setattr(projector, "BATCH", 10)
    monkeypatch.setattr(projector, "_LARGEST_BATCH", 10)
    built = []

    def crash_once(*_):
        built.append(1)
        if len(built) == 35:
            rebuilding.cancel()
            # The projector too, which could otherwise commit this batch before it is told.
            asyncio.current_task().cancel()

    async with connected(make_app(before_row=crash_once), database_url) as books:
        rebuilding = asyncio.create_task(books.views.rebuilds.run("balances"))
        await asyncio.wait([rebuilding])
        assert (await books.status()).generations[1].progress == pytest.approx(0.3)
        before = len(built)
        result = await books.views.rebuilds.run("balances")
        assert result.resumed and result.difference.identical and len(built) == before + 70
        again = await books.views.rebuilds.run("balances")
        assert not again.resumed and again.generation.id > result.generation.id
        assert await states(books) == [(1, "live"), (1, "next")]


async def test_a_rebuild_is_not_left_to_a_projector_that_serves(database_url):
    built_by_server = []
    server = make_app(before_row=lambda *_: built_by_server.append(1))
    async with serving(server, database_url) as books:
        await books.send(invoice("i1"))
        await books.views.rebuilds.start("balances", holder="a slow command")
        await asyncio.sleep(0.3)
        assert (await books.status()).generations[1].holder == "a slow command"
        assert len(built_by_server) == 1


async def test_of_two_rebuilds_at_once_one_generation_is_left(database_url):
    async with connected(make_app(), database_url) as books:
        await books.views.prepare()
        starts = [books.views.rebuilds.start("balances") for _ in range(2)]
        await asyncio.gather(*starts, return_exceptions=True)
        assert await states(books) == [(1, "live"), (1, "next")]


async def test_a_rebuild_says_when_the_live_generation_is_behind(database_url):
    async with connected(make_app(), database_url) as books:
        await books.runtime.log.append([invoice("i1")])
        result = await books.views.rebuilds.run("balances")
        assert (result.difference.added, result.live_is_behind) == (1, True)


@pytest.mark.slow
async def test_a_rebuild_of_heavy_entities_stays_within_300_mb(database_url, processes):
    basket = {"items": [{"sku": "A"}] * 30_000}
    async with connected(nested.app, database_url) as books:
        await books.runtime.log.append([event("Basket.v1", f"{n}", 1, basket) for n in range(20)])
        rebuild = processes.start("views", "rebuild", "counts", app="tests.views.nested:app")
        usage, peak = psutil.Process(rebuild.popen.pid), 0
        while rebuild.popen.poll() is None:
            peak = max(peak, usage.memory_info().rss)
            await asyncio.sleep(0.01)
        assert rebuild.popen.returncode == 0 and peak < 300e6
        await books.views.promote("counts")
        total = await books.db.fetchval("SELECT sum(items) FROM orderloom_views.counts")
        assert total == 20 * 30_000


@pytest.mark.slow
async def test_switching_under_writes_and_reads_never_fails_a_read_or_goes_back(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("i1", total=0))
    versions, seen = itertools.count(2), {"api": [], "sql": []}

    async def write():
        version = next(versions)
        await books.publish(invoice("i1", version, total=version))

    async def read():
        row = (await books.views.row("balances", "i1")).row
        seen["api"].append((row["due"], "payments" in row))

    async def read_slowly():
        async with books.db.transaction() as connection:
            row = await connection.fetchrow("SELECT * FROM orderloom_views.balances")
            seen["sql"].append((row["due"], "payments" in row))
            await asyncio.sleep(0.15)

    async def all_have_seen(new_column):
        await eventually(lambda: all(rows and rows[-1][1] == new_column for rows in seen.values()))

    async with (
        serving(make_app(versions=(1, 2)), database_url) as books,
        repeating(write, read, read_slowly),
    ):
        await books.views.rebuilds.run("balances")
        for _ in range(3):
            assert (await books.views.promote("balances")).version == 2
            await all_have_seen(True)
            assert (await books.views.rollback("balances")).version == 1
            await all_have_seen(False)
    for rows in seen.values():
        dues = [due for due, _ in rows]
        assert dues == sorted(dues) and dues[-1] > dues[0]


async def test_a_reader_that_will_not_end_makes_a_promotion_give_up(database_url, monkeypatch):
    monkeypatch.setattr(registry, "LOCK_PATIENCE", 0.3)
    async with serving(make_app(), database_url) as books:
        await books.views.rebuilds.run("balances")
        async with books.db.transaction() as connection:
            await connection.execute("SELECT FROM orderloom_views.balances")
            with pytest.raises(Conflict, match="long transaction"):
                await books.views.promote("balances")
            await books.send(invoice("i1"))
            assert list(await books.rows()) == ["i1"]
        assert await states(books) == [(1, "live"), (1, "next")]


async def test_a_generation_that_is_behind_is_not_made_live(database_url, monkeypatch):
    monkeypatch.setattr(switching, "CATCH_UP_PATIENCE", 0.1)
    async with (
        connected(make_app(), database_url) as old,
        connected(make_app(versions=(2,)), database_url) as new,
    ):
        async with old.running():
            await new.views.rebuilds.run("balances")
            await old.send(invoice("i1"))
            with pytest.raises(Conflict, match="has not reached the live one"):
                await new.views.promote("balances")
        async with new.running():
            await new.settle()
            await new.views.promote("balances")
            await new.send(payment("p1", "i1"))
            assert (await old.rows(payments=1))["i1"]["due"] == 90
            with pytest.raises(Conflict, match="projector that has version 1"):
                await new.views.rollback("balances")
        async with old.running():
            await old.settle()
            await new.views.rollback("balances")
        assert (await new.rows())["i1"].keys() == (await old.rows())["i1"].keys()


async def test_grants_outlive_promotion_and_rollback(database_url):
    role = f"Analyst {secrets.token_hex(4)}"
    async with serving(make_app(), database_url) as books:
        await books.db.execute(f'CREATE ROLE "{role}"')
        await books.db.execute(f'GRANT SELECT ON orderloom_views.balances TO "{role}"')
        await books.db.execute("GRANT SELECT (due) ON orderloom_views.balances TO PUBLIC")
    async with serving(make_app(versions=(1, 2)), database_url) as books:
        await books.settle()
        for switch in (books.views.promote, books.views.rollback):
            await switch("balances")
            granted = await books.db.fetchrow(
                "SELECT has_table_privilege($1, $2, 'SELECT'),"
                " has_column_privilege('public', $2, 'due', 'SELECT'),"
                " has_column_privilege('public', $2, 'note', 'SELECT')",
                role,
                "orderloom_views.balances",
            )
            assert tuple(granted) == (True, True, False)
        await books.db.execute("CREATE VIEW report AS SELECT due FROM orderloom_views.balances")
        await books.views.promote("balances")
        with pytest.raises(Conflict, match="report depends on"):
            await books.views.rollback("balances")


async def test_only_generations_that_are_not_live_can_be_dropped(database_url):
    async with serving(make_app(), database_url) as books:
        await books.send(invoice("i1"), customer("ada", "Ada"))
        for action in (books.views.drop, books.views.promote, books.views.rollback):
            with pytest.raises(Conflict):
                await action("balances")
            with pytest.raises(NotFound, match="The views are: balances"):
                await action("other")
        for _ in range(2):
            await books.views.rebuilds.run("balances")
            await books.views.promote("balances")
        assert await states(books) == [(1, "previous"), (1, "live")]
        with pytest.raises(Conflict, match="is the live one"):
            await books.views.drop("balances", 3)
        assert await books.views.drop("balances") == [2]
        await books.send(customer("ada", "Countess", version=2))
        assert (await books.rows())["i1"]["customer_name"] == "Countess"
    async with connected(make_app(versions=()), database_url) as books:
        assert await books.views.drop("balances", 3) == [3]
        left = "SELECT count(*) FROM pg_class WHERE relname ~ '^view_[0-9]|^balances'"
        assert await books.db.fetchval(left) == 0


@pytest.mark.slow
async def test_order_history_gains_a_column_and_loses_it_while_orders_flow(processes):
    version_2 = "tests.views.shop_with_item_count:app"
    server = await processes.serve()
    ranks = {None: 0, "SCHEDULED": 1, "IN_PROGRESS": 2, "COMPLETE": 3}
    furthest, shapes = {}, []

    async def submit():
        assert (await client.post("/api/orders", json=cart(line(quantity=2)))).status_code == 201
        await asyncio.sleep(0.1)

    async def read():
        answer = await client.get("/api/views/order_history/rows?sort=-placed_at&limit=500")
        assert answer.status_code == 200
        rows = answer.json()["items"]
        now = {row["key"]: (ranks[row["status"]], row["complete"]) for row in rows}
        assert len(rows) == 500 or all(now[key] >= was for key, was in furthest.items())
        furthest.update(now)
        shapes.extend({row.get("items") for row in rows})
        await asyncio.sleep(0.05)

    async def views(*arguments):
        done = await processes.run("views", *arguments, "order_history", "--json", app=version_2)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    async with server.client() as client, repeating(submit, read):
        await eventually(lambda: shapes)
        await processes.serve("projector", app=version_2)
        assert (await views("rebuild"))["difference"]["added_columns"] == ["items"]
        assert (await views("promote"))["version"] == 2
        await eventually(lambda: shapes[-1] == 2)
        assert (await views("rollback"))["version"] == 1
        await eventually(lambda: shapes[-1] is None)
    assert [shape for shape, _ in itertools.groupby(shapes)] == [None, 2, None]


async def test_a_promotion_may_begin_before_any_projector_has_run(database_url):
    async with connected(make_app(), database_url) as books:
        await books.views.prepare()
    async with connected(make_app(versions=(1, 2)), database_url) as books:
        await books.views.prepare()
        promoting = asyncio.create_task(books.views.promote("balances"))
        await eventually(lambda: books.runtime.wakeups._alarms.get(PROJECTED))
        async with books.running():
            assert (await promoting).version == 2
