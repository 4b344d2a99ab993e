"""Which app and which database a command takes."""

import asyncpg
import pytest

from orderloom import App, Misconfigured
from orderloom.settings import Settings
from tests.cli.test_commands import assert_refused

MINE = "import orderloom\napp = orderloom.App()\n"


@pytest.mark.parametrize("name", ["database_url", "read_database_url", "broker_url"])
def test_an_empty_url_is_refused(name, monkeypatch):
    variable = f"ORDERLOOM_{name.upper()}"
    with pytest.raises(Misconfigured, match=f"{variable} is set, and empty"):
        App(**{name: " "}).load_settings()
    monkeypatch.setenv(variable, "")
    with pytest.raises(Misconfigured, match=f"{variable} is set, and empty"):
        Settings.load()
    assert getattr(Settings.load(**{name: "postgresql://db"}), name)


async def tables_outside_orderloom(url):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(
            "SELECT count(*) FROM pg_tables WHERE schemaname !~ '^(pg_|information_|orderloom)'"
        )
    finally:
        await connection.close()


@pytest.mark.slow
async def test_the_shop_is_set_up_at_a_url_only_when_it_is_named(processes, database_url):
    assert (await processes.run("orders", "list", app=None)).returncode == 0
    assert_refused(await processes.run("serve", "--port", 0, app=None), "No app is named")
    relay = await processes.serve("relay", app=None)
    assert f"Database: {database_url.partition('?')[0].rpartition('/')[2]} at " in relay.output
    assert await tables_outside_orderloom(database_url) == 0

    assert (await processes.run("migrate", app="orderloom.shop:app")).returncode == 0
    assert await tables_outside_orderloom(database_url) > 0
    await processes.serve("processor", app=None)


@pytest.mark.slow
async def test_a_new_embedded_database_is_the_shops_and_another_apps_is_not(processes):
    processes.settings.update(app=None, database_url=None)
    shop = await processes.serve(None, data_dir="shop")
    assert f"Database: embedded, in {processes.folder / 'shop'}" in shop.output

    (processes.folder / "mine.py").write_text(MINE)
    project = processes.folder / "pyproject.toml"
    project.write_text('[tool.orderloom]\napp = "mine:app"\n')
    assert "shop" not in (await processes.run("migrate")).stdout
    project.write_text('[tool.orderloom]\nap = "mine:app"\n')
    assert_refused(await processes.run("migrate"), "takes only app")
    project.unlink()
    assert (await processes.run("migrate")).stdout == "Up to date.\n"
