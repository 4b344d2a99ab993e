"""`orderloom orders`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from orderloom.cli.command import Commands, Cursor, DryRun, Invocation
from orderloom.cli.commands.flows import warn_of_no_node
from orderloom.cli.flags import with_options
from orderloom.cli.output import Part, progress_bar, table, warn
from orderloom.db.pages import DEFAULT_LIMIT, MAX_LIMIT
from orderloom.errors import Conflict
from orderloom.orders.client.bulk import Action, BulkAction, BulkActions, check_reason
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.orders import Orders
from orderloom.orders.machine.state import OrderStatus
from orderloom.orders.reports import AuditEntry, Order

commands = Commands("orders", "See and steer orders.")

OrderId = Annotated[str, typer.Argument(metavar="ID")]
Reason = Annotated[str | None, typer.Option(help="Why, for the audit trail.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def _option(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Filters", **options)


_TIME = "a day, a time (local unless it has a zone), or how long ago, as in 2h"
_FILTERS: dict[str, Any] = {
    "ids": Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)],
    "flow": Annotated[str | None, _option("Only this flow's.")],
    "version": Annotated[int | None, _option("Only this version of its flow.")],
    "status": Annotated[OrderStatus | None, _option("Only this status.", case_sensitive=False)],
    "step": Annotated[str | None, _option("At this step. With FAILED, failed at it.")],
    "needs_attention": Annotated[bool | None, _option("Stuck.", "--needs-attention")],
    "late": Annotated[bool | None, _option("Past their late_after.", "--late")],
    "paused": Annotated[bool | None, _option("Held up by a pause.", "--paused")],
    "in_trouble": Annotated[bool | None, _option("Stuck or being retried.", "--in-trouble")],
    "cause": Annotated[str | None, _option("In trouble for this exception class or reason.")],
    "error": Annotated[str | None, _option("With this text in the error.")],
    "since": Annotated[str | None, _option(f"Created since: {_TIME}.")],
    "until": Annotated[str | None, _option(f"Created until: {_TIME}.")],
    "parent": Annotated[str | None, _option("The children of this order.")],
}
_OUTCOMES = {
    "retry": "will be tried again by the next free processor",
    "cancel": "will be undone by the next free processor, and end FAILED",
    "resolve": "will go on past the step that was stuck",
    "rerun": "will run again under a new id",
    "move": "moved",
}


def _filter_of(ids: list[str] | None, **conditions: Any) -> OrderFilter:
    return OrderFilter.of(None, ids=ids or None, **conditions)


_filtered = with_options("wanted", _FILTERS, _filter_of)


@commands.add("list")
@_filtered
async def list_orders(
    call: Invocation,
    wanted: OrderFilter,
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT)] = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> None:
    """List orders, newest first."""
    async with call.connect() as runtime:
        page = await runtime.orders.page(limit=limit, cursor=cursor, **wanted.given)
    listing = table(
        ["Id", "Flow", "Status", "Created", "Note"],
        [(each.id, each.flow, each.status, each.created_at, _note(each)) for each in page.items],
        empty="No such orders.",
    )
    more = [f"More: add --cursor {page.next_cursor}"] if page.next_cursor else []
    call.report(page, listing, *more)


@commands.add()
async def show(call: Invocation, order_id: OrderId) -> None:
    """Show an order with its steps and its audit trail."""
    async with call.connect() as runtime:
        order = await runtime.orders.get(order_id)
        audit = (await runtime.orders.audit(order_id, limit=1_000_000)).items
    call.report({**order.model_dump(), "audit": audit}, *_described(order, audit))


def _described(order: Order, audit: list[AuditEntry]) -> Iterator[Part]:
    yield f"Order {order.id} of {order.flow} version {order.flow_version} is {order.status}"
    key = f", under the key {order.parent_key}" if order.parent_key else ""
    family = f"It is a child of {order.parent}{key}" if order.parent else None
    amended = f"Its details are at revision {order.revision}" if order.revision > 1 else None
    yield from filter(None, (_note(order), order.attention, family, amended))
    yield ""
    yield table(
        ["Step", "Status", "Attempts", "Undos", "Skipped", "Resolved", "Updated"],
        [
            (s.name, s.status, s.attempts, s.undo_attempts, s.skipped, s.resolved, s.updated_at)
            for s in order.steps
        ],
    )
    yield ""
    yield table(["When", "What", "Step", "Now", "Who", "Message"], map(_audit_row, audit))
    if last := next((entry for entry in reversed(audit) if entry.traceback), None):
        yield f"\nThe last traceback, of {last.step}:"
        yield from (last.traceback or "").splitlines()
    yield "\n`--json` shows the details too."


def _add_action(action: Action, help: str) -> None:
    @commands.add(action, help=help)
    @_filtered
    async def act(
        call: Invocation,
        wanted: OrderFilter,
        reason: Reason = None,
        dry_run: DryRun = False,
        yes: Yes = False,
    ) -> None:
        if not wanted.given:
            raise typer.BadParameter("Say which orders: give their ids, or at least one filter.")
        if action == "resolve" and reason is None and not dry_run:
            raise typer.BadParameter("Say how they were settled.", param_hint="--reason")
        async with call.connect() as runtime:
            orders, actor = runtime.orders, call.actor
            if wanted.flow:
                runtime.app.flows.newest(wanted.flow)
            if dry_run:
                _report(call, await orders.bulk.dry_run(action, wanted, actor=actor))
            elif wanted.ids and wanted == OrderFilter(ids=wanted.ids[:1]):
                await _act_on_one(call, orders, action, wanted.ids[0], reason)
            else:
                check_reason(action, reason)
                proposal = await orders.bulk.propose(action, wanted, actor=actor)
                _report(call, await _carry_out(orders.bulk, proposal, reason, yes))


_add_action("retry", "Try the stuck step or undo of each order once more, now.")
_add_action("cancel", "Cancel orders: their steps are undone, and they end FAILED.")
_add_action("resolve", "Count the stuck step or undo of each order as settled by hand, and go on.")
_add_action("rerun", "Make a new order from the details of each FAILED one, once.")


@commands.add()
@_filtered
async def move(
    call: Invocation,
    wanted: OrderFilter,
    *,
    to_version: Annotated[int, typer.Option(help="A later or an earlier one.", show_default=False)],
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Move unfinished orders to another version of their flow, where they can."""
    check_reason("move", reason)
    async with call.connect(needs_app=True) as runtime:
        bulk, actor = runtime.orders.bulk, call.actor
        if dry_run:
            _report(call, await bulk.dry_run("move", wanted, actor=actor, to_version=to_version))
            return
        proposal = await bulk.propose("move", wanted, actor=actor, to_version=to_version)
        if wanted.flow:
            warn_of_no_node(await runtime.orders.flows.report(wanted.flow), to_version)
        _report(call, await _carry_out(bulk, proposal, reason, yes))


