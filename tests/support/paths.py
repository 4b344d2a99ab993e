"""The legal paths, written down apart from the state machine so that they can judge it."""

ORDER_PATHS = [
    ["SCHEDULED", "IN_PROGRESS", "COMPLETE"],
    ["SCHEDULED", "IN_PROGRESS", "ROLLING_BACK", "FAILED"],
]
STEP_PATHS = [
    ["SCHEDULED"],
    ["SCHEDULED", "IN_PROGRESS", "COMPLETE"],
    ["SCHEDULED", "IN_PROGRESS", "ROLLING_BACK", "ROLLBACKED"],
    ["SCHEDULED", "IN_PROGRESS", "COMPLETE", "ROLLING_BACK", "ROLLBACKED"],
]


def paths_of(entries):
    """From (step, status) pairs: the order's path, and each started step's."""
    order, steps = ["SCHEDULED"], {}
    for step, status in entries:
        if status and status != "SCHEDULED":
            (steps.setdefault(step, ["SCHEDULED"]) if step else order).append(status)
    return order, steps
