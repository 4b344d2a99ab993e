"""Customers: who they are, and whether they may order."""

from typing import Annotated

from pydantic import BaseModel

from orderloom import Connection, Erasure, NotFound, Personal, Reject, Statements
from orderloom.shop.exporting import export_with
from orderloom.shop.registry import app

CHANGED = "CustomerChanged.v1"

_sql = Statements(__file__)


@app.source("customer", types=[CHANGED])
class Customer(BaseModel):
    name: Annotated[str | None, Personal()] = None
    address: Annotated[str | None, Personal()] = None
    email: Annotated[str | None, Personal()] = None
    blocked: bool = False


export_with(Customer, _sql.export)


async def save(db: Connection, customer_id: str, customer: Customer) -> str:
    """Returns the write's read token."""
    version = await db.fetchval(
        _sql.save, customer_id, customer.name, customer.address, customer.email, customer.blocked
    )
    return await app.publish(customer, type=CHANGED, key=customer_id, version=version, db=db)


async def find(db: Connection, customer_id: str) -> tuple[Customer, int]:
    """The customer, and how many orders stand in their name."""
    row = await db.fetchrow(_sql.find, customer_id)
    if row is None:
        raise NotFound("There is no such customer on file")
    return Customer(**row), row["orders"]


async def admit_order(db: Connection, customer_id: str, order_id: str) -> None:
    if not await db.fetchval(_sql.admit_order, customer_id, order_id):
        raise Reject("the customer is blocked")


async def withdraw_order(db: Connection, customer_id: str, order_id: str) -> None:
    await db.execute(_sql.withdraw_order, customer_id, order_id)


@app.find_by_email
async def customers_at(db: Connection, email: str) -> list[str]:
    return [row["id"] for row in await db.fetch(_sql.with_email, email)]


@app.on_erase
async def forget_customer(db: Connection, erasure: Erasure) -> None:
    await db.execute(_sql.forget, erasure.person)
