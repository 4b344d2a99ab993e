"""Bulk actions: one command for every order that a filter matches.

An action is first proposed, which writes down the orders that match. Once it is started, any
process can work through those. A batch checks the filter again, sends the commands and counts them
in one transaction, so a crash loses nothing and repeats nothing.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, get_args

import asyncpg
from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from orderloom.calls.call import Call, Kind
from orderloom.calls.interruption import Interrupted
from orderloom.calls.outcomes import Raised, TimedOut
from orderloom.calls.quarantine import KILLS_ITS_PROCESS, KillsItsProcess, contain
from orderloom.calls.runner import runner
from orderloom.cluster.loops import in_background, keep_running
from orderloom.cluster.wakeups import Alarm, Wakeups
from orderloom.codec import storable
from orderloom.db.pages import DEFAULT_LIMIT, HIGHEST_ID, Page, cursor_after, read_cursor
from orderloom.db.pool import Connection, Database, is_broken
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, Invalid, NotFound, Unavailable
from orderloom.events.producers import outbox
from orderloom.orders import topics
from orderloom.orders.client.commands import MAX_REASON_LENGTH, Commands, check_reason_text
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.listing import Matches
from orderloom.orders.client.moves import move_within, version_of
from orderloom.orders.client.rerun import rerun_within
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.state import OrderStatus
from orderloom.orders.store.scans import BY_INDEX, fetch_by_index
from orderloom.telemetry.logs import log

Action = Literal["retry", "cancel", "resolve", "rerun", "move"]

BATCH = 25
PROPOSAL_LASTS = timedelta(hours=1)
RECORD_LASTS = timedelta(days=7)

_STARTED = "bulk"
_MOST_REASONS = 20
_IDLE_REST = 2
_BATCH_TIMEOUT = 300

_sql = Statements(__file__)


class BulkAction(BaseModel):
    id: int | None = Field(description="None for a dry run.")
    action: Action
    filter: OrderFilter
    to_version: int | None = Field(default=None, description="Where a move takes them.")
    state: Literal["proposed", "running", "finished", "stopped"]
    actor: str
    matched: int = Field(description="The orders that the filter matched when they were counted.")
    done: int = Field(default=0, description="Those that have accepted the command.")
    skipped: dict[str, int] = Field(default={}, description="Those left alone, by the reason.")
    created_at: datetime

    @property
    def reached(self) -> int:
        return self.done + sum(self.skipped.values())

    @property
    def ends_timers(self) -> bool:
        """Retrying a whole flow after an outage must not start next month's work."""
        wanted = self.filter
        return bool(wanted.ids or wanted.step or wanted.status is OrderStatus.SCHEDULED)


