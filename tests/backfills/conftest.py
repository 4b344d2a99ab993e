import pytest

from tests.backfills.stock import Service


@pytest.fixture
def service():
    return Service()


@pytest.fixture(autouse=True)
def _watermarks_come_quickly(monkeypatch):
    monkeypatch.setattr("orderloom.events.producers.relay._IDLE_WATERMARKS", 0.05)
