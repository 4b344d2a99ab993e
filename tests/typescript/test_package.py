"""The TypeScript package, installed from its packed file in an empty folder."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from orderloom import RetryPolicy
from orderloom.roles.node import running_node
from tests.support import needs
from tests.support.processes import API_KEY, ROOT, Processes
from tests.typescript.test_remote_steps import PARCEL, SECRET, parcels
from tests.web import bakery
from tests.web.console.test_browser import OFFLINE_FLAGS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

MISTAKES = {
    "a detail of the wrong type": ('flavour: "lemon"', "flavour: 7"),
    "a missing detail": (', reference: "r-1"', ""),
    "another flow's details": ('flavour: "lemon", reference: "r-1"', "grams: 500"),
    "another flow's signal body": ("cents: 1200", 'voucher: "v"'),
    "an unknown signal": ("signals/paid", "signals/payed"),
    "a detail that the answer lacks": ("details.flavour", "details.grams"),
}
OPTIONS = ["--strict", "--skipLibCheck", "--target", "es2022", "--module", "nodenext"]

FOLLOW_IN_A_PAGE = """async ([source, token]) => {
    const module = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    const { followView } = await import(module);
    (async () => {
        for await (const { rows, fresh } of followView({ baseUrl: "", view: "cakes", token }))
            document.title = [fresh, ...[...rows.values()].map((row) => row.status)].join(" ");
    })();
}"""


def run(folder, *command, succeeds=True):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    install = [needs.program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder = tmp_path_factory.mktemp("typescript")
    built = shutil.ignore_patterns("node_modules", "dist", "build")
    package = shutil.copytree(ROOT / "typescript", folder / "package", ignore=built)
    run(package, *install)
    packed = package / run(package, "npm", "pack", "--silent").strip()
    project = shutil.copytree(Path(__file__).with_name("project"), folder / "project")
    run(project, *install, packed)
    return project


def compile(project, *files, succeeds=True):
    return run(project, "node_modules/.bin/tsc", *OPTIONS, *files, succeeds=succeeds)


def start(processes: Processes, script, *arguments, **variables):
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return processes.start(script, *arguments, program=["env", *assignments, "node"])


async def test_it_places_an_order_and_follows_its_row_and_a_wrong_body_does_not_compile(
    project, processes
):
    server = await processes.serve(app=bakery.APP)
    async with server.client() as api:
        (project / "openapi.json").write_bytes((await api.get("/openapi.json")).content)
    generate = ["openapi.json", "--default-non-nullable=false", "-o", "orderloom.d.ts"]
    run(project, "node_modules/.bin/openapi-typescript", *generate)
    client = (project / "client.ts").read_text()
    files = {f"wrong{number}.ts": mistake for number, mistake in enumerate(MISTAKES)}
    for file, mistake in files.items():
        (project / file).write_text(client.replace(*MISTAKES[mistake]))

    errors = compile(project, "client.ts", *files, succeeds=False)
    assert [mistake for file, mistake in files.items() if file not in errors] == []
    assert "client.ts" not in errors
    assert run(project, "node", "client.js", server.url, API_KEY) == "201 202 COMPLETE lemon\n"


async def test_a_page_follows_a_view_across_a_restart_of_the_server(project, processes):
    from playwright.async_api import async_playwright, expect

    chromium = needs.program("chromium")
    server = await processes.serve(app=bakery.APP)
    source = (project / "node_modules/orderloom/dist/follow.js").read_text()
    async with async_playwright() as playwright, server.client() as api:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = await browser.new_page()
        await page.route("**/page", lambda route: route.fulfill(content_type="text/html", body=""))
        await page.goto(f"{server.url}/page")
        await page.evaluate(FOLLOW_IN_A_PAGE, [source, API_KEY])
        await api.put("/api/flows/cake/orders/1", json={"flavour": "lemon", "reference": "r"})
        await expect(page).to_have_title("true IN_PROGRESS", timeout=60_000)

        await server.terminate()
        await expect(page).to_have_title("false IN_PROGRESS", timeout=60_000)
        again = processes.start("serve", "--port", server.url.rpartition(":")[2], app=bakery.APP)
        await again.wait_for("is running")
        await api.post("/api/flows/cake/orders/1/signals/paid", json={"cents": 1})
        await expect(page).to_have_title("true COMPLETE", timeout=60_000)


async def test_a_service_that_is_killed_in_a_step_and_then_rejects(
    project, processes, database_url
):
    compile(project, "service.ts")
    first = start(processes, project / "service.js", SECRET, 0, "hang")
    port = (await first.wait_for(r"port \D*?(\d\d+)\n"))[1]
    retry = RetryPolicy(attempts=500, first_delay=0.2, max_delay=0.2)
    app, flow = parcels(f"http://127.0.0.1:{port}", retry=retry)
    async with app.connect(database_url=database_url) as runtime, running_node(runtime):
        order = await flow.submit(PARCEL)
        await first.wait_for("order_id")
        first.kill()
        second = start(processes, project / "service.js", SECRET, port, "reject")
        order = await app.get(order.id, wait=60)

    lines = (first.output + second.output).splitlines()
    killed, rejected, undone = [json.loads(line) for line in lines if line.startswith("{")]
    assert (order.status, order.failure.message) == ("FAILED", "no carrier serves Zoë")
    assert [each["work"] for each in (killed, rejected, undone)] == ["run", "run", "undo"]
    assert killed["attempt"] == 1 < rejected["attempt"]
    assert killed["idempotency_key"] == rejected["idempotency_key"] == undone["run_key"]


async def test_the_fulfilment_example_has_its_labels_printed(project, processes, monkeypatch):
    shutil.copy(ROOT / "examples/fulfilment/labels/server.ts", project)
    compile(project, "server.ts")
    labels = start(processes, project / "server.js", LABELS_SECRET=SECRET, PORT=0)
    monkeypatch.setenv("LABELS_URL", (await labels.wait_for(r"Listening on (\S+)"))[1])
    monkeypatch.setenv("LABELS_SECRET", SECRET)
    server = await processes.serve(app="examples.fulfilment.app:app")
    lines = [{"sku": "flooded/TEA", "quantity": 1, "price": "4.00"}]
    parcel = {"customer_id": "c", "address": "1 Mill Lane", "lines": lines, "warehouse": "flooded"}
    async with server.client() as api:
        (await api.put("/api/flows/shipment/orders/1", json=parcel)).raise_for_status()
        order = (await api.get("/api/orders/1?wait=60")).json()
    assert (order["status"], order["failure"]["step"]) == ("FAILED", "hand_over")
    code = (await labels.wait_for(r"Printed (LBL-\w+)"))[1]
    await labels.wait_for(f"Voided {code}")
