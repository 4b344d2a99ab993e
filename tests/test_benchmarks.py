"""The benchmarks at a tiny size. These tests are about outcomes, and never about speed."""

import pytest

from benchmarks import backlog, history, projection
from benchmarks.__main__ import BENCHMARKS, find
from benchmarks.apps.saga import saga
from benchmarks.figures import Baseline, Figure, Target, WrongResult, markdown
from benchmarks.lab import connected


def test_every_name_is_a_benchmark_that_imports_without_the_peer():
    assert [find(name).__name__ for name in BENCHMARKS] == list(BENCHMARKS)


@pytest.mark.parametrize(
    ("value", "baseline", "target", "met"),
    [
        (150, Baseline("peer", 10), Target("at least", 15), True),
        (149, Baseline("peer", 10), Target("at least", 15), False),
        (6, Baseline("peer", 10), Target("at most", 0.5), False),
        (199, None, Target("under", 200), True),
        (200, None, Target("under", 200), False),
        (1, Baseline("peer", 10), None, None),
    ],
)
def test_a_target_bounds_the_ratio_or_else_the_value(value, baseline, target, met):
    assert Figure("work", value, "units", baseline, target).as_json()["met"] is met


def test_a_run_shows_a_missed_target_and_the_manual_only_the_figures():
    figure = Figure("Draining", 1234.5, "orders/s", Baseline("peer", 100), Target("at least", 15))
    assert figure.cells()[-2:] == ("at least 15×", "NO")
    assert markdown([figure]).endswith("| Draining | 1,234 orders/s | 100 (peer) | 12.35× |")


@pytest.mark.slow
async def test_a_drain_counts_only_with_its_whole_audit_trail(database_url):
    await backlog.submit(database_url, saga, 20)
    await backlog.drain(database_url, 20, backlog.Workers())

    async with connected(database_url) as db:
        ended = await db.fetch("SELECT status, count(*) FROM orderloom.orders GROUP BY status")
        assert dict(ended) == {"COMPLETE": 18, "FAILED": 2}
        await db.execute("DELETE FROM orderloom.audit WHERE entries::text LIKE '%ROLLBACKED%'")
        with pytest.raises(WrongResult):
            await backlog.check_orders(db, 20)


@pytest.mark.slow
async def test_a_projection_counts_only_with_the_right_rows(database_url):
    await history.append(database_url, 30, shuffled=True)
    await projection.project(database_url, 30)

    async with connected(database_url) as db:
        table = await db.fetchval(history.sql.newest_generation)
        await db.execute(f"UPDATE {table} SET status = 'IN_PROGRESS' WHERE key = 'order-0000007'")
    with pytest.raises(WrongResult):
        await history.check_rows(database_url, table, 30)
