"""From an order as it is stored to the order that clients see."""

from datetime import UTC, datetime
from typing import Any

import asyncpg
from msgspec import Raw, Struct, convert
from pydantic_core import from_json

from orderloom.events.tokens import Write, read_token
from orderloom.orders.machine.rules import Plan
from orderloom.orders.machine.state import Attention, OrderState
from orderloom.orders.reports import Order, OrderStep
from orderloom.orders.store.encoding import state_from_json

ATTENTION: dict[Attention, str] = {
    "held": "A step has failed, and the order may not roll back by itself. Retry or resolve it.",
    "undo_failing": (
        "An undo keeps failing. Mend its cause, or resolve it. It is still retried, "
        "unless it keeps killing its process."
    ),
    "overrun": "A step is past its timeout and cannot be stopped. Wait, or restart its process.",
    "unreadable": (
        "Its details or results no longer fit their models, a validator hangs or crashes on them, "
        "or a newer Orderloom wrote its state. Deploy code that reads them."
    ),
    "broken": "The engine met an error of its own, which is in the log. It will try again.",
    "stranded": (
        "No running processor has this version of the flow. Start one that has, or move the order."
    ),
}


class Awaited(Struct):
    """A signal that a step takes, as the column `awaits` lists it."""

    signal: str
    step: str
    position: int


def awaits_of(plan: Plan) -> list[Awaited]:
    return [
        Awaited(signal, rules.name, position)
        for position, rules in enumerate(plan)
        for signal in rules.signals
    ]


class StoredOrder(Struct, kw_only=True):
    id: str
    flow: str
    flow_version: int
    version: int = 1
    progress: Raw
    attention: Attention | None = None
    """Read from the column: if the state is from a newer release, only the column is written."""
    results: dict[str, str] = {}
    details: Any
    revision: int = 1
    fingerprint: str
    priority: int = 0
    parent: str | None = None
    parent_key: str | None = None
    rerun_of: str | None = None
    awaits: list[Awaited]
    late: bool = False
    paused: bool = False
    created_at: datetime
    updated_at: datetime

    @property
    def state(self) -> OrderState:
        return state_from_json(self.progress)

    def to_order(self, progress: OrderState | None = None) -> Order:
        """`progress` is its state, if the caller has that at hand."""
        progress = progress or self.state
        attention = progress.attention or self.attention
        steps = [
            OrderStep(
                name=step.name,
                status=step.status,
                attempts=step.attempts,
                undo_attempts=step.undo_attempts,
                skipped=step.skipped,
                resolved=step.resolved,
                result=from_json(self.results.get(step.name, "null")) if step.expose else None,
                started_at=_time(step.started_at),
                updated_at=_time(step.updated_at),
                group=step.group,
                signals=[each.signal for each in self.awaits if each.step == step.name],
                child_flow=step.child_flow,
            )
            for step in progress.steps
        ]
        return Order(
            id=self.id,
            flow=self.flow,
            flow_version=self.flow_version,
            status=progress.status,
            current_step=progress.current_step,
            operation=progress.operation,
            waiting_for=progress.wait.signal,
            waiting_until=_time(progress.waiting_until),
            waiting_for_limit=progress.waiting_for_limit,
            waiting_for_children=progress.wait.children,
            paused=self.paused,
            late=self.late,
            cause=progress.trouble.cause,
            steps=steps,
            failure=progress.failure,
            needs_attention=attention is not None,
            attention=ATTENTION[attention] if attention else None,
            details=self.details,
            revision=self.revision,
            priority=self.priority,
            parent=self.parent,
            parent_key=self.parent_key,
            rerun_of=self.rerun_of,
            version=self.version,
            read_token=read_token(
                Write(f"{self.flow}.Details.v{self.flow_version}", self.id, self.revision),
                Write(f"{self.flow}.Progress.v1", self.id, self.version),
            ),
            created_at=self.created_at.astimezone(UTC),
            updated_at=self.updated_at.astimezone(UTC),
        )


def order_of(row: asyncpg.Record) -> Order:
    """`row` is from the SQL view `order_documents`."""
    parsed = {
        "progress": Raw(row["progress"]),
        "results": from_json(row["results"]),
        "awaits": from_json(row["awaits"]),
        "details": from_json(row["details"]),
    }
    return convert({**row, **parsed}, StoredOrder).to_order()


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
