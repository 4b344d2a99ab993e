"""How `import` and `demo` wait for a set of orders, and sum them up."""

import asyncio
from collections.abc import Collection

from orderloom.cli.command import Invocation
from orderloom.cli.output import progress_bar, table, warn
from orderloom.importing.outcomes import Outcomes, outcomes_of
from orderloom.importing.tally import Tally
from orderloom.runtime import Runtime


async def await_ends(runtime: Runtime, order_ids: Collection[str]) -> Outcomes:
    """Wait until the orders have ended and the views show it."""
    with progress_bar() as bar:
        task = bar.add_task("Processing", total=len(order_ids))
        outcomes = await outcomes_of(
            runtime.orders,
            order_ids,
            wait=True,
            on_progress=lambda so_far: bar.update(task, completed=so_far.counted),
        )
        task = bar.add_task("Updating views", total=1)
        await _await_views(runtime)
        bar.advance(task)
    return outcomes


def sum_up(call: Invocation, tally: Tally, outcomes: Outcomes) -> None:
    counts = {
        "accepted": tally.accepted,
        "already_imported": tally.already_imported,
        "refused": tally.refused,
        "complete": outcomes.complete,
        "failed": outcomes.failed,
    }
    totals = {currency: f"{total:f}" for currency, total in sorted(tally.totals.items())}
    rows: list[tuple[str, object]] = [
        (name.replace("_", " ").capitalize(), count) for name, count in counts.items()
    ]
    rows += [("Unfinished", outcomes.unfinished)] if outcomes.unfinished else []
    rows += [(f"Total accepted, {currency}", total) for currency, total in totals.items()]
    call.report({**counts, "totals": totals}, table(["Orders", ""], rows))
    if outcomes.need_attention:
        warn(f"Needing attention: {outcomes.need_attention}. See `orderloom orders list --help`.")


async def _await_views(runtime: Runtime) -> None:
    """Return when the views show all that has been committed so far."""
    now = await runtime.db.now()
    await runtime.new_relay().drain()
    while not await runtime.views.caught_up():
        # While others keep writing, a view may never be at the very end of the log.
        if all(view.as_of and view.as_of >= now for view in await runtime.views.statuses()):
            return
        await asyncio.sleep(0.1)
