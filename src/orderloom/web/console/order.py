"""One order's page, and what an operator can do there."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from orderloom.cluster.nodes import list_nodes
from orderloom.db.pool import Database
from orderloom.orders.client.audit import audit_ends
from orderloom.orders.client.commands import can_retry, retry_target
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.inspection import Inspection, earlier_details, inspect_order
from orderloom.orders.client.rerun import find_rerun, why_not_rerun
from orderloom.orders.machine.state import OrderState, OrderStatus
from orderloom.orders.reports import AuditEntry
from orderloom.runtime import Runtime
from orderloom.web.access import Actor, Connected, caller_of, needs, veil
from orderloom.web.callers import Caller
from orderloom.web.console.access import Form
from orderloom.web.console.rendering import Links, render
from orderloom.web.console.routers import Console
from orderloom.web.console.signal_forms import SignalField, body_from, fields_of
from orderloom.web.console.timeline import draw_timeline
from orderloom.web.things import flow_of_order

RECENT_AMENDMENTS = 10
CHILDREN_SHOWN = 50


@dataclass(frozen=True)
class Offered:
    """The commands that the order would accept now, from this caller."""

    cancel: bool
    retry: str | None
    """What it would act on."""
    resolve: bool
    rerun: bool
    signals: dict[str, tuple[str, list[SignalField] | None]]
    """Each that it can still use, with the step that would get it and the fields of its body."""

    @classmethod
    async def of(cls, runtime: Runtime, seen: Inspection, caller: Caller) -> "Offered":
        order, progress, flows = seen.order, seen.progress, runtime.app.flows
        undoing = progress.status is OrderStatus.ROLLING_BACK
        going_on = not (progress.status.ended or undoing or seen.cancel_requested)
        is_undoing_now = undoing and progress.in_flight and not progress.attention
        works = {
            "cancel": going_on and progress.cancellable and not seen.bound_by_children,
            "retry": can_retry(progress) and not is_undoing_now,
            "resolve": progress.attention in ("held", "undo_failing") and (going_on or undoing),
            "rerun": order.status is OrderStatus.FAILED
            and not await why_not_rerun(runtime.db, flows, order.id),
        }
        verbs = {verb for verb, can in works.items() if can and caller.may(verb, order.flow)}
        signals: dict[str, tuple[str, list[SignalField] | None]] = {}
        for step in order.steps[progress.position :] if going_on else []:
            for name in step.signals:
                if caller.may("signal", f"{order.flow}.{name}"):
                    signals.setdefault(name, (step.name, fields_of(flows, order, name)))
        retry = retry_target(progress) if "retry" in verbs else None
        return cls("cancel" in verbs, retry, "resolve" in verbs, "rerun" in verbs, signals)


def add_pages(console: Console) -> None:
    @console.pages.get("/orders/{order_id}")
    @needs("read", flow_of_order)
    async def show_order(request: Request, runtime: Connected, order_id: str) -> Response:
        seen = await inspect_order(runtime.db, order_id)
        order, progress = seen.order, seen.progress
        first, recent = await audit_ends(runtime.db, order_id, seen.number)
        trail = first + recent
        left_out = (first[-1].at, recent[0].at) if recent else ()
        rollback = next((n for n, each in enumerate(trail) if each.status == "ROLLING_BACK"), None)
        children = None
        if any(step.child_flow for step in order.steps):
            family = OrderFilter(parent=order.id)
            children = await runtime.orders.listing.summaries(family, limit=CHILDREN_SHOWN)
        return render(
            request,
            "order.html",
            order=order,
            task=progress.task,
            node=seen.node,
            due_at=seen.due_at,
            is_due=seen.is_due,
            nodes=await list_nodes(runtime.db) if seen.is_due else None,
            failures=progress.work.failures + progress.work.conflicts,
            retried_steps=[
                progress.steps[position].name
                for position, lane in (progress.lanes or {}).items()
                if lane.failures or lane.conflicts
            ],
            goes_on_after_deadline=progress.wait.goes_on_after_deadline,
            amendments=await _amendments(runtime.db, seen),
            children=children,
            cancel_requested=seen.cancel_requested,
            rerun_as=await find_rerun(runtime.db, order.flow, order_id),
            offered=await Offered.of(runtime, seen, caller_of(request)),
            timeline=draw_timeline(order, trail, seen.now, left_out),
            last_error=_last_error(trail, _steps_at_hand(progress)),
            failure_cause=_last_error(
                trail[:rollback], [order.failure.step] if order.failure else []
            ),
            first_entries=first,
            recent_entries=recent,
        )

    @console.pages.get("/orders/{order_id}/audit")
    @needs("read", flow_of_order)
    async def show_audit(
        request: Request, runtime: Connected, order_id: str, cursor: str | None = None
    ) -> Response:
        page = await runtime.orders.audit(order_id, cursor=cursor)
        return render(request, "audit.html", order_id=order_id, page=page)

    @console.actions.post("/orders/{order_id}/cancel")
    @needs("cancel", flow_of_order)
    async def cancel(request: Request, runtime: Connected, order_id: str, actor: Actor) -> Response:
        await runtime.orders.commands.cancel(order_id, actor=actor)
        return _back(request, order_id, "cancelled")

    @console.actions.post("/orders/{order_id}/signal")
    @needs("signal")
    async def signal(request: Request, runtime: Connected, order_id: str, form: Form) -> Response:
        name, order = form.get("name", ""), await runtime.orders.get(order_id)
        caller_of(request).require("signal", f"{order.flow}.{name}")
        body = body_from(form, fields_of(runtime.app.flows, order, name))
        # The form names the step too, so that a stale page cannot answer a later wait.
        step = form.get(f"step for {name}")
        sending = caller_of(request).sending(name, body, order_id=order_id, step=step)
        await runtime.orders.commands.send(sending)
        return _back(request, order_id, "signalled")

    @console.actions.post("/orders/{order_id}/retry")
    @needs("retry", flow_of_order)
    async def retry(
        request: Request, runtime: Connected, order_id: str, actor: Actor, form: Form
    ) -> Response:
        await runtime.orders.commands.retry(order_id, actor=actor, seen=form.get("seen"))
        return _back(request, order_id, "retried")

    @console.actions.post("/orders/{order_id}/resolve")
    @needs("resolve", flow_of_order)
    async def resolve(
        request: Request, runtime: Connected, order_id: str, actor: Actor, form: Form
    ) -> Response:
        await runtime.orders.commands.resolve(
            order_id, actor=actor, reason=form.get("reason", ""), task=form.get("task", "")
        )
        return _back(request, order_id, "resolved")

    @console.actions.post("/orders/{order_id}/rerun")
    @needs("rerun", flow_of_order)
    async def rerun(request: Request, runtime: Connected, order_id: str, actor: Actor) -> Response:
        return _back(request, (await runtime.orders.rerun(order_id, actor=actor)).order.id, "rerun")


async def _amendments(db: Database, seen: Inspection) -> dict[int, dict[str, tuple[Any, Any]]]:
    """By revision, newest first: each field that changed, with its old and its new value."""
    if seen.order.revision == 1:
        return {}
    shown = partial(veil().details, seen.order.flow, seen.order.flow_version)
    amendments, new = {}, shown(seen.order.details)
    for revision, details in (await earlier_details(db, seen.number, RECENT_AMENDMENTS)).items():
        old = shown(details)
        amendments[revision + 1] = {
            name: (old.get(name), new.get(name))
            for name in old | new
            if old.get(name) != new.get(name)
        }
        new = old
    return amendments


def _steps_at_hand(progress: OrderState) -> list[str | None]:
    if progress.trouble.failed_at is not None:
        return [progress.steps[progress.trouble.failed_at].name]
    return [progress.steps[each].name for each in progress.lanes or ()] or [progress.current_step]


def _last_error(trail: list[AuditEntry], steps: list[str | None]) -> AuditEntry | None:
    for entry in reversed(trail):
        failed = entry.action in ("failed", "timed_out", "lost", "postponed")
        if failed and entry.message and entry.step in steps:
            return entry
    return None


def _back(request: Request, order_id: str, done: str) -> Response:
    return RedirectResponse(Links(request).order(order_id, done=done), 303)
