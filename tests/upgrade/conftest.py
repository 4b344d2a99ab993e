from functools import cache

import pytest

from tests.support.processes import ORDERLOOM
from tests.upgrade.release import COMMITS, PREVIOUS, Release, unpack_release


@pytest.fixture(scope="session")
def program_of(tmp_path_factory):
    return cache(lambda release: unpack_release(COMMITS[release], tmp_path_factory.mktemp("old")))


@pytest.fixture
def release():
    """Which release `old` is. A test picks others by making this a parameter."""
    return PREVIOUS


@pytest.fixture
async def database_url(new_database):
    return await new_database(empty=True)


@pytest.fixture
def old(processes, program_of, release):
    processes.settings.update(app="tests.upgrade.app:app", node_timeout=4)
    return Release(processes, program_of(release))


@pytest.fixture
def new(processes):
    return Release(processes, ORDERLOOM)
