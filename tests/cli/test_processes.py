"""The parent of `serve`, and its children."""

import os
import signal
import sys

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.db.test_embedded import is_gone
from tests.support import scripted
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
async def cluster(processes):
    async with Cluster.open(processes) as cluster:
        yield cluster


async def samples(server, name):
    async with server.client() as api:
        text = (await api.get("/metrics")).raise_for_status().text
    families = text_string_to_metric_families(text)
    return [each for family in families for each in family.samples if each.name == name]


async def total(server, name):
    return sum(each.value for each in await samples(server, name))


async def test_children_are_replaced_and_their_work_is_counted_once(cluster):
    server = await cluster.processes.serve(None, "--processes", 2, "--concurrency", 2)
    assert len(server.children("processor")) == len(server.children("projector")) == 2

    async def complete(*ids):
        for order_id in ids:
            await cluster.submit(order_id, {"run a": "sleep 0.2"})
        for order_id in ids:
            assert (await cluster.ended(order_id)).status == "COMPLETE"

    async def have_ended(count):
        return await total(server, "orderloom_orders_ended_total") == count

    await complete(*map(str, range(12)))
    assert await cluster.db.fetchval("SELECT count(DISTINCT pid) FROM effects") == 2
    await eventually(lambda: have_ended(12))
    assert len(await samples(server, "process_resident_memory_bytes")) == 4

    killed, frozen = server.children("processor")[0], server.children("projector")[0]
    killed.kill()
    frozen.suspend()
    await server.wait_for("it got signal 9")
    await server.wait_for("it did not answer for 5 s, and was killed")
    assert is_gone(killed) and is_gone(frozen)

    async def all_are_up():
        return await total(server, "orderloom_process_up") == 4

    await eventually(all_are_up, 60)
    assert await total(server, "orderloom_process_replacements_total") == 2
    assert await have_ended(12)
    await complete("later")
    await eventually(lambda: have_ended(13))


async def test_a_signal_to_all_its_processes_drains_them(cluster):
    server = await cluster.processes.serve(None, "--processes", 2, "--concurrency", 1)
    children = server.children()
    for order_id in "ab":
        await cluster.submit(order_id, {"run a": "wait gate"})
        await cluster.has_begun(order_id, "run a")
    # As Ctrl-C does.
    for process in (*children, server.popen):
        process.send_signal(signal.SIGINT)
    draining = "SELECT count(*) = 2 FROM orderloom.nodes WHERE capacity > 0 AND plans = '{}'"
    await eventually(lambda: cluster.db.fetchval(draining))
    assert not any(map(is_gone, children))
    cluster.open_gate()
    await eventually(lambda: not server.running)
    assert server.popen.returncode == 0 and all(map(is_gone, children))
    assert [await cluster.effects(order_id) for order_id in "ab"] == [["run a"]] * 2
    assert await cluster.db.fetchval("SELECT count(*) FROM orderloom.nodes") == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tie a child to its parent")
async def test_the_parent_is_small_and_takes_even_a_frozen_child_with_it(processes):
    server = await processes.serve(None, app=scripted.APP)
    loaded = {each.path for each in psutil.Process(server.popen.pid).memory_maps()}
    assert not [path for path in loaded if "site-packages" in path]
    children = server.children()
    children[0].suspend()
    server.popen.kill()
    await eventually(lambda: all(map(is_gone, children)))


async def test_a_start_that_fails_says_why_once_and_a_replacement_is_tried_again(processes):
    source = processes.folder / "mine.py"
    source.write_text("raise ValueError('not yet')")
    done = await processes.run("serve", "--port", 0, app="mine:app")
    assert (done.returncode, done.stderr.count("not yet")) == (1, 1)

    good = "import orderloom\napp = orderloom.App()\n"
    source.write_text(good)
    server = await processes.serve(None, app="mine:app")
    source.write_text("raise ValueError('no longer')")
    os.kill(server.pid_of("projector"), signal.SIGKILL)
    await server.wait_for("no longer")
    async with server.client() as api:

        async def health():
            return (await api.get("/healthz")).raise_for_status().json()

        assert await health() == {"status": "degraded", "down": "relay,projector"}
        source.write_text(good)

        async def is_well():
            return await health() == {"status": "ok"}

        await eventually(is_well, 60)


async def test_a_debugger_gets_one_process(processes):
    server = await processes.serve(None, "--dev", "--no-reload", app=scripted.APP)
    assert await total(server, "orderloom_orders_ended_total") == 0
    assert server.children() == []
    assert await server.terminate() == 0