@commands.add("stop-bulk")
async def stop_bulk(call: Invocation, number: Annotated[int, typer.Argument()]) -> None:
    """Stop a bulk action, which otherwise goes on even when its command has ended."""
    async with call.connect() as runtime:
        bulk = await runtime.orders.bulk.stop(number)
    message = f"It is {bulk.state}, and reached {bulk.reached:,} of {_orders(bulk.matched)}."
    call.report(bulk, message)


async def _act_on_one(
    call: Invocation, orders: Orders, action: Action, order_id: str, reason: str | None
) -> None:
    """One id needs no bulk action. A refusal is then the command's error."""
    message = f"Order {order_id} {_OUTCOMES[action]}."
    if action == "rerun":
        order, done = await orders.rerun(order_id, actor=call.actor, reason=reason)
        message = f"Order {order_id} {'runs again' if done else 'was already rerun'} as {order.id}."
    else:
        act = getattr(orders.commands, action)
        order, done = await act(order_id, actor=call.actor, reason=reason), True
    call.report({**order.model_dump(), "matched": 1, "done": int(done)}, message)


async def _carry_out(
    actions: BulkActions, proposal: BulkAction, reason: str | None, yes: bool
) -> BulkAction:
    if proposal.matched and not (yes or proposal.filter.ids):
        question = f"{proposal.action.capitalize()} {_orders(proposal.matched)}?"
        typer.confirm(question, abort=True, err=True)
    bulk = await actions.start(proposal.id, actor=proposal.actor, reason=reason)
    try:
        with progress_bar() as bar:
            task = bar.add_task(f"Bulk action {bulk.id}", total=bulk.matched)
            return await actions.finish(bulk, lambda now: bar.update(task, completed=now.reached))
    except BaseException:
        warn(f"A dispatcher will finish it. To prevent that: orderloom orders stop-bulk {bulk.id}")
        raise


def _report(call: Invocation, bulk: BulkAction) -> None:
    if bulk.id is None:  # A dry run.
        call.report(bulk, f"{_orders(bulk.matched)} matched. Nothing was done.")
        return
    lines = [f"{bulk.done:,} of {_orders(bulk.matched)} {_OUTCOMES[bulk.action]}."]
    lines += [f"{count:,} left alone: {why}" for why, count in bulk.skipped.items()]
    call.report(bulk, "\n".join(lines) if bulk.matched else "No order matches.")
    if bulk.state == "stopped":
        raise Conflict("Somebody stopped it before its end")
    if bulk.filter.ids and (missed := len(set(bulk.filter.ids)) - bulk.done):
        raise Conflict(f"Nothing was done for {missed:,} of the ids")


def _orders(count: int) -> str:
    return f"{count:,} order{'' if count == 1 else 's'}"


def _note(order: Order) -> str:
    notes = ["needs attention"] if order.needs_attention else []
    notes += [note for note in ("late", "paused") if getattr(order, note)]
    if order.waiting_for:
        notes.append(f"waits for the signal {order.waiting_for}")
    elif order.waiting_for_children:
        notes.append(f"waits for the children of {order.current_step}")
    elif order.waiting_for_limit:
        notes.append(f"waits for the limit {order.waiting_for_limit}")
    elif order.operation == "wait":
        notes.append(f"waits to start {order.current_step or ''}".rstrip())
    elif order.current_step:
        notes.append(f"{'undoing' if order.operation == 'undo' else 'at'} {order.current_step}")
    if order.cause:
        notes.append(order.cause)
    if order.waiting_until:
        notes.append(f"until {order.waiting_until:%Y-%m-%d %H:%M:%S} UTC")
    if failure := order.failure:
        notes.append(f"{failure.step}: {failure.message or failure.reason}")
    return "; ".join(notes)


def _audit_row(entry: AuditEntry) -> tuple[object, ...]:
    what = f"{entry.action} #{entry.attempt}" if entry.attempt else entry.action
    who = entry.node if entry.actor == "processor" else entry.actor
    message = entry.message or (entry.node if entry.actor != "processor" else None)
    return entry.at, what, entry.step, entry.status, who, message
