import pytest

from orderloom import App
from tests.support.brokers import KAFKA, broker_settings
from tests.support.kafka import empty_kafka


@pytest.fixture(params=["postgres", "another postgres", "nats", KAFKA])
async def any_broker(request, tmp_path, new_database):
    """The settings of each kind of log in turn."""
    if request.param == "another postgres":
        yield {"broker_url": await new_database(empty=True)}
    else:
        async with broker_settings(request.param, tmp_path) as settings:
            yield settings


@pytest.fixture
async def runtime(database_url, any_broker):
    async with App().connect(database_url=database_url, **any_broker) as runtime:
        yield runtime


@pytest.fixture
async def kafka():
    return await empty_kafka()


@pytest.fixture
async def local(database_url):
    """A runtime whose log is in its own database."""
    async with App().connect(database_url=database_url) as runtime:
        yield runtime
