"""Shipping: one shipment per order, and where it is."""

from typing import Annotated

from pydantic import BaseModel

from orderloom import Conflict, Connection, Erasure, Personal, Reject, Statements
from orderloom.shop.cart import ShipTo
from orderloom.shop.exporting import export_with
from orderloom.shop.registry import app

CHANGED = "ShipmentChanged.v1"
UNSERVED_COUNTRY = "ZZ"

_sql = Statements(__file__)


@app.source("shipment", types=[CHANGED])
class Shipment(BaseModel):
    """Keyed by its order's id."""

    customer_id: str | None = None
    status: str
    # A parcel's last location is its recipient's door.
    location: Annotated[str | None, Personal(of="customer_id")] = None


export_with(Shipment, _sql.export)


async def create(db: Connection, order_id: str, customer_id: str | None, to: ShipTo) -> None:
    if (to.country or "").strip().upper() == UNSERVED_COUNTRY:
        raise Reject(f"cannot ship to {UNSERVED_COUNTRY}")
    await db.execute(
        _sql.create, order_id, customer_id, to.name, to.full_address, to.country, CHANGED
    )


async def cancel(db: Connection, order_id: str) -> None:
    await db.execute(_sql.cancel, order_id, CHANGED)


async def track(db: Connection, order_id: str, status: str, location: str | None) -> str:
    """Returns the write's read token."""
    row = await db.fetchrow(_sql.track, order_id, status, location)
    if row is None:
        raise Conflict("The order has no shipment: it has not got that far, or it has failed")
    return await app.publish(
        Shipment(**row), type=CHANGED, key=order_id, version=row["version"], db=db
    )


@app.on_erase
async def forget_recipient(db: Connection, erasure: Erasure) -> None:
    await db.execute(_sql.forget, erasure.person, erasure.order_ids)
