"""An order's audit trail as a chart: a lane per step, and a bar per attempt, undo and wait."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from orderloom.orders.reports import AuditEntry, Order, OrderStep

Outcome = Literal["done", "failed", "open"]

_THINNEST = 0.7
_WAITS = ("waiting", "sleeping", "waiting_for_limit", "paused", "children_started")
_STARTS = ("run", "undo", *_WAITS)
_FAILURES = ("failed", "timed_out", "lost", "signal_timed_out")
_ENDS = (*_FAILURES, "completed", "undone", "postponed", "signal_dropped", "resolved", "skipped")


@dataclass(frozen=True)
class Span:
    work: str
    attempt: int | None
    outcome: Outcome
    took: timedelta
    x: float
    width: float
    """Like `x`, in percent of the order's life."""


@dataclass(frozen=True)
class TimelineRow:
    step: OrderStep
    spans: list[Span]

    @property
    def took(self) -> timedelta:
        return sum((span.took for span in self.spans), timedelta())


@dataclass(frozen=True)
class Timeline:
    length: timedelta
    lanes: list[TimelineRow]
    left_out: list[float]
    """Where the part of the trail that was not read starts and ends, in percent; or empty."""


def draw_timeline(
    order: Order, trail: Sequence[AuditEntry], now: datetime, left_out: Sequence[datetime] = ()
) -> Timeline:
    end = max([order.updated_at if order.status.ended else now, *(entry.at for entry in trail)])
    length = max(end - order.created_at, timedelta(milliseconds=1))
    lanes = {step.name: TimelineRow(step, []) for step in order.steps}
    groups = {step.name: step.group for step in order.steps}
    for start, stop, outcome in _stretches(trail, groups):
        if start.step not in lanes:
            continue  # The order has moved to a version without that step.
        took = (stop or end) - start.at
        width = min(max(took / length * 100, _THINNEST), 100)
        x = max(min((start.at - order.created_at) / length * 100, 100 - width), 0)
        work = "waiting" if start.action in _WAITS else start.action
        lane = lanes[start.step]
        if work == "waiting" and lane.step.status == "COMPLETE":
            # A wait that ran out and went on is no failure.
            outcome = "done"
        span = Span(work, start.attempt, outcome, took, x, width)
        lane.spans.append(span)
    gap = [(at - order.created_at) / length * 100 for at in left_out]
    return Timeline(length, list(lanes.values()), gap)


def _stretches(
    trail: Sequence[AuditEntry], groups: Mapping[str, int | None]
) -> Iterator[tuple[AuditEntry, datetime | None, Outcome]]:
    """Each start is ended by whatever comes next, unless that is a parallel sibling's."""
    starts: dict[str | None, AuditEntry] = {}
    for entry in trail:
        if entry.action not in (*_STARTS, *_ENDS, "order"):
            continue
        group = groups.get(entry.step or "")
        for step in list(starts):
            if step == entry.step or group is None or group != groups.get(step or ""):
                start = starts.pop(step)
                if _ends(entry, start):
                    yield start, entry.at, "failed" if entry.action in _FAILURES else "done"
        if entry.action in _STARTS:
            starts[entry.step] = entry
    for start in starts.values():
        yield start, None, "open"


def _ends(entry: AuditEntry, start: AuditEntry) -> bool:
    """Where the trail's middle is left out, an attempt may meet the end of another."""
    same_attempt = entry.step == start.step and entry.attempt in (None, start.attempt)
    ends_attempt = entry.action in _ENDS or entry.action == "children_started"
    return start.action in _WAITS or (ends_attempt and same_attempt)