class BulkActions:
    def __init__(self, db: Database, wakeups: Wakeups, flows: Flows, commands: Commands) -> None:
        self._db = db
        self._wakeups = wakeups
        self._flows = flows
        self._commands = commands

    async def dry_run(
        self, action: Action, wanted: OrderFilter, *, actor: str, to_version: int | None = None
    ) -> BulkAction:
        """Count the orders, and write nothing."""
        wanted = _narrowed(action, wanted)
        self._check_target(action, wanted, to_version)
        matches = Matches(wanted)
        ((matched,),) = await fetch_by_index(self._db, matches.counting, *matches.arguments)
        return BulkAction(
            id=None,
            action=action,
            filter=wanted,
            to_version=to_version,
            state="proposed",
            actor=actor,
            matched=matched,
            created_at=await self._db.now(),
        )

    async def propose(
        self, action: Action, wanted: OrderFilter, *, actor: str, to_version: int | None = None
    ) -> BulkAction:
        """Write down the orders that match now. The action will never reach any other."""
        wanted = _narrowed(action, wanted)
        self._check_target(action, wanted, to_version)
        matches = Matches(wanted)
        statement = _sql.propose.format(
            matches=matches.text,
            action=matches.bind(action),
            filter=matches.bind(wanted.model_dump_json(exclude_none=True)),
            to_version=matches.bind(to_version),
            actor=matches.bind(storable.printable(actor)),
        )
        (row,) = await fetch_by_index(self._db, statement, *matches.arguments)
        if action == "rerun" and (unknown := set(row["flows"]) - set(self._flows.names)):
            raise Conflict(f"This app has no flow {min(unknown)}, so it cannot rerun its orders")
        for name in row["flows"] if action == "move" else ():
            version_of(self._flows, name, to_version)
        return _action_of(row)

    async def start(self, id: int | None, *, actor: str, reason: str | None = None) -> BulkAction:
        """From here on it runs to its end, unless it is stopped. Starting it again does nothing."""
        check_reason((await self.get(id)).action, reason)
        arguments = id, storable.printable(actor), reason, PROPOSAL_LASTS
        if row := await self._db.fetchrow(_sql.start, *arguments):
            self._wakeups.send(_STARTED)
            return _action_of(row)
        action = await self.get(id)
        if action.state == "proposed":
            raise Conflict("These orders were counted over an hour ago. Count them again.")
        return action

    async def begin(
        self,
        action: Action,
        wanted: OrderFilter,
        *,
        actor: str,
        reason: str | None,
        to_version: int | None = None,
    ) -> BulkAction:
        """Propose it and start it."""
        check_reason(action, reason)
        proposal = await self.propose(action, wanted, actor=actor, to_version=to_version)
        return await self.start(proposal.id, actor=actor, reason=reason)

    async def stop(self, id: int) -> BulkAction:
        """Leave alone the orders that it has not reached."""
        await self.get(id)
        await self._db.execute(_sql.stop, id)
        return await self.get(id)

    async def get(self, id: int | None) -> BulkAction:
        row = await self._db.fetchrow(_sql.get, id) if id and 0 < id <= HIGHEST_ID else None
        if row is None:
            raise NotFound("There is no bulk action with that id")
        return _action_of(row)

    async def page(
        self, *, limit: int = DEFAULT_LIMIT, cursor: str | None = None
    ) -> Page[BulkAction]:
        """Those that were started, newest first."""
        rows = await self._db.fetch(_sql.list, *read_cursor(cursor, HIGHEST_ID), limit + 1)
        items = [_action_of(row) for row in rows[:limit]]
        return Page(items=items, next_cursor=cursor_after(rows, limit, "id"))

    async def next_orders(self, id: int, limit: int) -> list[str]:
        return [row["order_id"] for row in await self._db.fetch(_sql.first_targets, id, limit)]

    async def finish(
        self, action: BulkAction, report: Callable[[BulkAction], object] = lambda _: None
    ) -> BulkAction:
        """Work on it in this process too, until it has ended. `report` follows each batch."""
        while action.state == "running":
            before = action
            try:
                action = await self._advance(action.id)
            except (Unavailable, asyncpg.DeadlockDetectedError):
                # A command can deadlock with the end of a child. In an outage, this raises too.
                action = await self.get(action.id)
            report(action)
            if action.state == "running" and action.reached == before.reached:
                await asyncio.sleep(0.1)
        return action

    async def keep_working(self, lease: float) -> None:
        """Carry out whatever anybody has started, a batch of each in turn, until cancelled."""

        async def work(alarm: Alarm) -> None:
            versions = [f"{flow.name}/{flow.version}" for flow in self._flows]
            running = await self._db.fetch(_sql.running, self._flows.names, versions)
            for row in running:
                await self._advance_unattended(row["id"], lease)
            await alarm.wait(0.01 if running else _IDLE_REST)

        async def forget_old() -> None:
            await self._db.execute(_sql.forget_old, PROPOSAL_LASTS, RECORD_LASTS)
            await asyncio.sleep(PROPOSAL_LASTS.total_seconds())

        with self._wakeups.listen(_STARTED) as alarm:
            async with in_background(keep_running("old bulk actions", forget_old)):
                await keep_running("bulk actions", lambda: work(alarm))

    def _check_target(self, action: Action, wanted: OrderFilter, to_version: int | None) -> None:
        if action != "move":
            if to_version is not None:
                raise Invalid.of({"to_version": "is only for a move"})
        elif type(to_version) is not int or not 0 < to_version < 2**31:
            raise Invalid.of({"to_version": "must be the version that the orders move to"})
        elif wanted.flow:
            version_of(self._flows, wanted.flow, to_version)
        elif not wanted.ids:
            raise Invalid.of({"flow": "is needed for a move"})

    async def _advance_unattended(self, id: int, lease: float) -> None:
        """A move or a rerun calls users' code, in a process that has orders to run too."""
        kind, advance = Kind("bulk", str(id)), partial(self._advance, id)
        call = Call(kind, "", advance, is_async=True, timeout=_BATCH_TIMEOUT, lease=lease)
        try:
            outcome = await contain("bulk action", id, partial(runner().run, call))
        except KillsItsProcess:
            await self._give_up(id, KILLS_ITS_PROCESS)
            return
        match outcome:
            case Raised(Exception() as error):
                raise error
            case Raised(error):
                await self._give_up(id, f"raised {type(error).__name__}")
            case TimedOut(_, BaseException()):
                await self._give_up(id, f"took over {lease / 2:g} s, and was stopped")

    async def _give_up(self, id: int, fault: str) -> None:
        why = f"The action ended before its turn, since a convert or a validator {fault}"
        log.error("a bulk action ends early", action=id, cause=why)
        async with self._db.transaction(idle_timeout=5) as db:
            if row := await db.fetchrow(_sql.lock, id):
                action = _action_of(row)
                skipped = to_json(action.skipped | {why: action.matched - action.reached}).decode()
                await db.execute(_sql.record, id, 0, [], action.done, skipped, True)

    async def _advance(self, id: int | None) -> BulkAction:
        async with self._db.transaction(idle_timeout=5) as db:
            if row := await db.fetchrow(_sql.lock, id):
                action = _action_of(row)
                outcomes = await self._act_on_batch(db, action, row["reason"])
                skipped = Counter(action.skipped)
                for why in filter(None, outcomes.values()):
                    skipped[why if why in skipped or len(skipped) < _MOST_REASONS else "Other"] += 1
                done = action.done + sum(why is None for why in outcomes.values())
                finished = done + skipped.total() == action.matched
                counts = done, to_json(skipped).decode(), finished
                row = await db.fetchrow(_sql.record, id, BATCH, list(outcomes), *counts)
        self._wakeups.send(topics.DISPATCH)
        self._wakeups.send(outbox.WRITTEN)
        return _action_of(row) if row else await self.get(id)

    async def _act_on_batch(
        self, db: Connection, action: BulkAction, reason: str | None
    ) -> dict[str, str | None]:
        """For each order that it reached, why it was left alone, or None if it was not."""
        await db.execute(BY_INDEX)
        targets = await db.fetch(_sql.first_targets, action.id, BATCH)
        ids = [target["order_id"] for target in targets]
        locked = {row["id"]: row for row in await db.fetch(_sql.lock_orders, ids)}
        existing = {row["id"] for row in await db.fetch(_sql.existing, ids)}
        matches = Matches(action.filter.but(ids=list(locked)))
        matching = {row["id"] for row in await db.fetch(matches.text, *matches.arguments)}
        outcomes: dict[str, str | None] = dict.fromkeys(set(ids) - existing, "It has been pruned")
        for order_id, *place in targets:
            if (order := locked.get(order_id)) is None:
                continue
            has_moved = place != [order["status"], order["step"]]
            if order_id not in matching:
                outcomes[order_id] = "It no longer matches the filter"
            elif action.action == "move" and order["is_at_work"]:
                continue  # A later batch finds it at rest, or ended.
            elif has_moved and action.action in ("retry", "resolve"):
                outcomes[order_id] = "It has moved on since it was counted"
            elif action.action == "retry" and order["sleeping"] and not action.ends_timers:
                outcomes[order_id] = "It waits for a timer. To end that, filter by its step"
            elif action.action == "cancel" and order["cancel_requested"]:
                outcomes[order_id] = "It was already cancelled"
            elif action.action == "cancel" and order["status"] == OrderStatus.FAILED:
                outcomes[order_id] = "It has already failed"
            else:
                outcomes[order_id] = await self._command(db, action, order_id, reason)
        return outcomes

    async def _command(
        self, db: Connection, action: BulkAction, order_id: str, reason: str | None
    ) -> str | None:
        actor, note = action.actor, f"Bulk action {action.id}" + (f": {reason}" if reason else "")
        try:
            async with db.transaction():
                if action.action == "rerun":
                    await rerun_within(db, self._flows, order_id, actor=actor, reason=note)
                elif action.action == "move":
                    version = action.to_version
                    await move_within(db, self._flows, order_id, version, actor=actor, reason=note)
                else:
                    command = getattr(self._commands, action.action)
                    await command(order_id, actor=actor, reason=note, db=db)
        except (Conflict, Invalid) as refusal:
            return str(refusal)
        except (Unavailable, asyncpg.DeadlockDetectedError):
            raise
        except Interrupted as error:
            log.error("a bulk action was stopped at an order", order_id=order_id, exc_info=error)
            raise
        except (Exception, SystemExit) as error:
            if is_broken(db):
                raise
            # Otherwise one order that cannot be read would hold up this action for ever.
            log.error("a bulk action failed on an order", order_id=order_id, exc_info=error)
            return f"It failed with {type(error).__name__}, which is in the log"
        return None


