"""What an operator is shown of one order, beyond its document."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import NotFound
from orderloom.orders.client.answers import NO_SUCH_ORDER
from orderloom.orders.machine.state import OrderState
from orderloom.orders.reports import Order
from orderloom.orders.store.encoding import state_from_json
from orderloom.orders.store.stored import order_of

_sql = Statements(__file__)


@dataclass(frozen=True)
class Inspection:
    order: Order
    progress: OrderState
    number: int
    node: str | None
    due_at: datetime | None
    is_due: bool
    cancel_requested: bool
    bound_by_children: bool
    """A child can no longer be cancelled, and its step has no undo."""
    now: datetime
    """By the orders' clock."""


async def inspect_order(db: Database, order_id: str) -> Inspection:
    row = await db.fetchrow(_sql.get, order_id)
    if row is None:
        raise NotFound(NO_SUCH_ORDER)
    return Inspection(
        order_of(row),
        state_from_json(row["progress"]),
        row["number"],
        row["node"],
        row["next_at"],
        bool(row["is_due"]),
        row["cancelled"],
        row["bound_by_children"],
        row["now"],
    )


async def earlier_details(db: Database, number: int, most: int) -> dict[int, dict[str, Any]]:
    """The order's details before its last amendments, by revision and newest first."""
    rows = await db.fetch(_sql.earlier_details, number, most)
    return {row["revision"]: from_json(row["details"]) for row in rows}
