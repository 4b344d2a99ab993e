"""Orders as clients, operators and views see them, apart from how they are stored."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from orderloom.orders.machine.state import Failure, Operation, OrderStatus, Reason, StepStatus


class OrderStep(BaseModel):
    """How far one step of an order has come."""

    name: str
    status: StepStatus
    attempts: int = 0
    undo_attempts: int = 0
    skipped: bool = False
    resolved: bool = False
    result: Any = Field(default=None, description="Only for a step with expose=True.")
    started_at: datetime | None = None
    updated_at: datetime | None = None
    group: int | None = Field(default=None, description="Steps that run at once share one.")
    signals: list[str] = Field(default=[], description="Any one of these starts it.")
    child_flow: str | None = Field(default=None, description="The flow of the orders it starts.")


class Child(BaseModel):
    """An order that a step has started, in that step's result."""

    id: str
    status: OrderStatus
    failure: Failure | None = None


class Order(BaseModel):
    """An order as it stood when it was read. The HTTP API gives the same fields as JSON."""

    id: str
    flow: str
    flow_version: int
    status: OrderStatus
    current_step: str | None
    operation: Operation | None
    waiting_for: str | None = Field(
        description='The signal that the order waits for. Several read "accepted or declined".'
    )
    waiting_until: datetime | None = Field(
        default=None, description="When its timer ends, its signal is due, or it is next retried."
    )
    waiting_for_limit: str | None = Field(default=None, description="The limit that it waits for.")
    waiting_for_children: bool = False
    paused: bool = Field(default=False, description="An operator has paused its step or its flow.")
    late: bool = Field(default=False, description="It is past its step's or its flow's late_after.")
    cause: str | None = Field(
        default=None, description="Why its last attempt failed, such as an exception's class."
    )
    steps: list[OrderStep]
    failure: Failure | None
    needs_attention: bool
    attention: str | None = Field(description="Why the order needs attention.")
    details: dict[str, Any]
    revision: int = Field(default=1, description="Of the details. Each amendment raises it.")
    priority: int = 0
    parent: str | None = Field(default=None, description="The order that started this one.")
    parent_key: str | None = Field(default=None, description="Its key among that one's children.")
    rerun_of: str | None = Field(default=None, description="The failed order that this repeats.")
    version: int
    read_token: str
    created_at: datetime
    updated_at: datetime


class AuditEntry(BaseModel):
    """One thing that happened to an order.

    `action` is one of these:

    - `created`, `amended`, `late`, `moved`, and `order` when the order entered `status`.
    - `run`, `undo`, `check`: about to call the step, its undo, or its `when`, `at` or key function.
    - `completed`, `skipped`, `undone`, `nothing_to_undo`, `resolved`: how that work ended.
    - `failed`, `timed_out`: an attempt failed, and `message` has the exception.
    - `postponed`: it raised `RetryAfter`, or the database rolled its transaction back.
    - `waiting`, `sleeping`, `waiting_for_limit`, `paused`: a wait began, for a signal, a timer, a
      limit or the end of a pause.
    - `signal_timed_out`, and `signal_dropped` when the step raised `KeepWaiting`.
    - `children_started`, `cancel_children`, and `collect_children` when all have ended.
    - `held`, `overran`, `unreadable`, `stranded`, `broken`: the order began to need attention.
    - `dispatched`: it was given to `node`. It left that node by `recalled` (not yet begun),
      `handed_back` (as at a shutdown), `node_lost` (the lease ran out) or `stalled` (untouched).
    - `lost`: an attempt was under way when it left, so the outcome is unknown.
    - `cancel_requested`, `signalled`, `retry_requested`, `resolve_requested`: `actor` asked for it.
    """

    at: datetime
    action: str
    step: str | None = None
    status: str | None = Field(default=None, description="The state entered, if any.")
    attempt: int | None = None
    message: str | None = None
    traceback: str | None = None
    actor: str
    node: str | None = None


class UnclaimedSignal(BaseModel):
    """A signal that was sent to a key which no order has yet."""

    id: int
    flow: str
    name: str
    key: str
    body: Any
    actor: str
    stored_at: datetime
    kept_until: datetime


class ProgressFailure(BaseModel):
    step: str | None
    reason: Reason


class OrderProgress(BaseModel):
    """The state of a flow's `Progress` source. It holds no free text, and so nothing personal."""

    status: OrderStatus
    current_step: str | None = None
    operation: Operation | None = None
    needs_attention: bool = False
    failure: ProgressFailure | None = None
    late: bool = False
