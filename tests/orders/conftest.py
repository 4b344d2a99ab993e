import pytest
from pydantic import BaseModel

from orderloom import App
from orderloom.testing import harness
from tests.support.cluster import Cluster


class Details(BaseModel):
    amount: int = 1
    note: str = ""


@pytest.fixture
def orderloom_app():
    return App()


@pytest.fixture
def flow(orderloom_app):
    return orderloom_app.flow("sale", details=Details)


@pytest.fixture
def calls():
    return []


@pytest.fixture
def add_step(flow, calls):
    """Add a step, with an undo, that only notes its calls."""

    def add(name, to=flow, **options):
        async def run(ctx):
            calls.append(name)

        async def undo(ctx):
            calls.append(f"undo {name}")

        to.step(name=name, **options)(run).undo(undo)

    return add


@pytest.fixture
def start(orderloom_app, postgres):
    """`async with start() as engine`, once the test has defined its steps."""
    return lambda **options: harness(orderloom_app, server_url=postgres, **options)


@pytest.fixture
async def cluster(processes):
    async with Cluster.open(processes) as cluster:
        yield cluster
