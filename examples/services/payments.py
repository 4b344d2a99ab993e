"""Payments: publishes with plain SQL, as a service in any language can."""

from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from orderloom import App, Conflict

app = App()
app.migrations(Path(__file__).with_name("payments_migrations"))

PUBLISH = """
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT 'PaymentChanged.v1', id::text, version,
       jsonb_build_object('order_id', order_id, 'amount', amount::text, 'status', status)
FROM changed"""

CAPTURE = f"""
WITH changed AS (
    INSERT INTO payments (order_id, amount, status) VALUES ($1, $2, 'captured')
    ON CONFLICT DO NOTHING RETURNING *
) {PUBLISH}"""

# With nothing to refund it still leaves a row, which turns away a capture that comes late.
REFUND = f"""
WITH changed AS (
    INSERT INTO payments (order_id, status) VALUES ($1, 'voided')
    ON CONFLICT (order_id) DO UPDATE SET status = 'refunded', version = payments.version + 1
    WHERE payments.status = 'captured' RETURNING *
) {PUBLISH}"""

LOCK = "SELECT id, amount FROM payments WHERE order_id = $1 AND status = 'captured' FOR UPDATE"
REFUNDED = "SELECT coalesce(sum(amount), 0) FROM refunds WHERE payment_id = $1 AND id <> $2"
REFUND_PART = """
WITH added AS (INSERT INTO refunds VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING *)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT 'RefundIssued.v1', id, 1,
       jsonb_build_object('payment_id', payment_id, 'amount', amount::text)
FROM added"""


class Capture(BaseModel):
    amount: Decimal


class Refund(BaseModel):
    order_id: str
    amount: Decimal = Field(gt=0)


@app.router.put("/api/payments/{order_id:path}")
async def capture(order_id: str, payment: Capture) -> None:
    async with app.transaction() as db:
        await db.execute(CAPTURE, order_id, payment.amount)


@app.router.delete("/api/payments/{order_id:path}")
async def refund(order_id: str) -> None:
    async with app.transaction() as db:
        await db.execute(REFUND, order_id)


@app.router.put("/api/refunds/{refund_id}")
async def refund_part(refund_id: str, refund: Refund) -> None:
    async with app.transaction() as db:
        paid = await db.fetchrow(LOCK, refund.order_id)
        left = paid["amount"] - await db.fetchval(REFUNDED, paid["id"], refund_id) if paid else 0
        if not paid or refund.amount > left:
            raise Conflict(f"Only {left} of this order's payment is left to refund")
        await db.execute(REFUND_PART, refund_id, paid["id"], refund.amount)
