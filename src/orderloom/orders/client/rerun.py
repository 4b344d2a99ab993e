"""Rerunning a FAILED order: a new order with its details, at most once."""

from typing import Any

import asyncpg

from orderloom.codec import storable
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, Invalid, NotFound
from orderloom.orders.client.answers import NO_SUCH_ORDER, check_order_id
from orderloom.orders.client.commands import check_reason_text
from orderloom.orders.client.details import checked_details, converted
from orderloom.orders.client.submission import Submission, submit_within
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.state import OrderStatus
from orderloom.orders.reports import Order

_sql = Statements(__file__)


class AlreadyRerun(Conflict):
    def __init__(self, rerun_id: str) -> None:
        super().__init__("The order has already been rerun")
        self.rerun_id = rerun_id


async def find_rerun(db: Database | Connection, flow: str, order_id: str) -> str | None:
    rerun_id: str | None = await db.fetchval(_sql.find, flow, _key(order_id), order_id)
    return rerun_id


async def rerun_within(
    db: Connection, flows: Flows, order_id: str, *, actor: str, reason: str | None
) -> Order:
    """Submit the new order, to the flow's version in use, in the caller's transaction."""
    check_order_id(order_id)
    check_reason_text(reason)
    failed = await db.fetchrow(_sql.failed.format(lock="FOR UPDATE"), order_id)
    if failed is None:
        raise NotFound(NO_SUCH_ORDER)
    if failed["status"] != OrderStatus.FAILED:
        raise Conflict(f"The order is {failed['status']}, and only a FAILED one can be rerun")
    if rerun_id := await find_rerun(db, failed["flow"], order_id):
        raise AlreadyRerun(rerun_id)
    if refusal := _refusal(flows, failed):
        raise Conflict(refusal)
    flow, details = await _flow_and_details(db, flows, failed)
    submission = Submission(
        details,
        idempotency_key=_key(order_id),
        actor=actor,
        priority=failed["priority"],
        rerun_of=order_id,
    )
    order: Order = await submit_within(db, submission, flow)
    message = f"As {order.id}" + (f". {reason}" if reason else "")
    await db.execute(_sql.audit, failed["number"], storable.printable(actor), message)
    return order


async def why_not_rerun(db: Database, flows: Flows, order_id: str) -> str | None:
    """For a FAILED order. None if it can be."""
    failed = await db.fetchrow(_sql.failed.format(lock=""), order_id)
    if failed is None:
        return NO_SUCH_ORDER
    if refusal := _refusal(flows, failed):
        return refusal
    try:
        checked_details(*await _flow_and_details(db, flows, failed))
    except (Conflict, Invalid):
        return "Its details do not fit the version of its flow that is in use"
    return None


async def _flow_and_details(
    db: Database | Connection, flows: Flows, failed: asyncpg.Record
) -> tuple[Flow[Any], bytes]:
    flow = flows.in_use(failed["flow"], await db.fetchval(_sql.chosen_version, failed["flow"]))
    details, version = failed["details"], failed["flow_version"]
    if flow.has_convert_since(version):
        details = converted(details, version, flow)
    return flow, details.encode()


def _refusal(flows: Flows, failed: asyncpg.Record) -> str | None:
    if failed["flow"] not in flows.names:
        return f"This app has no flow {failed['flow']}"
    if failed["erased"]:
        return "Personal data has been erased from the order's details"
    if not failed["ancestors_complete"]:
        # Rerunning the parent starts its children anew, so this one would run twice.
        return "A child can be rerun only while every order above it is there and COMPLETE"
    return None


def _key(order_id: str) -> str:
    """An idempotency key outlives pruning, so even a pruned rerun is not made again."""
    return f"rerun of {order_id}"
