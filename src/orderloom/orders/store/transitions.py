"""Reading an order in order to work on it, and saving what was decided."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import ceil
from time import monotonic
from typing import Any, NamedTuple

import asyncpg
import msgspec
from pydantic_core import from_json

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.batching import GroupCommit
from orderloom.db.lending.loan import Loan
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.events.producers import outbox
from orderloom.orders import topics
from orderloom.orders.machine.decide import Decision
from orderloom.orders.machine.outcomes import Effects
from orderloom.orders.machine.state import (
    Inbox,
    OrderState,
)
from orderloom.orders.reports import Child
from orderloom.orders.store.encoding import event_of, state_to_json, state_to_work_on
from orderloom.privacy.secret import secret_of_ids
from orderloom.telemetry.logs import log

_sql = Statements(__file__)
_encode = msgspec.json.encode


@dataclass(slots=True)
class Assignment:
    """An order as its node holds it."""

    id: str
    number: int
    plan_id: str
    node: str | None
    fence: int
    version: int
    progress: OrderState
    inbox: Inbox
    details: str
    revision: int
    results: dict[str, str]
    traceparent: str | None
    priority: int
    permitted: bool
    clock_offset: float
    parsed_details: tuple[str, Any] | None = None
    """The details' text with its model, while the next attempt may be given that very one."""
    signal_bodies: Mapping[tuple[str, int], tuple[str, str]] = field(default_factory=dict)
    """The bodies and senders that have been read, by their name and place in the inbox."""

    def now(self) -> float:
        """The database's time in whole milliseconds, never behind it."""
        return ceil((monotonic() + self.clock_offset) * 1000) / 1000


class Transition(NamedTuple):
    """Mirrors the SQL type of the same name."""

    id: str
    fence: int
    version: int
    inbox_version: int
    progress: str
    status: str
    current_step: str | None
    waiting_for: str | None
    attention: str | None
    in_flight: bool
    cancellable: bool
    result: str | None
    released: bool
    due_at: float | None
    actor: str
    node: str | None
    entries: str
    message: str | None
    event: str
    cause: str | None
    limit_name: str | None
    limit_key: str | None
    traceback: str | None
    effects: str | None
    exits: str
    late_at: float | None
    poll: str | None


def transition_of(order: Assignment, decision: Decision, now: float | None = None) -> Transition:
    """`now` is the time that the decision was made with."""
    progress, permit, due_at = decision.progress, decision.progress.wait.permit, None
    if decision.released and decision.due_in is not None:
        due_at = (now or order.now()) + decision.due_in if decision.due_in > 0 else 0
    values = (
        order.id,
        order.fence,
        order.version,
        order.inbox.version,
        state_to_json(progress),
        progress.status,
        progress.current_step,
        progress.wait.signal,
        progress.attention,
        progress.work.in_flight is not None,
        progress.cancellable,
        _encode(decision.result).decode() if decision.result else None,
        decision.released,
        due_at,
        "processor" if order.node else "dispatcher",
        order.node,
        _encode(decision.entries).decode(),
        decision.message,
        event_of(progress),
        progress.trouble.cause,
        permit.limit if permit else None,
        permit.key if permit else None,
        decision.traceback,
        _effects_of(decision) if decision.effects or decision.trims_audit else None,
        decision.exits,
        decision.late_at,
        decision.poll,
    )
    return tuple.__new__(Transition, values)


def _effects_of(decision: Decision) -> str:
    effects = decision.effects or Effects()
    return _encode(
        {
            "details": effects.details,
            "children": f"[{','.join(effects.children)}]" if effects.children else None,
            "in_turn": effects.in_turn,
            "signal_keys": effects.signal_keys,
            "follow_parent": effects.follow_parent,
            "trim_since": decision.progress.trouble.repeating_since
            if decision.trims_audit
            else None,
        }
    ).decode()


