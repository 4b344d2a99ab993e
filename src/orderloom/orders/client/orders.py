"""What the API, the command line and a user's own code do with orders."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from orderloom.cluster.wakeups import Wakeups
from orderloom.db.batching import GroupCommit
from orderloom.db.pages import DEFAULT_LIMIT, MAX_LIMIT, Page
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Invalid, Misconfigured, NotFound
from orderloom.events.producers import outbox
from orderloom.orders import metrics, topics
from orderloom.orders.client.answers import NO_SUCH_ORDER, check_order_id
from orderloom.orders.client.audit import read_audit
from orderloom.orders.client.bulk import BulkActions
from orderloom.orders.client.commands import Commands
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.fit import changed_versions
from orderloom.orders.client.flows import FlowControl
from orderloom.orders.client.listing import Listing
from orderloom.orders.client.pruning import Pruner
from orderloom.orders.client.rerun import AlreadyRerun, rerun_within
from orderloom.orders.client.submission import (
    Acceptance,
    Answer,
    NewOrder,
    Submission,
    needs_secret,
    read_answers,
)
from orderloom.orders.client.unclaimed import UnclaimedSignals
from orderloom.orders.client.waiting import Waiters
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.state import OrderStatus
from orderloom.orders.reports import AuditEntry, Order
from orderloom.orders.store.stored import order_of
from orderloom.privacy.secret import secret_of_ids

_sql = Statements(__file__)


class Standing(NamedTuple):
    status: OrderStatus
    needs_attention: bool
    waiting: bool
    """For a signal."""


class Orders:
    def __init__(
        self, flows: Flows, db: Database, hot_db: Database, wakeups: Wakeups, poll_interval: float
    ) -> None:
        self._flows = flows
        self._db = db
        self._hot_db = hot_db
        self._wakeups = wakeups
        self._secret = b""
        self._submissions = GroupCommit(self._store, limit=100, wakes=8)
        self.waiters = Waiters(db, wakeups, poll_interval)
        self.commands = Commands(flows, db, wakeups)
        self.flows = FlowControl(flows, db, wakeups)
        self.unclaimed = UnclaimedSignals(db)
        self.listing = Listing(db)
        self.bulk = BulkActions(db, wakeups, flows, self.commands)
        self.pruner = Pruner(flows, db, wakeups)

    async def submit(self, flow: Flow[Any], submission: Submission) -> Acceptance:
        """To the version of `flow` that is in use."""
        if not self._secret and needs_secret(submission):
            self._secret = await secret_of_ids(self._db)
        order = NewOrder(await self.flows.in_use(flow), submission, secret=self._secret)
        accepted = order.accept(await self._submissions.submit(order))
        if accepted.created:
            metrics.submitted.labels(flow.name).inc()
        return accepted

    async def submit_many(
        self, flow: Flow[Any], submissions: Sequence[Submission]
    ) -> list[Acceptance | Invalid]:
        """Each is accepted or refused by itself."""
        outcomes = await asyncio.gather(
            *(self.submit(flow, each) for each in submissions), return_exceptions=True
        )
        answers = []
        for outcome in outcomes:
            if not isinstance(outcome, (Acceptance, Invalid)):
                raise outcome
            answers.append(outcome)
        return answers

    async def get(
        self, order_id: str, *, wait: float = 0, after_version: int | None = None
    ) -> Order:
        check_order_id(order_id)
        if wait > 0:
            await self.waiters.until_settled(order_id, wait, after_version)
        row = await self._db.fetchrow(_sql.get, order_id)
        if row is None:
            raise NotFound(NO_SUCH_ORDER)
        return order_of(row)

    async def taken(self, order_ids: Iterable[str]) -> set[str]:
        """Those that an order has, or had until it was pruned."""
        # Not `db.fetchval`, whose time limit the ids of a very large file would exceed.
        async with self._db.connection() as connection:
            return set(await connection.fetchval(_sql.taken, list(order_ids)))

    async def statuses(self, order_ids: Sequence[str]) -> dict[str, Standing]:
        return {
            row["id"]: Standing(OrderStatus(row["status"]), row["needs_attention"], row["waiting"])
            for row in await self._db.fetch(_sql.statuses, order_ids)
        }

    async def page(
        self, *, limit: int = DEFAULT_LIMIT, cursor: str | None = None, **conditions: Any
    ) -> Page[Order]:
        """Newest first. `conditions` are the fields of `OrderFilter`."""
        wanted = OrderFilter.of(**conditions)
        if wanted.flow:
            self._flows.newest(wanted.flow)
        return await self.listing.page(wanted, limit=limit, cursor=cursor)

    async def rerun(self, order_id: str, *, actor: str, reason: str | None = None) -> Acceptance:
        """Make a new order from a FAILED one's details. A repeat gets that same order."""
        try:
            async with self._db.transaction(idle_timeout=5) as db:
                order = await rerun_within(db, self._flows, order_id, actor=actor, reason=reason)
        except AlreadyRerun as earlier:
            return Acceptance(await self.get(earlier.rerun_id), created=False)
        self._wakeups.send(topics.DISPATCH)
        self._wakeups.send(outbox.WRITTEN)
        return Acceptance(order, created=True)

    async def audit(
        self, order_id: str, *, limit: int = MAX_LIMIT, cursor: str | None = None
    ) -> Page[AuditEntry]:
        """Oldest first."""
        return await read_audit(self._db, order_id, limit, cursor)

    async def check_plans(self) -> None:
        """Refuse code that has changed the steps under unfinished orders."""
        for flow in self._flows:
            flow.check()
        for problem in await changed_versions(self._db, self._flows):
            raise Misconfigured(problem)

    async def _store(self, orders: list[NewOrder]) -> list[Answer]:
        batch = f"[{','.join(order.json for order in orders)}]"
        answers = read_answers(await self._hot_db.fetchval(_sql.submit, batch))
        self._wakeups.send(topics.DISPATCH)
        self._wakeups.send(outbox.WRITTEN)
        return answers
