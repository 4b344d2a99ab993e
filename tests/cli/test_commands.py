import json
import re
import socket

import pytest


def assert_refused(done, cause, code=1):
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    assert cause in done.stderr


@pytest.fixture
def port():
    """Bound and not listening: nothing else can take it, and a connection is refused."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.slow
async def test_an_unreachable_database_is_named_without_its_password(processes, port):
    done = await processes.run(
        "migrate", "--database-url", f"postgresql://me:hunter2@127.0.0.1:{port}/shop"
    )
    assert_refused(done, f"Cannot connect to the database at 127.0.0.1:{port}")
    assert "hunter2" not in done.stderr
    assert_refused(
        await processes.run("--database-url", "mysql://me:hunter2@db", "migrate"), "postgresql://"
    )


async def test_a_port_in_use_is_named(processes, port):
    assert_refused(
        await processes.run("serve", "--port", port), f"port {port}: Address already in use"
    )


@pytest.mark.slow
async def test_a_misspelt_app_is_named(processes):
    (processes.folder / "mine.py").write_text("import orderloom\nshop = orderloom.App()\n")
    assert_refused(await processes.run("migrate", app="mien:shop"), "No module named 'mien'")
    assert_refused(await processes.run("migrate", app="mine:app"), "Did you mean mine:shop?")


@pytest.mark.slow
async def test_bad_settings_and_usage_are_named(processes):
    assert_refused(await processes.run("migrate", node_timeout="soon"), "ORDERLOOM_NODE_TIMEOUT")
    assert_refused(await processes.run("serve", "--only", "web,worker"), "'worker'", code=2)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--only", "web"), ("--host", "0.0.0.0")])
async def test_the_embedded_database_is_refused_where_it_could_vanish(processes, flags):
    assert_refused(await processes.run("serve", *flags, database_url=None), "ORDERLOOM_DATA_DIR")


@pytest.mark.slow
async def test_the_first_start_shows_a_key_once_and_a_revoked_key_stops_working(processes):
    server = await processes.serve("web", api_key=None)
    key = re.search(r"olk_\S+", server.output)[0]
    assert "olk_" not in (await processes.serve("web", api_key=None)).output

    made = json.loads((await processes.run("keys", "create", "--role", "viewer", "--json")).stdout)
    async with server.client(key) as operator, server.client(made["key"]) as viewer:
        assert (await viewer.get("/api/orders")).status_code == 200
        await processes.run("keys", "revoke", made["id"])
        assert (await viewer.get("/api/orders")).status_code == 401
        nodes = (await operator.get("/api/nodes")).json()["items"]
    assert [(node["roles"], node["memory_bytes"] > 0) for node in nodes] == [(["web"], True)] * 2


@pytest.mark.slow
async def test_users_text_is_printed_as_text(processes):
    order_id = "[bold]x[/]\x1b[2J"
    async with (await processes.serve("web")).client() as client:
        cart = {"currency": "GBP", "lines": [{"sku": "a", "quantity": 1, "unit_price": "1"}]}
        await client.put("/api/orders/[bold]x[%2F]%1B[2J", json=cart)
    assert r"[bold]x[/]\x1b[2J" in (await processes.run("orders", "list")).stdout
    shown = json.loads((await processes.run("orders", "show", order_id, "--json")).stdout)
    assert (shown["id"], shown["audit"][0]["action"]) == (order_id, "created")
    assert_refused(await processes.run("orders", "show", "other"), "no order with that id")