class OrderStore:
    def __init__(self, db: Database, wakeups: Wakeups) -> None:
        self._db = db
        self._wakeups = wakeups
        self.batches = GroupCommit(self._save_batch, limit=250)
        self.save = self.batches.submit
        """Save a transition together with others. False if a guard did not hold."""

    async def commit_within(self, loan: Loan, transition: Transition) -> bool:
        """False, with the transaction still open, if a guard did not hold."""
        if not await loan.call("save_one", _encode(transition._asdict()).decode()):
            return False
        await loan.commit()
        self.announce([transition])
        return True

    async def inbox_within(self, loan: Loan, order: Assignment) -> Inbox:
        """As the step's transaction sees it."""
        return msgspec.json.decode(await loan.call("inbox_of", order.id), type=Inbox)

    def announce(self, transitions: list[Transition]) -> None:
        self._wakeups.send(outbox.WRITTEN)
        if any(each.released or each.attention or each.effects for each in transitions):
            self._wakeups.send(topics.DISPATCH)
            self._wakeups.send(topics.SETTLED)

    def announce_free_permit(self) -> None:
        self._wakeups.send(topics.DISPATCH)

    async def assigned_since(self, node: str, fence: int) -> list[Assignment]:
        asked_at = monotonic()
        rows = await self._db.fetch(_sql.assigned_since, node, fence)
        orders = []
        for row in rows:
            if order := assignment_of(row, asked_at):
                orders.append(order)
            else:
                log.error("an order's state is from a newer release", order_id=row["id"])
                await self._db.execute(_sql.give_back, row["id"], row["fence"], 10, "unreadable")
        return orders

    async def read(self, order_id: str) -> Assignment | None:
        """None if there is no such order, or if this code must not rewrite its state."""
        asked_at = monotonic()
        row = await self._db.fetchrow(_sql.read, order_id)
        return assignment_of(row, asked_at) if row else None

    async def signal_bodies(
        self, order: Assignment, places: Mapping[str, int]
    ) -> dict[tuple[str, int], tuple[str, str]]:
        rows = await self._db.fetch(_sql.signal_bodies, order.number, list(places.values()))
        return {(row["name"], row["position"]): (row["body"], row["sender"]) for row in rows}

    async def earlier_details(self, order: Assignment, revision: int) -> str:
        details: str = await self._db.fetchval(_sql.earlier_details, order.number, revision)
        return details

    async def cancel_children(self, order: Assignment) -> None:
        await self._db.execute(_sql.cancel_children, order.id)
        self._wakeups.send(topics.DISPATCH)

    async def children(self, order: Assignment) -> dict[str, Child]:
        """Those of the step at hand, by id."""
        rows = await self._db.fetch(_sql.children, order.id, order.progress.position)
        return {
            row["id"]: Child(id=row["id"], status=row["status"], failure=from_json(row["failure"]))
            for row in rows
        }

    async def secret_of_ids(self) -> bytes:
        return bytes(await secret_of_ids(self._db))

    async def chosen_version(self, flow: str) -> str:
        chosen: str = await self._db.fetchval(_sql.chosen_version, flow)
        return chosen

    async def pardon(self, order_ids: Collection[str]) -> None:
        """Say that their node dropped them only because it lost its lease."""
        await self._db.execute(_sql.pardon, list(order_ids))

    async def abandon(self, order: Assignment) -> None:
        """Give the order up without a transition, as if its node had died."""
        await self._db.execute(_sql.give_back, order.id, order.fence, 1, None)

    async def _save_batch(self, transitions: list[Transition]) -> list[bool]:
        # Match by fence and not by order. A batch can hold one order twice: from a run that has
        # lost it, and from the run that has it now.
        saved = set(await self._db.fetchval(_sql.save_batch, transitions))
        self.announce(transitions)
        return [each.fence in saved for each in transitions]


def assignment_of(row: asyncpg.Record, asked_at: float) -> Assignment | None:
    if (progress := state_to_work_on(row["progress"])) is None:
        return None
    return Assignment(
        row["id"],
        row["number"],
        row["plan"],
        row["processing_node"],
        row["fence"],
        row["version"],
        progress,
        Inbox(
            row["inbox_version"],
            row["cancel_requested"],
            row["signals"],
            row["signal_times"] or (),
            row["retries"],
            row["resolved"],
            row["children_open"],
            row["children_failed"],
            row["pardons"],
            row["begins_at"],
            row["paused"] or (),
        ),
        row["details"],
        row["revision"],
        from_json(row["results"]),
        row["traceparent"],
        row["priority"],
        row["permitted"],
        row["read_at"] - asked_at,
    )
