"""Judges a run by what the steps say that they did, beside what the engine says."""

import json
from collections import Counter, defaultdict
from itertools import accumulate, groupby

from tests.chaos.app import STEPS, TRANSACTIONAL
from tests.support.paths import ORDER_PATHS, STEP_PATHS, paths_of


async def find_violations(db, accepted, cancelled, patience, went_back=()):
    """`accepted` maps order ids to details. `cancelled` are those whose cancel was taken.

    `went_back` has the times at which the database came back with less than it had had.
    """
    orders = {
        row["id"]: row
        for row in await db.fetch(
            "SELECT id, flow, status, progress -> 'failure' AS failure FROM orderloom.orders"
        )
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
    if (standstill := await longest_standstill(db)) > patience:
        violations.append(f"the healthy flow stood still for {standstill:.0f} s")
    violations += [
        f"{order_id}: did not end"
        for order_id, order in orders.items()
        if order["flow"] not in ("sale", "renewal")
        and order["status"] not in ("COMPLETE", "FAILED")
    ]
    for order_id, details in accepted.items():
        order = orders.get(order_id)
        if order is None or order["status"] not in ("COMPLETE", "FAILED"):
            violations.append(f"{order_id}: accepted, and did not end")
            continue
        faults = [
            *_path_faults(order["status"], audits[order_id]),
            *_effect_faults(order["status"], effects[order_id], went_back),
            *_view_faults(
                order["status"], names[details.buyer_id], effects[order_id], rows.get(order_id)
            ),
        ]
        doomed = details.reject_at or order_id in cancelled
        if order["status"] == "COMPLETE" and doomed:
            faults.append("completed though it was rejected or cancelled")
        if order["status"] == "FAILED":
            faults += _failure_faults(json.loads(order["failure"]), doomed, losses[order_id])
        violations += [f"{order_id}: {fault}" for fault in faults]
    return violations


async def longest_standstill(db):
    """The most seconds for which a sale waited to begin while no sale began."""
    sales = await db.fetch(
        """
        SELECT created_at, least(begun.at, CASE WHEN status = 'FAILED' THEN updated_at END, now())
        FROM orderloom.orders o
        LEFT JOIN (SELECT order_id, min(at) AS at FROM effects GROUP BY 1) begun ON order_id = o.id
        WHERE flow = 'sale' ORDER BY 2
        """
    )
    longest, previous_start = 0, None
    waiting_since = list(accumulate((accepted for accepted, _ in reversed(sales)), min))[::-1]
    for (_, start), since in zip(sales, waiting_since, strict=True):
        longest = max(longest, (start - max(since, previous_start or since)).total_seconds())
        previous_start = start
    return longest


def _failure_faults(failure, doomed, losses):
    """No outage outlasts the retries. So only six deaths of its node may exhaust a step."""
    if failure["reason"] in ("error", "timeout"):
        if losses < 6:
            yield f"failed at {failure['step']} for an outage that was shorter than its retries"
    elif not doomed:
        yield "failed for no reason"


def _path_faults(status, audit):
    order_path, step_paths = paths_of(audit)
    if order_path not in ORDER_PATHS or order_path[-1] != status:
        yield f"took the path {order_path}"
    yield from (
        f"{step} took the path {path}"
        for step, path in step_paths.items()
        if path not in STEP_PATHS
    )


def _effect_faults(status, effects, went_back):
    counts = Counter((row["work"], row["step"]) for row in effects)
    for step in TRANSACTIONAL:
        runs, undos = counts["run", step], counts["undo", step]
        if (runs, undos) not in ([(1, 0)] if status == "COMPLETE" else [(0, 0), (1, 1)]):
            yield f"transactional {step} ran {runs} times and was undone {undos} times"

    # A node that was at a step when the database went back records it in a past that lacks the
    # steps before. A fence is the time of its drawing, in microseconds.
    for time in went_back:
        if any(row["fence"] / 1e6 < time < row["at"].timestamp() for row in effects):
            return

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
