"""Payments: the shop's own ledger. No gateway is called."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from orderloom import Connection, Reject, Statements
from orderloom.shop.exporting import export_with
from orderloom.shop.registry import app

CAPTURED = "PaymentCaptured.v1"
REFUNDED = "PaymentRefunded.v1"
DECLINED_METHOD = "test_decline"

_sql = Statements(__file__)


@app.source("payment", types=[CAPTURED, REFUNDED])
class Payment(BaseModel):
    """Keyed by its order's id. A declined payment moves no money, and so has no entry."""

    status: Literal["captured", "refunded"]
    amount: Decimal
    currency: str


export_with(Payment, _sql.export)


async def capture(
    db: Connection, order_id: str, amount: Decimal, currency: str, method: str
) -> None:
    if method == DECLINED_METHOD:
        raise Reject("card declined")
    await db.execute(_sql.capture, order_id, amount, currency, CAPTURED)


async def refund(db: Connection, order_id: str) -> None:
    await db.execute(_sql.refund, order_id, REFUNDED)
