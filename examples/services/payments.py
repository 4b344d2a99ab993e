"""Payments: publishes with plain SQL, as a service in any language can."""

from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from orderloom import App

app = App()
app.migrations(Path(__file__).with_name("payments_migrations"))

PUBLISH = """
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT 'PaymentChanged.v1', order_id, version,
       jsonb_build_object('amount', amount::text, 'status', status)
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


class Capture(BaseModel):
    amount: Decimal


@app.router.put("/api/payments/{order_id:path}")
async def capture(order_id: str, payment: Capture) -> None:
    async with app.transaction() as db:
        await db.execute(CAPTURE, order_id, payment.amount)


@app.router.delete("/api/payments/{order_id:path}")
async def refund(order_id: str) -> None:
    async with app.transaction() as db:
        await db.execute(REFUND, order_id)
