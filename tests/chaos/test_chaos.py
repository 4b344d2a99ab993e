import pytest

from tests.chaos.faults import FAULTS, RESTORES
from tests.chaos.hazards import HAZARD_FAULTS
from tests.chaos.run import run_chaos

pytestmark = [pytest.mark.slow, pytest.mark.timeout(500)]


async def test_orders_and_views_come_out_right_after_every_kind_of_fault(tmp_path):
    faults = [*HAZARD_FAULTS, *dict.fromkeys(FAULTS)]
    # The machine may be busy with other tests, and a starved flow stands still for much longer.
    report = await run_chaos(tmp_path, seed=1, orders=400, faults=faults, patience=90)
    assert report.violations == []
    assert len(report.accepted) == 400
    assert report.statuses.keys() == {"COMPLETE", "FAILED"}
    assert report.purchases
    assert report.shared_commits > 0 and report.deadlocks > 0
    assert report.attempts_lost > 0


@pytest.mark.timeout(900)
async def test_they_come_out_right_on_kafka_too_while_its_brokers_are_killed(tmp_path):
    faults = ["kill broker", "kill relay", "kill projector", "crash postgres"]
    report = await run_chaos(
        tmp_path, seed=1, orders=200, faults=faults, hanging_orders=0, patience=90, on_kafka=True
    )
    assert report.violations == []
    assert len(report.accepted) == 200


async def test_they_come_out_right_after_the_database_has_gone_back(tmp_path):
    report = await run_chaos(
        tmp_path, seed=1, orders=160, faults=RESTORES, hanging_orders=0, patience=90
    )
    assert report.violations == []
    assert report.orders_forgotten >= 160 and len(report.accepted) == 120


async def violations(folder, without, faults, orders, **options):
    options = {"hanging_orders": 0, "patience": 5} | options
    report = await run_chaos(
        folder, seed=1, orders=orders, faults=faults, without=without, **options
    )
    return "\n".join(report.violations)


async def test_the_checker_fails_when_the_fence_is_taken_out(tmp_path):
    found = await violations(tmp_path, "fence", ["freeze processor"] * 2, 200)
    assert "transactional" in found or "after losing" in found


async def test_the_checker_fails_when_retries_do_not_outlast_an_outage(tmp_path):
    found = await violations(tmp_path, "retries", ["stop gateway"], 40, patience=30)
    assert "failed at charge for an outage" in found


async def test_the_checker_fails_when_the_hanging_flow_gets_every_slot(tmp_path):
    found = await violations(tmp_path, "fairness", ["kill relay"], 10, hanging_orders=600)
    assert "the healthy flow stood still" in found


async def test_the_checker_fails_when_an_order_is_not_named_after_its_cause(tmp_path):
    found = await violations(tmp_path, "naming", ["fail postgres over"], 20, patience=30)
    assert "the gateway saw `renew at" in found
