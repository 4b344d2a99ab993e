"""New code meeting orders that old code began, on real processes."""

import sys

import pytest

from tests.support.waiting import eventually

APP = """
from pydantic import BaseModel
from orderloom import App

class Old(BaseModel):
    item: str

class New(BaseModel):
    item: str
    count: int

app = App()

def define(version, details, *names):
    flow = app.flow("sale", details=details, version=version)
    flow.step(name="confirm", signal="go")(lambda ctx: None)
    for name in names:
        flow.step(name=name)(lambda ctx: None)
    return flow
"""


@pytest.fixture
def deploy(processes):
    processes.settings["node_timeout"] = 2

    def write(name, definitions):
        (processes.folder / f"{name}.py").write_text(f"{APP}\n{definitions}\n")
        return f"{name}:app"

    return write


@pytest.fixture
async def first_release(processes, deploy):
    """Leaves the order `old` waiting for its signal, and nothing running."""
    app = deploy("first", 'define(1, Old, "pack", "ship")')
    server = await processes.serve(app=app)
    async with server.client() as client:
        await client.put("/api/orders/old", json={"item": "tea"})
        assert (await client.get("/api/orders/old?wait=30")).json()["operation"] == "wait"
    await server.terminate()
    return app


async def finished_steps(client, order_id):
    async def complete():
        order = (await client.get(f"/api/orders/{order_id}")).json()
        return order["status"] == "COMPLETE" and not order["needs_attention"] and order

    return [step["name"] for step in (await eventually(complete))["steps"]]


@pytest.mark.slow
async def test_other_steps_under_a_version_in_use_are_refused(processes, deploy, first_release):
    changes = {"added": '"pack", "wrap", "ship"', "renamed": '"box", "ship"', "removed": '"ship"'}
    for name, steps in changes.items():
        done = await processes.run(
            "serve", "--only", "processor", app=deploy(name, f"define(1, Old, {steps})")
        )
        assert done.returncode == 1
        assert "steps are: confirm, pack, ship" in done.stderr
        assert "version=2" in done.stderr


@pytest.mark.slow
async def test_versions_side_by_side_each_finish_their_own_orders(processes, deploy, first_release):
    both = deploy("both", 'define(1, Old, "pack", "ship"); define(2, New, "box")')
    async with (await processes.serve(app=both)).client() as client:
        await client.put("/api/orders/new", json={"item": "tea", "count": 2})
        for order_id in ("old", "new"):
            await client.post(f"/api/orders/{order_id}/signals/go")
        assert await finished_steps(client, "old") == ["confirm", "pack", "ship"]
        assert await finished_steps(client, "new") == ["confirm", "box"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("definitions", "why"),
    [
        ('define(2, New, "box")', "No running processor has"),
        ('define(1, New, "pack", "ship")', "no longer fit"),
    ],
)
async def test_an_order_that_the_new_code_cannot_run_waits_visibly(
    processes, deploy, first_release, definitions, why
):
    web = await processes.serve("web,dispatcher", app=deploy("second", definitions))
    unable = await processes.serve("processor", app="second:app")
    async with web.client() as client:
        await client.post("/api/orders/old/signals/go")

        async def attention():
            return (await client.get("/api/orders/old")).json()["attention"]

        assert why in await eventually(attention)
        await unable.terminate()
        await processes.serve("processor", app=first_release)
        await client.post("/api/orders/old/retry")
        assert await finished_steps(client, "old") == ["confirm", "pack", "ship"]


@pytest.mark.slow
async def test_an_order_from_changed_code_locks_no_release_out(processes, deploy, first_release):
    changed = deploy("changed", 'flow = define(1, Old, "ship")')
    script = "import asyncio, changed; asyncio.run(changed.flow.submit({'item': 'tea'}))"
    submitter = processes.start("-c", script, program=[sys.executable])
    await eventually(lambda: submitter.popen.poll() == 0)
    for app in (first_release, changed):
        assert (await processes.serve("processor", app=app)).running


@pytest.mark.slow
async def test_orders_that_wait_for_a_removed_version_are_flagged_and_named(
    processes, deploy, first_release
):
    server = await processes.serve(app=deploy("second", 'define(2, New, "box")'))
    await server.wait_for("Flow sale version 1 has 1 unfinished order")
    async with server.client() as client:

        async def old():
            return (await client.get("/api/orders/old")).json()

        async def attention():
            return (await old())["attention"]

        async def waits_as_before():
            order = await old()
            return (order["needs_attention"], order["waiting_for"]) == (False, "go")

        assert "No running processor has" in await eventually(attention)
        await processes.serve("processor", app=first_release)
        await eventually(waits_as_before)
