"""The manual's code runs, its links lead somewhere, and it names everything that is public."""

import asyncio
import re
import subprocess
import sys

import pytest

import orderloom
from orderloom.settings import Settings
from tests.support import needs
from tests.support.processes import ROOT, environment
from tests.support.waiting import eventually

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def write_file(folder, block):
    """A block's first line is a comment that names the file it goes in."""
    with (folder / block.split()[1]).open("a") as file:
        file.write(block)


async def run(folder, *command):
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=folder, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
async def test_the_tutorial_works_as_written(processes):
    needs.program("curl")
    folder = processes.folder
    flow, view, test = blocks("docs/tutorial.md", "python")
    _, serve, order, collect, query, _ = blocks("docs/tutorial.md", "sh")
    define_api = order.splitlines()[0]

    async def start():
        variable, _, _, *flags = serve.split()
        return await processes.serve(None, *flags, api_key=variable.partition("=")[2])

    async def type_in(lines):
        script = f"{define_api}\n{lines}".replace("http://127.0.0.1:8000", server.url)
        return (await run(folder, "bash", "-ec", script)).splitlines()[-1]

    write_file(folder, flow)
    server = await start()
    assert '"status":"FAILED"' in await type_in(order)
    assert '"flow_version":1,"status":"COMPLETE"' in await type_in(collect)
    await server.terminate()
    assert "voiding the key" in server.output

    write_file(folder, view)
    server = await start()

    async def shows_the_lemon_cake():
        return '"flavour":"lemon"' in await type_in(query)

    await eventually(shows_the_lemon_cake)
    write_file(folder, test)
    assert "1 passed" in await run(folder, sys.executable, "-m", "pytest")


@pytest.mark.slow
async def test_the_tutorial_for_views_works_as_written(processes):
    needs.program("curl")
    for block in blocks("docs/tutorial-views.md", "python"):
        write_file(processes.folder, block)
    _, serve, send, query = blocks("docs/tutorial-views.md", "sh")
    (processes.folder / "pyproject.toml").write_text(*blocks("docs/tutorial-views.md", "toml"))
    variable, _, _, *flags = serve.split()
    server = await processes.serve(None, *flags, app=None, api_key=variable.partition("=")[2])

    async def shows_the_total():
        script = (send + query).replace("http://127.0.0.1:8000", server.url)
        return '"name":"Ann Lee","paid":"25.00"' in await run(
            processes.folder, "bash", "-ec", script
        )

    await eventually(shows_the_total)
    assert (await processes.run("views", "rebuild", "payments", app=None)).returncode == 0
    assert "1 passed" in await run(processes.folder, sys.executable, "-m", "pytest")


@pytest.mark.slow
async def test_the_readmes_code_runs(tmp_path):
    (code,) = blocks("README.md", "python")
    (tmp_path / "readme.py").write_text(code)
    (tmp_path / "use.py").write_text(
        "import asyncio, readme, orderloom.testing\n"
        "async def main():\n"
        "    async with orderloom.testing.harness(readme.app) as engine:\n"
        "        for total in (5, 50_000):\n"
        "            await readme.checkout.submit({'customer_id': 'c', 'total': total})\n"
        "        await engine.run_until_idle()\n"
        "        rows = await readme.app.rows('my_orders', customer_id='c', sort='total')\n"
        "        print([row['status'] for row in rows.items])\n"
        "asyncio.run(main())\n"
    )
    assert "['COMPLETE', 'FAILED']" in await run(tmp_path, sys.executable, "use.py")


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = (
                re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.is_file() else []
            )
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.relative_to(ROOT)}: {target}#{anchor}")
    assert broken == []


def test_every_public_name_and_setting_is_documented():
    manual = "\n".join(page.read_text() for page in PAGES)
    names = [*orderloom.__all__, *(f"ORDERLOOM_{name.upper()}" for name in Settings.model_fields)]
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []


def test_the_python_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in orderloom.__all__ if f"`orderloom.{name}`" not in reference] == []
