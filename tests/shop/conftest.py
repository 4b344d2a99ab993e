import pytest

from orderloom.shop import app
from orderloom.testing import harness


@pytest.fixture
async def shop(postgres):
    async with harness(app, server_url=postgres) as engine:
        yield engine


@pytest.fixture
async def api(shop):
    async with shop.client() as client:
        yield client
