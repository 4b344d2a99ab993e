"""Whether an app's code fits the unfinished orders in a database.

This only reads, and only what the last release has too, so it works before a migration.
"""

from collections.abc import Collection

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.orders.definition.flows import Flows
from orderloom.orders.store.encoding import state_from_json

_sql = Statements(__file__)


async def changed_versions(db: Database, flows: Flows) -> list[str]:
    """In sentences: the versions whose steps were changed under their unfinished orders."""
    known = [(flow.name, flow.version, flow.plan_id) for flow in flows]
    columns = [[each[n] for each in known] for n in range(3)]
    return [
        f"The steps of flow {flow} version {version} have changed (names, order, signal, "
        "transactional, pivot, groups or children), and it has unfinished orders whose steps are: "
        f"{', '.join(step.name for step in state_from_json(progress).steps)}. "
        f"Keep that version as it was, and add the new steps as version={version + 1}."
        for flow, version, progress in await db.fetch(_sql.changed, *columns)
    ]


async def missing_versions(db: Database, flows: Flows, others: Collection[str]) -> list[str]:
    """In sentences: the orders that this code could not run. `others` are flows of other apps."""
    plans = [flow.plan_id for flow in flows]
    move = ", or move them: orderloom orders move --flow {} --version {} --to-version N"
    rows = [(*row, move) for row in await db.fetch(_sql.missing, plans)]
    if await db.fetchval(_sql.has_pending_children):
        # A child that has not been made yet cannot move.
        rows += [(*row, ".") for row in await db.fetch(_sql.missing_for_pending, plans)]
    return [
        f"Flow {flow} version {version} has {orders:,} {kind}, and this code lacks "
        f"{'their steps' if version in flows.versions(flow) else 'that version'}. Keep it until "
        f"they have ended{remedy.format(flow, version)}"
        for flow, version, orders, kind, remedy in rows
        if flow not in others
    ]
