"""The disk and the WAL that a real cart takes in the shop, beside the previous release."""

from dataclasses import dataclass

from benchmarks import backlog, release
from benchmarks.checkout import SHOP, real_carts
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected, note
from benchmarks.processes import serving
from orderloom import Statements

ORDERS = 2000
FOUR_VIEWS = "benchmarks.apps.four_views:app"

_sql = Statements(__file__)


@dataclass(frozen=True)
class Cost:
    """In KB for each order."""

    disk: float
    wal: float


async def storage(lab: Lab) -> list[Figure]:
    theirs, figures = await _cost(lab, SHOP, True), []
    for views, app in (("the shop's views", SHOP), ("the release's four views", FOUR_VIEWS)):
        ours = await _cost(lab, app, False)
        for what, value, before, most in (
            ("Disk", ours.disk, theirs.disk, 0.65),
            ("WAL", ours.wal, theirs.wal, 0.75),
        ):
            work, baseline = (
                f"{what} for each real cart, with {views}",
                Baseline(release.NAME, before),
            )
            figures.append(Figure(work, value, "KB", baseline, Target("at most", most)))
    return figures


async def _cost(lab: Lab, app: str, is_release: bool) -> Cost:
    """The orders come while every role runs. Nothing is vacuumed by hand."""
    orders = real_carts(lab.size(ORDERS))
    with release.running_release(is_release):
        async with (
            lab.database() as url,
            serving(app, url, "dispatcher,processor,relay,projector") as node,
            connected(url) as db,
        ):
            await db.execute("CHECKPOINT")
            empty, wal = dict(map(tuple, await db.fetch(_sql.sizes))), await db.fetchval(_sql.wal)
            await release.submit_in_a_process(url, "orderloom.shop:checkout", orders)
            await node.until(lambda: db.fetchval(backlog.sql.have_ended, len(orders)))
            ended = await db.fetchval("SELECT now()")
            await node.until(lambda: db.fetchval(_sql.views_have_all_before, ended))
            wal = await db.fetchval(_sql.wal) - wal
            grown = {name: size - empty.get(name, 0) for name, size in await db.fetch(_sql.sizes)}
            (shown,) = await db.fetch(_sql.shown)
    expect("The views", tuple(shown), (len(orders), len(orders), sum(o.total for o in orders)))
    each = 1000 * len(orders)
    largest = sorted(grown, key=grown.__getitem__, reverse=True)[:20]
    whose = release.NAME if is_release else app
    note(f"{whose}: " + ", ".join(f"{name} {grown[name] / each:.1f}" for name in largest))
    return Cost(sum(grown.values()) / each, wal / each)