async def forget_proposals_by_error(db: Database) -> None:
    """For an erasure, since the text that an operator looked for may be a person's."""
    await db.execute(_sql.forget_proposals_by_error)


def check_reason(action: Action, reason: str | None) -> None:
    # The audit trail puts the action's number before it.
    check_reason_text(reason, MAX_REASON_LENGTH - 40)
    if reason is None and action == "resolve":
        raise Invalid.of({"reason": "is needed to resolve: say how the orders were settled"})


def _narrowed(action: Action, wanted: OrderFilter) -> OrderFilter:
    """Leave out the orders that the action cannot apply to, such as ended ones for a cancel.

    A filter that names ids, or that says itself which statuses it wants, is left as it is.
    """
    if action not in get_args(Action):
        raise Invalid.of({"action": f"must be one of: {', '.join(get_args(Action))}"})
    if not wanted.given:
        raise Invalid("Say which orders: give their ids, or at least one filter")
    if wanted.ids is not None or wanted.status or wanted.ended is not None:
        return wanted
    return wanted.but(status=OrderStatus.FAILED) if action == "rerun" else wanted.but(ended=False)


def _action_of(row: asyncpg.Record) -> BulkAction:
    parsed = {name: from_json(row[name]) for name in ("filter", "skipped")}
    return BulkAction.model_validate({**row, **parsed})
