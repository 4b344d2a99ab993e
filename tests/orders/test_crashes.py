"""Real processes that are killed, frozen, cut off and replaced."""

import asyncio
import itertools
import time
from functools import partial

import pytest

from orderloom.db.embedded import embedded_server
from tests.support.cluster import NODE_TIMEOUT, Cluster
from tests.support.crashing import postgres_down
from tests.support.processes import Processes
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, persist

RUNS = ["run a", "run b", "run c", "run d"]
UNDOS = ["undo d", "undo c", "undo b", "undo a"]


def without_repeats(effects):
    return [effect for effect, _ in itertools.groupby(effects)]


@pytest.mark.slow
async def test_a_killed_processors_orders_are_finished_by_another(cluster):
    doomed = await cluster.processes.serve("processor")
    await cluster.processes.serve("dispatcher")
    ids = [await cluster.submit(f"o{n}", {"run d": "wait gate"}) for n in range(10)]
    for order_id in ids:
        await cluster.has_begun(order_id, "run d")
    await cluster.processes.serve("processor")

    doomed.kill()
    killed_at = time.monotonic()
    cluster.open_gate()
    orders = [await cluster.ended(order_id) for order_id in ids]

    assert time.monotonic() - killed_at < NODE_TIMEOUT + 5
    assert {order.status for order in orders} == {"COMPLETE"}
    for order_id in ids:
        assert await cluster.effects(order_id, "began") == [*RUNS, "run d"]


@pytest.mark.slow
@pytest.mark.parametrize("work", [RUNS, UNDOS], ids=["forward", "back"])
async def test_a_crash_at_every_boundary_leaves_a_legal_path(cluster, work):
    settings = {"node_timeout": 1.5, "concurrency": 1}
    await cluster.processes.serve("dispatcher", **settings)
    failing = {"run d": "reject"} if work is UNDOS else {}
    ids = [
        await cluster.submit(f"{what}-{when}", {what: f"die {when}", **failing})
        for what in work
        for when in ("before", "after")
    ]
    async with cluster.supervised(2, **settings):
        orders = [await cluster.ended(order_id, 120) for order_id in ids]

    assert len(list(cluster.processes.folder.glob("died-*"))) == 8
    for order in orders:
        effects = await cluster.effects(order.id)
        assert order.status == ("FAILED" if failing else "COMPLETE")
        assert without_repeats(effects) == (RUNS[:3] + UNDOS if failing else RUNS)
        assert (effects.count("run c"), effects.count("undo c")) == (1, bool(failing))


@pytest.mark.slow
async def test_a_frozen_processor_does_nothing_more_when_it_wakes(cluster):
    frozen = await cluster.processes.serve("processor")
    await cluster.processes.serve("dispatcher")
    ids = [await cluster.submit(step, {f"run {step}": "wait gate"}) for step in "ac"]
    for step in "ac":
        await cluster.has_begun(step, f"run {step}")
    frozen.freeze()
    cluster.open_gate()
    await cluster.processes.serve("processor")
    before = [await cluster.ended(order_id) for order_id in ids]

    frozen.thaw()
    await frozen.wait_for("rejoined")
    assert await frozen.terminate() == 0

    assert [await cluster.orders.get(order_id) for order_id in ids] == before
    for step in "ac":
        assert sorted(await cluster.effects(step, "began")) == sorted([*RUNS, f"run {step}"])
        assert (await cluster.effects(step)).count("run c") == 1


@pytest.mark.slow
async def test_every_role_rides_out_a_database_crash_during_a_takeover(tmp_path):
    with embedded_server(tmp_path / "db") as url:
        processes = Processes(tmp_path, database_url=url)
        try:
            async with Cluster.open(processes) as cluster:
                await crash_during_takeover(cluster, tmp_path / "db")
        finally:
            processes.close()


async def crash_during_takeover(cluster, folder):
    web, doomed = await asyncio.gather(
        cluster.processes.serve("web,dispatcher"), cluster.processes.serve("processor")
    )
    async with web.client() as client:

        async def submit(order_id):
            body = {"do": {"run b": "wait gate"}}
            return await client.put(f"/api/orders/{order_id}?flow=saga", json=body)

        assert [(await submit(n)).status_code for n in range(5)] == [201] * 5
        await cluster.has_begun("4", "run b")
        heir = await cluster.processes.serve("processor")
        doomed.kill()
        await eventually(lambda: "took back" in web.output, every=0.005)
        with postgres_down(folder):
            answers = [
                await submit(5),
                await client.get("/api/orders/0"),
                await client.get("/readyz"),
            ]
            assert [answer.status_code for answer in answers] == [503] * 3
            assert (await client.get("/healthz")).status_code == 200
            await asyncio.sleep(NODE_TIMEOUT + 0.5)
        cluster.open_gate()

        async def accepted():
            return (await submit(5)).status_code in (200, 201)

        await eventually(accepted)
    for number in range(6):
        assert (await persist(partial(cluster.ended, str(number)))).status == "COMPLETE"
        assert (await cluster.effects(str(number))).count("run c") == 1
    assert web.running
    assert heir.running


@pytest.mark.slow
async def test_an_answer_lost_just_after_a_commit_repeats_nothing(cluster, database_url):
    answered = set()

    def is_a_first_write(sent):
        # The arguments of each transition, and every other COMMIT of a transactional step.
        is_write = b"processor" in sent and b'"steps"' in sent and b'"completed","c"' not in sent
        if is_write or b"COMMIT" in sent:
            first = sent not in answered
            answered.symmetric_difference_update([sent])
            return first
        return False

    async with Proxy(database_url).open() as proxy:
        proxy.drop_after = is_a_first_write
        await cluster.processes.serve(
            "dispatcher,processor", database_url=proxy.url, node_timeout=10
        )
        order = await cluster.ended(await cluster.submit("o"))
    assert proxy.drops >= 5
    assert order.status == "COMPLETE"
    assert await cluster.effects("o", "began") == RUNS
    assert await cluster.effects("o") == RUNS


@pytest.mark.slow
async def test_a_rolling_restart_under_one_name_drains_and_hands_back(cluster):
    old = await cluster.processes.serve("processor", "--node", "worker", node_timeout=60)
    await cluster.processes.serve("dispatcher", node_timeout=60)
    ids = [await cluster.submit(f"o{n}", {"run b": "wait gate"}) for n in range(60)]
    await cluster.has_begun("o49", "run b")
    new = await cluster.processes.serve("processor", "--node", "worker", node_timeout=60)
    await cluster.has_begun("o59", "run b")

    old.popen.terminate()
    await eventually(
        lambda: cluster.db.fetchval(
            "SELECT count(*) = 1 FROM orderloom.nodes WHERE name = 'worker' AND plans = '{}'"
        )
    )
    assert old.running
    cluster.open_gate()
    for order_id in ids:
        assert (await cluster.ended(order_id, 30)).status == "COMPLETE"
        assert await cluster.effects(order_id, "began") == RUNS

    await eventually(lambda: not old.running)
    assert old.popen.returncode == 0
    later = await cluster.db.fetch("SELECT DISTINCT pid FROM effects WHERE step IN ('c', 'd')")
    assert [row["pid"] for row in later] == [new.pid_of("processor")]
