"""The shop's own HTTP routes. Each write answers with a token to read it back by."""

from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, StrictBool

from orderloom import Conflict
from orderloom.shop import customers, inventory, shipping
from orderloom.shop.cart import Identifier, Strict, Text, WholeNumber
from orderloom.shop.registry import app

if TYPE_CHECKING:
    from fastapi import APIRouter


class CustomerChange(Strict):
    name: Annotated[Text, Field(min_length=1)]
    address: Text
    email: Text | None = None
    blocked: StrictBool = False


class CustomerOnFile(customers.Customer):
    id: str
    orders: int = Field(description="How many orders stand in the customer's name.")


class SavedCustomer(CustomerChange):
    id: str
    read_token: str


class StockChange(Strict):
    available: Annotated[int, Field(ge=0, le=10**15), WholeNumber]


class StockLevel(BaseModel):
    sku: str
    available: int


class SavedStockLevel(StockLevel):
    read_token: str


class Tracking(Strict):
    status: Identifier
    location: Text | None = None


class SavedTracking(Tracking):
    order_id: str
    read_token: str


def add_routes(router: "APIRouter") -> None:
    # Ids are matched as paths, because those of other systems can hold a slash.

    @router.put("/api/customers/{id:path}", tags=["shop"])
    async def save_customer(id: Identifier, change: CustomerChange) -> SavedCustomer:
        """Put a customer on file, or replace what is there."""
        async with app.transaction() as db:
            token = await customers.save(db, id, customers.Customer(**dict(change)))
        return SavedCustomer(**dict(change), id=id, read_token=token)

    @router.get("/api/customers/{id:path}", tags=["shop"])
    async def get_customer(id: Identifier) -> CustomerOnFile:
        async with app.transaction() as db:
            customer, orders = await customers.find(db, id)
        return CustomerOnFile(**dict(customer), id=id, orders=orders)

    @router.put("/api/stock/{sku:path}", tags=["shop"])
    async def set_stock(sku: Identifier, change: StockChange) -> SavedStockLevel:
        """Set how many can still be sold. From then on the SKU is tracked."""
        async with app.transaction() as db:
            token = await inventory.set_level(db, sku, inventory.Stock(**dict(change)))
        return SavedStockLevel(sku=sku, available=change.available, read_token=token)

    @router.get("/api/stock/{sku:path}", tags=["shop"])
    async def get_stock(sku: Identifier) -> StockLevel:
        async with app.transaction() as db:
            return StockLevel(sku=sku, available=(await inventory.level(db, sku)).available)

    @router.post("/api/orders/{id}/tracking", tags=["shop"])
    async def track_shipment(id: Identifier, tracking: Tracking) -> SavedTracking:
        """Record a carrier's report. 409 if the order has no shipment."""
        try:
            async with app.transaction() as db:
                token = await shipping.track(db, id, tracking.status, tracking.location)
        except Conflict:
            # An order that does not exist at all is a 404.
            await app.get(id)
            raise
        return SavedTracking(**dict(tracking), order_id=id, read_token=token)
