"""The disk and the WAL that a real cart takes in the shop, beside the previous release."""

from dataclasses import dataclass

from benchmarks import backlog, release
from benchmarks.checkout import SHOP, real_carts
from benchmarks.figures import Baseline, Figure, Target, expect
from benchmarks.lab import Lab, connected, note
from benchmarks.processes import serving
from orderloom import Statements

ORDERS = 2000

_sql = Statements(__file__)


@dataclass(frozen=True)
class Cost:
    """In KB for each order."""

    disk: float
    wal: float


async def storage(lab: Lab) -> list[Figure]:
    ours, theirs = await _cost(lab, False), await _cost(lab, True)
    return [
        Figure(f"{what} for each real cart", value, "KB", Baseline(release.NAME, before), target)
        for what, value, before, target in (
            ("Disk", ours.disk, theirs.disk, Target("at most", 0.65)),
            ("WAL", ours.wal, theirs.wal, Target("at most", 0.75)),
        )
    ]


async def _cost(lab: Lab, is_release: bool) -> Cost:
    """The orders come while every role runs. Nothing is vacuumed by hand."""
    orders = real_carts(lab.size(ORDERS))
    with release.running_release(is_release):
        async with (
            lab.database() as url,
            serving(SHOP, url, "dispatcher,processor,relay,projector") as node,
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
    whose = release.NAME if is_release else "now"
    note(f"{whose}: " + ", ".join(f"{name} {grown[name] / each:.1f}" for name in largest))
    return Cost(sum(grown.values()) / each, wal / each)
