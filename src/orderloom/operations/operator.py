"""An operator's verbs. `orderloom sinks refill NAME` is `app.refill_sink(name)`, and so on."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from orderloom.db.pages import DEFAULT_LIMIT, Page
from orderloom.erasure.reports import ErasureReport
from orderloom.events.producers import relays
from orderloom.events.producers.backfills.jobs import Request
from orderloom.events.producers.backfills.reports import Backfill, SourceStatus
from orderloom.events.producers.relays import RelayReport
from orderloom.events.sources.history import EventHistory
from orderloom.events.subscriptions.reports import DeadLetter, Retry, SubscriptionStatus
from orderloom.events.subscriptions.subscription import Kind
from orderloom.events.subscriptions.verbs import VERBS, Verb
from orderloom.operations.client import Client
from orderloom.orders.client.bulk import Action, BulkAction
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.flows import FlowReport, Pause
from orderloom.orders.client.funnel import Funnel, read_funnel
from orderloom.orders.dispatch.usage import LimitReport, list_limits
from orderloom.orders.reports import Order
from orderloom.orders.schedules.control import ScheduleReport
from orderloom.views.reconcile.reconciliation import DEFAULT_SAMPLE
from orderloom.views.reports import PersonalData, Rebuild, Reconciliation, ViewStatus


def _steering(verb: Verb, kind: Kind) -> Callable[[Client, str], Coroutine[Any, Any, None]]:
    async def steer(self: Client, name: str) -> None:
        await (await self.runtime()).subscriptions.act(verb, kind, name)

    steer.__doc__ = VERBS[kind][verb]
    return steer


class Operator(Client):
    """Where a call takes `actor`, that is who the audit trail names."""

    # Orders

    async def retry(self, order_id: str, *, actor: str = "app", reason: str | None = None) -> Order:
        """Try an order's stuck step or undo now, or end its timer."""
        return await (await self._orders()).commands.retry(order_id, actor=actor, reason=reason)

    async def resolve(self, order_id: str, *, reason: str, actor: str = "app") -> Order:
        """Count an order's stuck step or undo as done by hand."""
        return await (await self._orders()).commands.resolve(order_id, actor=actor, reason=reason)

    async def rerun(self, order_id: str, *, actor: str = "app", reason: str | None = None) -> Order:
        """Make a new order from a `FAILED` one's details. A repeat returns that same new order.

        The new order has the details as last amended, the same priority, and the flow's version in
        use. It is refused if the details were erased or no longer fit. A child can be rerun only
        once every order above it is `COMPLETE`.
        """
        return (await (await self._orders()).rerun(order_id, actor=actor, reason=reason)).order

    async def bulk(
        self,
        /,
        action: Action,
        *,
        reason: str | None = None,
        dry_run: bool = False,
        to_version: int | None = None,
        actor: str = "app",
        **conditions: Any,
    ) -> BulkAction:
        """Retry, cancel, resolve, rerun or move every order that the filters in `conditions` match.

        It returns once each order has accepted the command or been skipped. With `dry_run` it only
        counts them. A move takes them to `to_version`.

        It needs at least one filter. Unless `ids` or a status are given, a rerun counts only
        `FAILED` orders, and the others only unfinished ones. `retry` and `resolve` skip an order
        that has moved to another step. The action's record is kept for a week, without the text of
        its `error` filter.
        """
        bulk, wanted = (await self._orders()).bulk, OrderFilter.of(**conditions)
        if dry_run:
            return await bulk.dry_run(action, wanted, actor=actor, to_version=to_version)
        begun = await bulk.begin(action, wanted, actor=actor, reason=reason, to_version=to_version)
        return await bulk.finish(begun)

    async def prune(self, *, dry_run: bool = False) -> dict[str, int]:
        """Delete the orders that are past their flow's `keep`, now. Returns the count by flow."""
        pruner = (await self._orders()).pruner
        return await (pruner.count() if dry_run else pruner.prune())

    async def stop_bulk_action(self, id: int) -> BulkAction:
        """Leave alone the orders that a bulk action has not reached."""
        return await (await self._orders()).bulk.stop(id)

    async def list_limits(self) -> list[LimitReport]:
        """Return each limit with its use and its queue."""
        return await list_limits((await self.runtime()).db, self.flows.limits)

    # Flows

    async def list_flows(self) -> list[FlowReport]:
        """Return each flow with its versions, their unfinished orders and nodes, and its pauses."""
        return await (await self._orders()).flows.reports()

    async def list_steps(self, flow: str) -> Funnel:
        """Return the orders at each step of a flow, and how orders left it in the last day."""
        await (await self._orders()).flows.report(flow)
        return await read_funnel((await self.runtime()).db, self.flows, flow)

    async def use_flow(
        self, flow: str, version: int | Literal["latest"], *, actor: str = "app"
    ) -> FlowReport:
        """Make new orders take this version. `"latest"` goes back to the highest.

        That holds for children, schedules and reruns too. A process that lacks the version uses its
        highest.
        """
        return await (await self._orders()).flows.use(flow, version, actor=actor)

    async def pause_flow(
        self, flow: str, *, step: str | None = None, reason: str | None = None, actor: str = "app"
    ) -> list[Pause]:
        """Start no attempt of the flow, or of that step and its undo. Returns the flow's pauses.

        The flow `"*"` is every flow, schedule and reaction.

        A paused step's `when` is still asked, so orders that skip it pass.
        """
        return await (await self._orders()).flows.pause(flow, step, actor=actor, reason=reason)

    async def resume_flow(
        self, flow: str, *, step: str | None = None, actor: str = "app"
    ) -> list[Pause]:
        """End that pause, and every narrower one. Returns the pauses that still hold."""
        return await (await self._orders()).flows.resume(flow, step, actor=actor)

    # Schedules

    async def list_schedules(self) -> list[ScheduleReport]:
        """Return each schedule with its last, next and failed ticks."""
        return await (await self.runtime()).schedules.list()

    async def pause_schedule(self, name: str, *, actor: str = "app") -> ScheduleReport:
        """Make no orders until it is resumed. A tick that falls in the pause is skipped."""
        return await (await self.runtime()).schedules.pause(name, actor=actor)

    async def resume_schedule(self, name: str, *, actor: str = "app") -> ScheduleReport:
        """Go on with the first tick after now."""
        return await (await self.runtime()).schedules.resume(name, actor=actor)

    async def give_up_ticks(self, name: str, *, actor: str = "app") -> ScheduleReport:
        """Stop trying a schedule's failed ticks. Their missing orders are never made."""
        return await (await self.runtime()).schedules.give_up(name, actor=actor)

    # Views

    async def list_views(self) -> list[ViewStatus]:
        """Return each view with its lag, dead letters, drift and generations."""
        return await (await self.runtime()).views.statuses()

    async def rebuild_view(self, name: str) -> Rebuild:
        """Fill a new generation in this process, and return when it has caught up."""
        return await (await self.runtime()).views.rebuilds.run(name)

    async def promote_view(self, name: str, *, generation: int | None = None) -> ViewStatus:
        """Make the new generation the live one. The old one is kept for a rollback."""
        return await (await self.runtime()).views.promote(name, generation)

    async def rollback_view(self, name: str) -> ViewStatus:
        """Make the previous generation the live one again."""
        return await (await self.runtime()).views.rollback(name)

    async def drop_view(self, name: str, *, generation: int | None = None) -> list[int]:
        """Drop that generation, or else the previous one, or else the new one. Returns the ids."""
        return await (await self.runtime()).views.drop(name, generation)

    async def reconcile_view(
        self, name: str, *, sample: int | None = DEFAULT_SAMPLE, repair: bool = False
    ) -> Reconciliation:
        """Check a view against its sources, in full if `sample` is None. A server must run."""
        return await (await self.runtime()).views.reconcile(name, sample=sample, repair=repair)

    # Sources

    async def list_sources(self) -> list[SourceStatus]:
        """Return each source with whether it is whole, and the remedy if it is not."""
        return await (await self.runtime()).backfills.statuses()

    async def backfill(
        self,
        source: type[BaseModel] | EventHistory | str,
        *,
        file: str | Path | None = None,
        producer: str | None = None,
        confirm: bool = False,
    ) -> Backfill:
        """Publish a source whole, from its export or a `file`. It returns once the log has it all.

        Entities of its producer that it does not list are deleted. If that is most of them, it
        deletes none and raises `Conflict`, unless you `confirm`. So does an export that fails.
        """
        runtime = await self.runtime()
        if not isinstance(source, str):
            source = (
                source if isinstance(source, EventHistory) else runtime.app.sources.of(source)
            ).name
        path = Path(file) if file else None
        return await runtime.backfills.run(Request(source, "asked", path, producer, confirm))

    # Subscriptions

    async def list_subscriptions(self, *kinds: Kind) -> list[SubscriptionStatus]:
        """Return the status of each, or only of those kinds, as in `"sink"`."""
        return await (await self.runtime()).subscriptions.statuses(*kinds)

    resume_reaction = _steering("resume", "reaction")
    drop_reaction = _steering("drop", "reaction")
    refill_sink = _steering("refill", "sink")
    drop_sink = _steering("drop", "sink")
    resume_input = _steering("resume", "input")
    rewind_input = _steering("rewind", "input")
    drop_input = _steering("drop", "input")

    async def list_dead_letters(
        self,
        subscription: str | None = None,
        *,
        limit: int = DEFAULT_LIMIT,
        cursor: str | None = None,
    ) -> Page[DeadLetter]:
        """Return a page of dead letters, newest first."""
        letters = (await self.runtime()).subscriptions.dead_letters
        return await letters.page(subscription=subscription, limit=limit, cursor=cursor)

    async def retry_dead_letter(self, id: int) -> Retry:
        """Try a dead letter again, with this process's code."""
        return await (await self.runtime()).subscriptions.dead_letters.retry(id)

    async def discard_dead_letter(self, id: int) -> DeadLetter:
        """Give up on a dead letter. Its subscription goes without it."""
        return await (await self.runtime()).subscriptions.dead_letters.discard(id)

    # Relays

    async def list_relays(self) -> list[RelayReport]:
        """Return how far each relay has come."""
        return await relays.list_relays((await self.runtime()).log)

    async def retire_relay(self, name: str) -> RelayReport:
        """Stop waiting for a relay that is gone for good. `name` may be its id."""
        return await relays.retire_relay((await self.runtime()).log, name)

    async def expect_relay(self, name: str) -> RelayReport:
        """Make views wait for a service whose relay has not run yet."""
        return await relays.expect_relay((await self.runtime()).log, name)

    # Erasure

    async def erase(
        self,
        person: str | None = None,
        *,
        order_id: str | None = None,
        even_if_unknown: bool = False,
        actor: str = "app",
    ) -> ErasureReport:
        """Record the erasure of a person, or of one order, for good. A projector carries it out."""
        return await (await self.runtime()).erasures.request(
            person=person, order_id=order_id, even_if_unknown=even_if_unknown, actor=actor
        )

    async def get_erasure(self, id: int) -> ErasureReport:
        """Return how far an erasure has come."""
        return await (await self.runtime()).erasures.get(id)

    async def list_personal_data(self) -> list[PersonalData]:
        """Return which view holds which personal field, from which source."""
        return await (await self.runtime()).views.personal_data()
