"""A relay alone, beside the shipping service's database. Only this file knows that table."""

from typing import Any

from pydantic import BaseModel

from orderloom import App

app = App()


@app.source("shipment", types=["ShipmentChanged.v1"])
class Shipment(BaseModel):
    status: str
    country: str | None


@app.cdc(Shipment, table="parcel", key="ord_ref")
def shipment(row: dict[str, Any]) -> Shipment:
    return Shipment(status={"S": "sent", "X": "cancelled"}[row["st"]], country=row["dest"])
