import pytest

from tests.chaos.run import FAULTS, run_chaos


@pytest.mark.timeout(280)
async def test_orders_and_views_come_out_right_after_every_kind_of_fault(tmp_path):
    report = await run_chaos(tmp_path, seed=1, orders=400, faults=FAULTS[:7])
    assert report.violations == []
    assert len(report.accepted) == 400
    assert report.statuses.keys() == {"COMPLETE", "FAILED"}
    assert report.attempts_lost > 0


async def test_the_checker_fails_when_the_fence_is_taken_out(tmp_path):
    faults = ["freeze processor"] * 2
    report = await run_chaos(tmp_path, seed=1, orders=200, faults=faults, with_fence=False)
    assert any("transactional" in each or "after losing" in each for each in report.violations)
