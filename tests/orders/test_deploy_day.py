"""Deploying flows, with real processes and the command line."""

import asyncio
import json
import os
from collections import Counter, defaultdict

import pytest

from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.definition.desk import Submission
from tests.orders import deploying
from tests.orders.deploying import app
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ORDERS = int(os.environ.get("ORDERLOOM_TEST_MOVED_ORDERS", "500"))


@pytest.fixture
async def runtime(processes, database_url):
    processes.settings.update(app=deploying.APP, node_timeout=20)
    async with app.connect(database_url=database_url) as runtime:
        yield runtime


@pytest.mark.timeout(900)
async def test_waiting_orders_move_beside_traffic_and_across_a_killed_dispatcher(
    processes, runtime
):
    async def stand(places):
        async def do_they():
            rows = await runtime.db.fetch(
                """SELECT flow_version, coalesce(current_step, status), count(*)
                FROM orderloom.orders WHERE flow = 'sale' AND processing_node IS NULL
                GROUP BY 1, 2"""
            )
            assert {(version, place): count for version, place, count in rows} == places
            return True

        await eventually(do_they, timeout=60 + ORDERS / 25, every=0.3)

    async def traffic():
        while True:
            await deploying.traffic.submit({"number": 0})
            await asyncio.sleep(0.02)

    async def has_begun():
        return (await bulk.get(moving.id)).done

    await app.use_flow("sale", 1)
    sales = [Submission({"number": number}) for number in range(ORDERS)]
    await runtime.orders.submit_many(deploying.sale, sales)
    _, doomed = await asyncio.gather(processes.serve("processor"), processes.serve("dispatcher"))
    await stand({(1, "review"): ORDERS})

    sending, bulk = asyncio.create_task(traffic()), runtime.orders.bulk
    wanted = OrderFilter(flow="sale", version=1)
    moving = await bulk.begin("move", wanted, actor="test", reason=None, to_version=2)
    await eventually(has_begun, every=0.01)
    doomed.kill()
    assert (await bulk.get(moving.id)).done < ORDERS
    await processes.serve("dispatcher")
    await stand({(2, "ship"): ORDERS * 9 // 10, (2, "FAILED"): ORDERS // 10})
    assert sending.cancel()
    ended = "SELECT count(*) FROM orderloom.orders WHERE flow <> 'sale' AND status = 'COMPLETE'"
    assert await runtime.db.fetchval(ended) > 0
    assert ((moved := await bulk.get(moving.id)).done, moved.skipped) == (ORDERS, {})

    work, keys = defaultdict(list), {}
    for line in (processes.folder / "record").read_text().splitlines():
        order_id, what, keys[order_id, what] = line.split()
        work[order_id].append(what)
    assert Counter(" ".join(each) for each in work.values()) == {
        "charge review screen": ORDERS * 9 // 10,
        "charge review screen refund": ORDERS // 10,
    }
    assert all(key == keys[id, "charge"] for (id, what), key in keys.items() if what == "refund")

    await app.pause_flow("sale", step="review")
    await app.use_flow("sale", "latest")
    await runtime.orders.submit_many(deploying.sale, sales[:20])
    await stand({(2, "ship"): ORDERS * 9 // 10, (2, "FAILED"): ORDERS // 10, (2, "review"): 20})
    back = "orders move --flow sale --version 2 --to-version 1 --yes --json"
    report = json.loads((await processes.run(*back.split())).stdout)
    refusal = "It has started screen, which that version lacks"
    assert (report["done"], report["skipped"]) == (20, {refusal: ORDERS * 9 // 10})


async def test_check_says_what_a_deploy_would_break(processes, runtime, monkeypatch):
    async def check(versions):
        monkeypatch.setenv("VERSIONS", versions)
        done = await processes.run("check")
        return done.returncode, done.stdout

    await app.use_flow("sale", 1)
    await deploying.sale.submit({"number": 1})
    assert await check("1,2") == (0, "This code can be deployed.\n")
    code, said = await check("2")
    assert code == 1 and "Flow sale version 1 has 1 unfinished orders" in said
    code, said = await check("1,changed")
    assert code == 1 and "The steps of flow sale version 1 have changed" in said


async def test_check_writes_nothing(processes, db):
    done = await processes.run("check", "--json", "--app", "orderloom.shop:app")
    assert json.loads(done.stdout)["ok"], done.stderr
    assert not await db.fetchval("SELECT to_regnamespace('shop')")


async def test_check_passes_no_code_that_it_has_not_seen(processes):
    done = await processes.run("check", app=None)
    assert done.returncode == 1 and "No app is named" in done.stdout
    done = await processes.run("contracts", "write", processes.folder, app=None)
    assert done.returncode == 1 and "No app is named" in done.stderr


async def test_the_flows_commands(processes, runtime):
    async def run(command):
        done = await processes.run("flows", *command.split())
        return done.stdout + done.stderr

    assert "No running processor has version 1" in await run("use sale 1")
    assert "Step charge of sale is paused" in await run("pause sale --step charge --reason down")
    listed, steps = await asyncio.gather(run("list"), run("steps sale"))
    assert "chosen by" in listed and "(command line): down" in listed and "review" in steps
    assert (await run("resume --all")).startswith("Resumed.\n")
