import asyncio
import itertools
import os

import asyncpg
import pytest
from hypothesis import settings

from orderloom.db.embedded import throwaway_server
from orderloom.db.migrate import migrate
from orderloom.db.pool import Database
from tests.support.processes import Processes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ORDERLOOM_") and not name.startswith(
            ("ORDERLOOM_TEST", "ORDERLOOM_POS")
        ):
            monkeypatch.delenv(name)


async def _execute(url, statement):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(statement)
    finally:
        await connection.close()


@pytest.fixture(scope="session")
def postgres():
    """The URL of this worker's server. A test that crashes a server starts its own."""

    async def make_template(url):
        # The default template, so that no harness has to migrate its database either.
        async with Database.open(url.replace("/postgres?", "/template1?")) as db:
            await migrate(db)

    with throwaway_server(settings=("wal_level=logical", "fsync=off")) as url:
        asyncio.run(make_template(url))
        yield url


@pytest.fixture
async def new_database(postgres):
    """`await new_database()` is the URL of a fresh one, migrated unless `empty`."""
    names = []

    async def create(*, empty=False):
        names.append(name := f"test_{next(_numbers)}")
        template = "template0" if empty else "template1"
        await _execute(postgres, f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        return postgres.replace("/postgres?", f"/{name}?")

    yield create
    for name in names:
        await _execute(postgres, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
async def database_url(new_database):
    return await new_database()


@pytest.fixture
async def db(database_url):
    async with Database.open(database_url) as db:
        yield db


@pytest.fixture
def processes(tmp_path, database_url):
    processes = Processes(tmp_path, database_url=database_url)
    yield processes
    processes.close()
    for process in processes.started:
        print(f"--- {' '.join(process.popen.args[1:])}\n{process.output[-4000:]}")
