"""Payments that come in Avro."""

import os
from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel

from orderloom import App, Event, Message

TOPIC = "payments"
_TYPES = {
    "id": "string",
    "seq": "long",
    "order_id": "string",
    "status": "string",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "paid_at": {"type": "long", "logicalType": "timestamp-micros"},
}
SCHEMA = {
    "type": "record",
    "name": "Paid",
    "fields": [{"name": name, "type": kind} for name, kind in _TYPES.items()],
}

app = App()


@app.source("payment", types=["Paid.v1"])
class Payment(BaseModel):
    order_id: str
    status: str
    amount: Decimal
    paid_at: datetime


@app.input(
    "payments",
    url=os.environ.get("ORDERLOOM_TEST_INPUT_URL", "kafka://127.0.0.1"),
    registry=os.environ.get("ORDERLOOM_TEST_REGISTRY_URL"),
    topics=[TOPIC],
    types=["Paid.v1"],
)
def payment_events(message: Message) -> Event:
    body = message.record()
    return Event(type="Paid.v1", key=body["id"], version=body["seq"], data=body)
