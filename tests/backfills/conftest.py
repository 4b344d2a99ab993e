import pytest

from tests.backfills.stock import Service
from tests.events.inputs.conftest import their_nats  # noqa: F401


@pytest.fixture
def service():
    return Service()


@pytest.fixture(autouse=True)
def _watermarks_come_quickly(monkeypatch):
    monkeypatch.setattr("orderloom.events.producers.relay._IDLE_WATERMARKS", 0.05)
