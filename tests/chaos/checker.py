"""Judges a run by what the steps say that they did, beside what the engine says."""

import json
from collections import Counter, defaultdict
from itertools import groupby

from tests.chaos.app import STEPS, TRANSACTIONAL
from tests.support.paths import ORDER_PATHS, STEP_PATHS, paths_of


async def find_violations(db, accepted, cancelled):
    """`accepted` maps order ids to details. `cancelled` are those whose cancel was taken."""
    orders = {
        row["id"]: row
        for row in await db.fetch("SELECT id, status, progress FROM orderloom.orders")
    }
    effects, audits, losses = defaultdict(list), defaultdict(list), Counter()
    for row in await db.fetch("SELECT * FROM effects ORDER BY id"):
        effects[row["order_id"]].append(row)
    for row in await db.fetch(
        "SELECT o.id, entries FROM orderloom.audit a JOIN orderloom.orders o "
        "ON number = order_number ORDER BY a.id"
    ):
        losses[row["id"]] += json.loads(row["entries"])[0][0] == "lost"
        audits[row["id"]] += [entry[1:3] for entry in json.loads(row["entries"]) if len(entry) > 2]
    names = dict(await db.fetch("SELECT id, name FROM buyers"))
    rows = {row["key"]: row for row in await db.fetch("SELECT * FROM orderloom_views.summaries")}

    violations = [f"{key}: a row without an order" for key in rows.keys() - orders.keys()]
    for order_id, details in accepted.items():
        order = orders.get(order_id)
        if order is None or order["status"] not in ("COMPLETE", "FAILED"):
            violations.append(f"{order_id}: accepted, and did not end")
            continue
        faults = [
            *_path_faults(order["status"], audits[order_id]),
            *_effect_faults(order["status"], effects[order_id]),
            *_view_faults(
                order["status"], names[details.buyer_id], effects[order_id], rows.get(order_id)
            ),
        ]
        doomed = details.reject_at or order_id in cancelled
        if order["status"] == "COMPLETE" and doomed:
            faults.append("completed though it was rejected or cancelled")
        if order["status"] == "FAILED" and not doomed and losses[order_id] < 4:
            faults.append("failed for no reason")
        violations += [f"{order_id}: {fault}" for fault in faults]
    return violations


def _path_faults(status, audit):
    order_path, step_paths = paths_of(audit)
    if order_path not in ORDER_PATHS or order_path[-1] != status:
        yield f"took the path {order_path}"
    yield from (
        f"{step} took the path {path}"
        for step, path in step_paths.items()
        if path not in STEP_PATHS
    )


def _effect_faults(status, effects):
    counts = Counter((row["work"], row["step"]) for row in effects)
    for step in TRANSACTIONAL:
        runs, undos = counts["run", step], counts["undo", step]
        if (runs, undos) not in ([(1, 0)] if status == "COMPLETE" else [(0, 0), (1, 1)]):
            yield f"transactional {step} ran {runs} times and was undone {undos} times"

    if len({(row["work"], row["step"], row["fence"]) for row in effects}) < len(effects):
        yield "an effect was repeated within one stay on a node"

    # A node that has lost an order may still land the one outside call that it had begun.
    timely, late, newest_fence = [], Counter(), 0
    for row in effects:
        if row["fence"] >= newest_fence:
            newest_fence = row["fence"]
            timely.append((row["work"], row["step"]))
        else:
            late[row["fence"]] += 1
            if row["step"] in TRANSACTIONAL or late[row["fence"]] > 1:
                yield f"a node went on to {row['work']} {row['step']} after losing the order"

    story = [each for each, _ in groupby(timely)]
    ran = [step for work, step in story if work == "run"]
    undone = [step for work, step in story if work == "undo"]
    if status == "COMPLETE":
        legal = ran == STEPS and not undone
    else:
        # The step that was cut short is undone too, though it may have had no effect.
        legal = ran == STEPS[: len(ran)] and undone[::-1] in (ran, STEPS[: len(ran) + 1])
    if not legal or story != sorted(story, key=lambda each: each[0]):
        yield f"ended {status} after the effects {story}"


def _view_faults(status, buyer_name, effects, row):
    entries = sorted(
        f"{each['work']} {each['step']}" for each in effects if each["step"] in TRANSACTIONAL
    )
    expected = status, buyer_name, ",".join(entries)
    found = row and (row["status"], row["buyer_name"], row["entries"])
    if found != expected:
        yield f"the view shows {found}, and its sources say {expected}"
